import { rmSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { loadConfig } from '../../src/config/load.ts';
import { ConfigError, Problems } from '../../src/config/problems.ts';
import { Sources } from '../../src/config/sources.ts';
import { escapeVariables } from '../../src/setup/editing/yaml-format.ts';
import { folderWith, writeFiles } from '../support/config.ts';

const AGENTS = 'agents:\n  sales:\n    upstream: http://127.0.0.1:9999\n';
const CALLER = 'orgs:\n  a:\n    callers:\n      b: ';
const RULE = 'rules:\n  - name: open\n    allow: send\n    callers: all\n';

function load(gateway: string | Buffer, files = {}, env = {}) {
  const problems = new Problems();
  const folder = folderWith({ 'gateway.yaml': gateway, ...files });
  const config = loadConfig(join(folder, 'gateway.yaml'), problems, { env });
  problems.throwIfAny();
  return config;
}

/** Each as `file:line message`. */
function errorsOf(...args: Parameters<typeof load>) {
  try {
    load(...args);
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    return error.problems.map(({ file, line, message }) => `${basename(file)}:${line} ${message}`);
  }
  return [];
}

it.each([
  ['{}', undefined],
  ['{ listen: 10.0.0.2:8081 }', 'http://10.0.0.2:8081'],
  ['{ listen: "[::1]:8081" }', 'http://[::1]:8081'],
  ['{ listen: 10.0.0.2:8081, url: http://relay.internal }', 'http://relay.internal'],
])('takes the URL of the relay from %s', (relay, url) => {
  expect(load(`${AGENTS}relay: ${relay}`).relay.url).toBe(url);
});

it.each(['0.0.0.0:8081', '[::]:8081', '127.0.0.1:0'])('asks for the URL of a relay that listens on %s', (listen) => {
  expect(errorsOf(`${AGENTS}relay: { listen: "${listen}" }`)).toEqual([
    expect.stringContaining('relay.url is missing'),
  ]);
});

it('needs only agents', () => {
  expect(load(AGENTS)).toMatchObject({
    listen: { host: '127.0.0.1', port: 8443 },
    agents: { sales: { upstream: ['http://127.0.0.1:9999'], maxDepth: 8 } },
    timeouts: { connect: 5000 },
    rules: [],
  });
});

describe('mistakes', () => {
  it('come all at once, across files, each with its line and what would be right', () => {
    const gateway = `listen: everywhere\n${AGENTS}    maxDeph: 3\ntimeouts:\n  connect: 5\n`;
    expect(errorsOf(gateway, { 'policies/a.yaml': RULE.replace('send', '[send, write]') })).toEqual([
      'gateway.yaml:1 listen: expected host:port, such as 127.0.0.1:8443, not "everywhere"',
      'gateway.yaml:5 unknown key maxDeph; did you mean maxDepth?',
      'gateway.yaml:7 timeouts.connect: expected a duration such as 250ms, 30s, 10m, 12h or 7d, not 5',
      'a.yaml:3 rules[0].allow[1]: expected one of send, read, cancel, push, card',
    ]);
  });

  it.each([
    ['an empty file', '', /:1 agents: missing; expected a mapping/],
    ['a list for a file', '- a\n', /:1 expected a mapping/],
    ['a missing key', 'agents:\n  sales:\n    maxDepth: 3\n', /:2 agents.sales.upstream: missing\. .*a URL/],
    ['a URL with no scheme', AGENTS.replace('http://', ''), /:3 .*expected an http:\/\/ or https:\/\/ URL/],
    ['a bad name', AGENTS.replace('sales', '"a b"'), /:2 .*expected a name of up to 64/],
    ['a repeated key', `${AGENTS}data: a\ndata: b\n`, /:5 data is given twice; keep one/],
    ['two documents', `${AGENTS}---\ndata: a\n`, /:4 expected one YAML document/],
    ['a tab', 'agents:\n\tsales: {}\n', /:2 Tabs are not allowed/],
    ['an alias with no anchor', `${AGENTS}data: *gone\n`, /:4 .*gone/],
    ['a key that objects inherit', `${AGENTS}  __proto__:\n    upstream: http://a\n`, /:4 .*__proto__/],
    ['a misspelt choice', `${AGENTS}tls: offload\n`, /:4 tls: expected offloaded/],
    ['half of a pair', `${AGENTS}tls: { cert: a.pem }\n`, /:4 tls.key: missing/],
    ['a wrong mode', `${AGENTS}    skills: { enforce: label }\n`, /:4 .*one of contract, route, agent, declared/],
    ['an empty schema', `${AGENTS}    skills: { contracts: { a: { data: } } }\n`, /:4 .*expected a JSON Schema/],
    ['a number for text', `${AGENTS}data: 0123\n`, /:4 data: expected text \(in quotes/],
    ['plain HTTP off loopback', `${AGENTS}publicUrl: http://a\nlisten: 0.0.0.0:80\n`, /:5 0.0.0.0 is not loopback/],
    ['a policy folder that is not there', `${AGENTS}policies: ./gone\n`, /:4 .*gone does not exist/],
    ['a URL for an agent', 'agents:\n  sales: http://a\n', /:2 .*a mapping with the keys upstream, /],
    ['a key with no value', `${AGENTS}data:\n`, /:4 data: expected text$/],
    ['a bare wildcard', `${AGENTS}data: */*\n`, /:4 .*begins with \* needs quotes/],
    ['a no-break space', `${AGENTS}data:\u00a0x\n`, /:4 this line has a no-break space/],
    ['a bare variable in braces', `${AGENTS}admin: { token: \${TOKEN} }\n`, /:4 .*variable needs quotes/],
    ['a variable with a default', `${AGENTS}admin:\n  token: \${ADMIN_TOKEN:-change-me}\n`, /:5 .*no default/],
    ['one port for two listeners', `${AGENTS}listen: 127.0.0.1:9464\n`, /:4 .*both on port 9464/],
    ['a name as openssl prints it', `${AGENTS}${CALLER}{ certs: { san: "URI:spiffe://a/b" } }`, /:7 .*without URI:/],
    ['a key for its hash', `${AGENTS}${CALLER}{ keys: { sha256: a2ag_secret } }`, /:7 .*not these 11 characters$/],
    ['another encoding', Buffer.from(`\uFEFF${AGENTS}`, 'utf16le'), /:1 this file is not UTF-8/],
  ])('include %s', (_, gateway, expected) => {
    expect(errorsOf(gateway)).toEqual([expect.stringMatching(expected)]);
  });

  it.each([
    ['both allow and deny', `${RULE}    deny: read\n`, /:2 .*either allow or deny/],
    ['lines that end in CR alone', `# Mine\n${RULE}`.replaceAll('\n', '\r'), /:1 .*lone CR/],
    ['a bare org', RULE.replace('all\n', 'acme\n'), /:4 .*expected org\/name, org\/\*, all or anonymous/],
    ['a rate with no period', 'limits:\n  - { name: a, callers: all, messages: 60 }\n', /:2 .*such as 60\/minute/],
    ['an empty list of skills', `${RULE}    skills: []\n`, /:5 .*at least one item/],
    ['skills with nothing under it', `${RULE}    skills:\n`, /:5 .*at least one item/],
    ['agents with nothing under it', `${RULE}    agents:\n`, /:5 .*at least one item/],
    ['require with nothing under it', `${RULE}    require:\n`, /:5 .*scopes: missing/],
    ['when with nothing after it', `${RULE}    when:\n`, /:5 .*when: expected text/],
  ])('in a policy include %s', (_, policy, expected) => {
    expect(errorsOf(AGENTS, { 'policies/a.yaml': policy })).toEqual([expect.stringMatching(expected)]);
  });

  it('include a config file that is not there', () => {
    expect(() => loadConfig(join(folderWith(), 'gateway.yaml'), new Problems())).toThrow('run `a2a-gateway init');
  });
});

describe.each([
  ['CRLF', (text: string) => text.replaceAll('\n', '\r\n')],
  ['a BOM', (text: string) => `\uFEFF${text}`],
])('a file saved with %s', (_, save) => {
  it('reads the same, block text included', () => {
    const policy = `${RULE}    when: |\n      true &&\n      true\n`;
    const read = (as: typeof save) => {
      const { agents, rules } = load(as(AGENTS), { 'policies/a.yaml': as(policy) });
      return JSON.stringify({ agents, rules });
    };
    expect(read(save)).toBe(read(String));
  });

  it('has its mistakes on the same lines', () => {
    const gateway = `lisen: a\n${AGENTS}dat: b\n`;
    expect(errorsOf(save(gateway))).toEqual(errorsOf(gateway));
  });
});

describe('variables', () => {
  it('are read as text, never as YAML or as further variables', () => {
    const value = 'a: [b] # $& ${OTHER}';
    expect(load(`${AGENTS}data: \${DATA}/x\n`, {}, { DATA: value }).data).toBe(`${value}/x`);
  });

  it('can stand for numbers, and be kept as text', () => {
    const config = load(`${AGENTS}    maxDepth: \${DEPTH}\ndata: $\${KEPT}\n`, {}, { DEPTH: '3' });
    expect(config).toMatchObject({ data: '${KEPT}', agents: { sales: { maxDepth: 3 } } });
  });

  it.each(['${A}', '$${A}', '${A:-b}', '${a${B}}', '${'])('leave %s as it was typed into a command', (text) => {
    expect(load(`${AGENTS}data: ${JSON.stringify(escapeVariables(text))}\n`).data).toBe(text);
  });

  it('that are not set can be reported and replaced by a placeholder of the right kind', () => {
    const gateway = {
      listen: '127.0.0.1:${A}',
      publicUrl: '${A}',
      tls: '${A}',
      timeZone: '${A}',
      redis: { cluster: ['${A}'], password: '${A}' },
      trustedProxies: { addresses: '${A}' },
      limits: { requestBytes: '${A}' },
      timeouts: { send: '${A}' },
      agents: {
        a: { upstream: ['http://a', '${A}'], routes: [{ path: '${A}', public: true }] },
        b: { upstream: { consul: 'b', path: '${A}' } },
      },
      orgs: { a: { callers: { b: { keys: { sha256: '${A}', expires: '${A}' } } } } },
    };
    const policy = { limits: [{ name: 'a', callers: 'all', messages: '${B}' }] };
    const file = join(folderWith({ 'gateway.yaml': gateway, 'policies/a.yaml': policy }), 'gateway.yaml');
    const onUnset = vi.fn();
    expect(loadConfig(file, new Problems(), { env: {}, onUnset }).quotas).toHaveLength(1);
    expect(onUnset).toHaveBeenCalledTimes(15);
    expect(onUnset.mock.lastCall).toMatchObject([{ variable: 'B', path: ['limits', 0, 'messages'] }]);
  });

  it('must be set for a setting that has no placeholder', () => {
    const file = join(folderWith({ 'gateway.yaml': `${AGENTS}    delivery: \${MODE}\n` }), 'gateway.yaml');
    expect(() => loadConfig(file, new Problems(), { env: {}, onUnset: vi.fn() })).toThrow(
      'the environment variable MODE is not set; write $${MODE} to keep it as text',
    );
  });

  it.each(['URL', 'constructor'])('are reported once when %s is not set', (name) => {
    expect(errorsOf(`agents:\n  sales:\n    upstream: \${${name}}\n`)).toEqual([
      expect.stringContaining(`gateway.yaml:3 the environment variable ${name} is not set`),
    ]);
  });
});

it('reads a heading with nothing under it as empty', () => {
  const gateway = `${AGENTS}    skills:\nissuers:\nlimits:\norgs:\n  acme:\n    callers:\n      prod:\n        keys:\n  idle:\n`;
  const config = load(gateway, { 'policies/a.yaml': 'rules:\nlimits:\n' });
  expect(config).toMatchObject({
    rules: [],
    registry: {
      orgs: [
        { name: 'acme', callers: [{ name: 'prod', keys: [] }] },
        { name: 'idle', callers: [] },
      ],
    },
  });
});

it.each(['# Who must stay out\n', '\uFEFF# rules:\r\n#  - deny: send\r\n', '---\n'])(
  'refuses a policy file of %j',
  (text) => {
    expect(errorsOf(AGENTS, { 'policies/deny.yaml': text })).toEqual([
      expect.stringMatching(/deny.yaml:1 .*only comments/),
    ]);
  },
);

it('follows anchors and merges', () => {
  const { agents } = load('agents:\n  a: &base\n    upstream: http://a\n  b:\n    <<: *base\n    maxDepth: 2\n');
  expect(agents.b).toMatchObject({ upstream: ['http://a'], maxDepth: 2 });
});

it('reads policies in folders below, but not tests or hidden files', () => {
  const { rules } = load(AGENTS, {
    'policies/team/a.yml': RULE,
    'policies/a.test.yaml': 'tests: []\n',
    'policies/.#a.yaml': '{',
    'policies/README.md': '{',
  });
  expect(rules.map((rule) => rule.at('callers'))).toMatchObject([{ file: expect.stringMatching(/a\.yml$/), line: 4 }]);
});

describe('a file that the loader would pass over', () => {
  const JSON_RULE = JSON.stringify({ rules: [{ name: 'a', deny: 'send', callers: 'all' }] }, null, 2);

  it.each([
    ['deny.yaml.txt', 'anything'],
    ['deny.YAML.TXT', RULE],
    ['deny.yaml ', RULE],
    ['deny.json', JSON_RULE],
    ['deny.ymal', `# Mine\n${RULE}`],
    ['deny', `\uFEFF${RULE}`],
    ['deny.txt', Buffer.from(`\uFEFF${RULE}`, 'utf16le')],
    ['.deny.yaml', RULE],
    ['deny.test.yaml', RULE],
    ['team/deny.conf', 'limits: []'],
    ['team/gateway.yaml', RULE],
    ['emptied.yaml', ''],
    ['blank.yaml', '\uFEFF \r\n\n'],
  ])('is an error that names it: %j', (name, content) => {
    const errors = errorsOf(AGENTS, { [`policies/${name}`]: content });
    expect(errors).toEqual([expect.stringContaining(`${basename(name)}:1 `)]);
  });

  it.each(['deny.yaml', 'team'])('is an error if it is a link to nothing: %s', (name) => {
    const folder = folderWith({ 'gateway.yaml': AGENTS, 'policies/a.yaml': RULE });
    symlinkSync('gone', join(folder, 'policies', name));
    const problems = new Problems();
    loadConfig(join(folder, 'gateway.yaml'), problems);
    expect(problems.toError().message).toContain(`policies/${name}`);
  });

  it('is ignored if it is a backup, a README, part of a Kubernetes volume or no policy', () => {
    const copies = ['a.yaml~', '#a.yaml#', 'a.yaml.bak', 'a.yaml.orig', '.a.yaml.swp', '._a.yaml', 'a.yaml.disabled'];
    const others = ['README', 'README.txt', 'notes.md', '..2027_01_02/a.yaml', '.git/a.yaml', 'other/policies/a.yaml'];
    const files = {
      ...Object.fromEntries([...copies, ...others].map((name) => [`policies/${name}`, RULE])),
      'policies/other/gateway.yaml': `${AGENTS}limits: {}`,
      'policies/card.json': '{ "name": "sales" }',
      'policies/.gitlab-ci.yml': 'test:\n  rules: []\n',
      'policies/OWNERS': 'alice',
    };
    expect(load(AGENTS, files).rules).toEqual([]);
  });
});

it.each<[string, (folder: string) => void]>([
  ['edited', (folder) => writeFiles(folder, { 'policies/a.yaml': `${RULE}\n` })],
  ['added', (folder) => writeFiles(folder, { 'policies/b.yaml': '' })],
  ['removed', (folder) => rmSync(join(folder, 'policies/a.yaml'))],
])('notices a policy file that was %s', (_, change) => {
  const folder = folderWith({ 'gateway.yaml': AGENTS, 'policies/a.yaml': RULE });
  const sources = new Sources();
  loadConfig(join(folder, 'gateway.yaml'), new Problems(), { sources });
  expect(sources.changes()).toBeUndefined();
  change(folder);
  expect(sources.changes()).toBeDefined();
});
