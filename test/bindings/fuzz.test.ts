import fc from 'fast-check';
import { expect, it } from 'vitest';
import { WIRE_METHODS } from '../../src/a2a/operations.ts';
import { parseCard } from '../../src/cards/parse.ts';
import { publishCard } from '../../src/cards/publish.ts';
import { envelope, field, framed, member, readGrpc, readJsonRpc, readRest, unlessRefused } from '../a2a/fixtures.ts';
import { SCHEMES, setUp } from '../cards/fixtures.ts';

const methodsOf = (binding: string) =>
  fc.constantFrom(...WIRE_METHODS.filter((spelling) => spelling.binding === binding).map(({ method }) => method));

/** A few bytes overwritten, added or removed. */
const damaged = (bytes: Buffer) =>
  fc
    .array(fc.tuple(fc.nat(bytes.length), fc.nat(2), fc.uint8Array({ maxLength: 2 })), { maxLength: 3 })
    .map((cuts) =>
      cuts.reduce(
        (all, [at, gone, added]) => Buffer.concat([all.subarray(0, at), added, all.subarray(at + gone)]),
        bytes,
      ),
    );

function placesIn(value: unknown): string[][] {
  if (typeof value !== 'object' || value === null) return [];
  return Object.entries(value).flatMap(([key, item]) => [[key], ...placesIn(item).map((below) => [key, ...below])]);
}

/** As JSON, with one value anywhere in it replaced by any other. */
function mutated(sample: object) {
  const odd = fc.constantFrom(null, '', '__proto__', '\ud800', [[]], { toString: 1 }, 'http://[', 'tasks/');
  return fc
    .tuple(fc.constantFrom(...placesIn(sample)), fc.oneof(odd, fc.jsonValue({ maxDepth: 2 })))
    .map(([path, value]) => {
      const copy = JSON.parse(JSON.stringify(sample));
      path.slice(0, -1).reduce((holder, key) => holder[key], copy)[path.at(-1)!] = value;
      return JSON.stringify(copy);
    });
}

/** Whatever is not refused must also survive the edits that the gateway makes, and read the same afterwards. */
function fuzz<T>(inputs: fc.Arbitrary<T>, read: (input: T) => ReturnType<typeof readJsonRpc>) {
  const outcomes = fc.sample(inputs, { seed: 7, numRuns: 2500 }).map((input) => {
    const { decoded, call } = unlessRefused(() => read(input)) ?? {};
    if (!decoded || !call) return 'refused';
    const sites = [...call.webhooks, ...call.fileUrls, ...call.taskIdRefs, ...(call.context ? [call.context] : [])];
    const label = call.content ? [{ path: [...call.content.messagePath, 'metadata', 'skill'], value: 'echo' }] : [];
    const { path } = decoded.encode({ ...call.dialect, path: '/base' }, [...sites, ...label]);
    return path.startsWith('/') ? 'read' : path;
  });
  return new Set(outcomes);
}

const BOTH = new Set(['read', 'refused']);
const hook = { url: 'https://hooks.example/', taskId: 'A' };
const params = {
  id: 'A',
  pageSize: 5,
  name: 'tasks/A',
  config: { pushNotificationConfig: hook },
  configuration: { pushNotificationConfig: hook },
  message: {
    taskId: 'A',
    referenceTaskIds: ['B'],
    metadata: { skill: 'echo' },
    parts: [{ kind: 'text', text: 'é\\"' }, { data: { data: {} } }, { file: { uri: 'https://files.example/' } }],
  },
};

it('reads or refuses JSON-RPC with any value in any place', () => {
  const inputs = fc.tuple(methodsOf('jsonrpc'), mutated(params));
  expect(fuzz(inputs, ([method, json]) => readJsonRpc(envelope(method, json)))).toEqual(BOTH);
});

it('reads or refuses damaged JSON', () => {
  expect(fuzz(damaged(Buffer.from(envelope('SendMessage', JSON.stringify(params)))), readJsonRpc)).toEqual(BOTH);
});

it('reads or refuses damaged protobuf, and damaged frames', () => {
  const data = field(4, field(6, field(1, field(5, member('a', 'b')))));
  const message = field(
    2,
    field(2, 'c'),
    field(3, 'A'),
    field(5, data),
    field(5, field(3, 'https://f/')),
    field(6, member('skill', 'x')),
  );
  const bytes = Buffer.concat([message, field(3, field(2, field(4, 'https://h/')), field(3, 9))]);
  const bodies = fc.oneof(
    damaged(bytes).map((fields) => framed(fields)),
    damaged(framed(bytes)),
  );
  expect(fuzz(fc.tuple(methodsOf('grpc'), bodies), ([path, body]) => readGrpc(path, body))).toEqual(BOTH);
});

it('reads or refuses any path and query', () => {
  const pieces = [
    '/',
    'A',
    '.',
    '%',
    '%2e',
    '%2F',
    '%41',
    '%ff',
    '%C3%A9',
    '%ED%A0%80',
    ':cancel',
    '$&',
    '{config}',
    '\\',
    'é',
  ];
  const junk = fc.string({
    unit: fc.constantFrom(...pieces, '?', '&', '=', '#', 'tenant', 'pageSize', '__proto__'),
    maxLength: 3,
  });
  const inputs = fc.tuple(fc.constantFrom('GET', 'POST', 'DELETE'), methodsOf('rest'), junk, junk);
  const read = ([verb, route, id, tail]: [string, string, string, string]) =>
    readRest(verb, route.replace(/\{\w+\}/g, () => id) + tail);
  expect(fuzz(inputs, read)).toEqual(BOTH);
});

it('publishes a card with any value in any place, or names its fault', async () => {
  const context = setUp({
    agent: { grpc: { listen: '127.0.0.1:8444' }, routes: [{ path: '/files/*', public: true }] },
  });
  const view = { ...context, issuers: [], skills: undefined, viaHost: false, legacy: true, key: undefined };
  const url = 'http://sales.internal:9999/files/a';
  const card = {
    name: 'Sales',
    version: '1',
    url,
    provider: { organization: 'Example', url },
    additionalInterfaces: [{ transport: 'GRPC', url: 'sales.internal:50051' }],
    supportedInterfaces: [{ protocolBinding: 'HTTP+JSON', protocolVersion: '1.0', tenant: 'north', url }],
    capabilities: { streaming: true, extensions: [{ uri: url, params: { url } }] },
    authentication: { schemes: ['ApiKey'], credentials: '{"name":"X-Key"}' },
    securitySchemes: SCHEMES,
    securityRequirements: [{ schemes: { oauth: { list: ['read'] } } }],
    skills: [{ id: 'price', tags: ['sales'], examples: [url], security: [{ key: [] }] }],
  };
  const outcomes = fc.sample(mutated(card), { seed: 8, numRuns: 800 }).map(async (json) => {
    const source = JSON.parse(json);
    let parsed;
    try {
      parsed = parseCard(source, context);
    } catch (error) {
      return (error as Error).constructor === Error ? 'refused' : `${String(error)} for ${json}`;
    }
    return (await publishCard(source, { ...view, card: parsed })).body.includes(url) ? json : 'read';
  });
  expect(new Set(await Promise.all(outcomes))).toEqual(BOTH);
});
