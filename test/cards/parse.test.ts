import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { parseCard } from '../../src/cards/parse.ts';
import { publishCard } from '../../src/cards/publish.ts';
import { compileCardSettings } from '../../src/cards/settings.ts';
import { AGENT, cardWith, interfaces, PUBLIC, SCHEMES, type Setup, secured, setUp } from './fixtures.ts';

const parse = (card: unknown, agent = {}) => parseCard(card, setUp({ agent }));
const schemesOf = (card: unknown) => parse(card).requirements.map((demands) => demands.map(({ scheme }) => scheme));
const KEY = { kind: 'apiKey', in: 'header', name: 'X-Key' };

describe('security', () => {
  it.each([
    ['0.3', { type: 'apiKey', in: 'query', name: 'k' }],
    ['1.0', { apiKeySecurityScheme: { location: 'query', name: 'k' } }],
    ['snake_case', { api_key_security_scheme: { location: 'query', name: 'k' } }],
    ['$case', { scheme: { $case: 'apiKeySecurityScheme', value: { location: 'query', name: 'k' } } }],
    ['in_', { type: 'apiKey', in_: 'query', name: 'k' }],
    ['location', { type: 'API_KEY', location: 'Query', name: 'k' }],
  ])('reads a scheme in %s form', (_, key) => {
    const card = cardWith({ securitySchemes: { key }, security: [{ key: [] }] });
    expect(schemesOf(card)).toEqual([[{ kind: 'apiKey', in: 'query', name: 'k' }]]);
  });

  it.each([
    ['0.3', { security: [{ oauth: ['a', 'b'] }] }],
    ['0.3 proto', { security: [{ schemes: { oauth: { list: ['a', 'b'] } } }] }],
    ['1.0', { securityRequirements: [{ schemes: { oauth: { list: ['a', 'b'] } } }] }],
    ['Go', { securityRequirements: [{ schemes: { oauth: ['a', 'b'] } }] }],
    ['mixed', { securityRequirements: [], security: { oauth: 'a b' } }],
  ])('reads a requirement in %s form, on the card and on a skill', (_, fields) => {
    const card = parse(cardWith({ securitySchemes: SCHEMES, ...fields, skills: [{ id: 's', ...fields }] }));
    const expected = [[{ name: 'oauth', scheme: { kind: 'oauth2' }, scopes: ['a', 'b'] }]];
    expect([card.requirements, card.skills[0]?.requirements]).toEqual([expected, expected]);
  });

  it.each([
    [{ type: 'apiKey', header: 'X-Key' }, [[KEY]]],
    [{ type: 'bearer', header: 'Authorization' }, [[{ kind: 'bearer' }]]],
    [{ schemes: ['ApiKey', 'OAuth2'], credentials: '{"name":"X-Key"}' }, [[KEY], [{ kind: 'oauth2' }]]],
    [{ schemes: ['apiKey'], credentials: 'ask us' }, [[{ ...KEY, name: 'X-API-Key' }]]],
    [{ schemes: ['public'] }, []],
    [null, []],
  ])('reads the authentication block %j', (authentication, expected) => {
    expect(schemesOf(cardWith({ authentication }))).toEqual(expected);
  });

  it('keeps alternatives apart and their schemes together', () => {
    const card = secured([{ key: [], cert: [] }, { token: [] }]);
    expect(schemesOf(card)).toEqual([[KEY, { kind: 'mtls' }], [{ kind: 'bearer' }]]);
  });

  it('takes schemes with no requirement as alternatives, unless a skill uses them', () => {
    expect(schemesOf(cardWith({ securitySchemes: [SCHEMES.key, SCHEMES.cert] }))).toEqual([[KEY], [{ kind: 'mtls' }]]);
    expect(schemesOf(secured(null, { skills: [{ id: 's', security: [{ cert: [] }] }] }))).toEqual([]);
  });

  it.each([[{ basic: [] }], [{ missing: [] }], [{ constructor: [] }], [{ oauth: [7] }], [{ oauth: { a: 1 } }], [7]])(
    'never takes the requirement %j for an empty one',
    (requirement) => {
      expect(schemesOf(secured([requirement]))).toEqual([[{ kind: 'unreadable', why: expect.any(String) }]]);
    },
  );

  it("puts the operator's block in place of the card's, and keeps what skills ask for", () => {
    const source = secured([{ basic: [] }], { skills: [{ id: 's', security: [{ basic: [], cert: [] }] }] });
    const card = parse(source, { security: { securitySchemes: { basic: SCHEMES.key } } });
    expect(card.requirements).toMatchObject([[{ scheme: KEY }]]);
    expect(card.skills[0]?.requirements).toMatchObject([[{ scheme: KEY }, { scheme: { kind: 'mtls' } }]]);
  });
});

describe('endpoints', () => {
  it('takes the version from the listing field, and skips what is not A2A', () => {
    const supportedInterfaces = interfaces(
      ['rest', '1.0.0', `${AGENT}/json/`],
      ['MCP', '1.0'],
      ['GRPC', '1.0', 'sales.internal:50051'],
    );
    expect(parse(cardWith({ protocolVersion: '1.0', supportedInterfaces })).endpoints).toEqual([
      { binding: 'rest', version: '1.0', path: '/json' },
      { binding: 'grpc', version: '1.0', path: '', port: 50051 },
      { binding: 'jsonrpc', version: '0.3', path: '/a2a' },
    ]);
  });

  it.each([
    [`${AGENT}/inner/one/`, '/inner/one/'],
    ['0.0.0.0:8000/rpc', '/rpc'],
    ['/rpc', '/rpc'],
    [undefined, '/inner/one'],
    [PUBLIC, '/inner/one'],
    [`${PUBLIC}/`, '/inner/one/'],
    [`${PUBLIC}/rpc`, '/inner/one/rpc'],
    ['https://gw.example/inner/one/rpc', '/inner/one/rpc'],
  ])('finds %s at %s', (url, path) => {
    expect(parse(cardWith({ url }), { upstream: `${AGENT}/inner/one` }).endpoints).toMatchObject([{ path }]);
  });

  it.each(['//other.example/x', '/\\other.example/x', '/a/..//other.example', '/\t/other.example', '/@other.example'])(
    'keeps the path %j at the upstream',
    (path) => {
      const endpoints = [AGENT, PUBLIC, ''].flatMap((base) => parse(cardWith({ url: base + path })).endpoints);
      expect(endpoints.map((endpoint) => new URL(endpoint.path, AGENT).origin)).toEqual([AGENT, AGENT, AGENT]);
    },
  );
});

describe('untidy cards', () => {
  it('knows a skill with no id by its name', () => {
    const skills = [{ name: 'echo', tags: null }, 'greet'];
    expect(parse(cardWith({ skills })).skills.map(({ id }) => id)).toEqual(['echo', 'greet']);
  });

  it.each([
    [[], 'expected a JSON object'],
    [{ name: 'A tool', runtime: 'stdio' }, 'none of url, supportedInterfaces and skills'],
    [cardWith({ name: null }), 'no name'],
    [cardWith({ preferredTransport: 'SMTP' }), 'it lists "SMTP"'],
    [cardWith({ skills: [{ description: 'x' }] }), 'skills[0]'],
    [cardWith({ skills: [{ id: 'a' }, { id: 'a', security: ['x'] }] }), '"a" twice'],
  ])('refuses %j with its cause', (card, cause) => {
    expect(() => parse(card)).toThrow(cause);
  });

  it('publishes whatever it reads, with any value in any field', async () => {
    const context = setUp();
    const names = [
      'url',
      'supportedInterfaces',
      'securitySchemes',
      'security',
      'authentication',
      'capabilities',
      'provider',
      'skills',
    ];
    const view = { ...context, issuers: [], skills: undefined, viaHost: false, legacy: false, key: undefined };
    const outcome = async (source: Record<string, unknown>) => {
      try {
        return (await publishCard(source, { ...view, card: parseCard(source, context) })).json.name;
      } catch (error) {
        return (error as Error).name;
      }
    };
    const property = fc.asyncProperty(fc.constantFrom(...names), fc.jsonValue(), async (name, value) => {
      expect(['Sales', 'Error']).toContain(await outcome(cardWith({ [name]: value })));
    });
    await fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

describe('settings', () => {
  it.each<[Setup, string]>([
    [{ agent: { security: { securityScheme: {} } } }, 'unknown key "securityScheme"'],
    [{ agent: { security: { security: [{ key: [] }] } } }, '"key" can never be met'],
    [{ agent: { card: 'card.json' } }, 'no such file'],
    [{ agent: { card: 'card.json' }, files: { 'card.json': '<html>' } }, 'not valid JSON'],
    [{ agent: { card: 'card.json' }, files: { 'card.json': '{"name":"a",}' } }, 'not valid JSON at position 12'],
    [{ agent: { card: 'card.json' }, files: { 'card.json': '' } }, 'it is empty'],
    [{ agent: { cardKey: 'key.pem' }, files: { 'key.pem': 'hello' } }, 'expected PEM or one JWK'],
  ])('reports %j', (setup, message) => {
    const { config, problems } = setUp(setup);
    compileCardSettings(config, problems);
    expect(problems.errors).toMatchObject([{ message: expect.stringContaining(message) }]);
  });

  it('takes a card file with a byte order mark', () => {
    const files = { 'card.json': `\ufeff${JSON.stringify(cardWith())}` };
    const { config, problems } = setUp({
      agent: { card: 'card.json', security: { securitySchemes: { key: SCHEMES.key } } },
      files,
    });
    compileCardSettings(config, problems);
    expect(problems.errors).toEqual([]);
  });
});
