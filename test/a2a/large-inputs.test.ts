import { describe, expect, it } from 'vitest';
import { JsonDocument } from '../../src/a2a/json.ts';
import { SseFraming } from '../../src/bindings/sse.ts';
import { unpaced } from '../../src/core/work.ts';
import { envelope, field, framed, GRPC_10, member, readGrpc, readJsonRpc } from './fixtures.ts';

// Each input is about a megabyte. Work that grew with the square of that would outlast the test's time limit.
const MB = 1_000_000;

const many = (each: number, item: (index: number) => string) =>
  Array.from({ length: MB / each }, (_, at) => item(at)).join();
const keys = () => many(10, (at) => `"k${at}":0`);
const send = (members: string) => envelope('SendMessage', `{"message":{"contextId":"old",${members}}}`);
const TOO_MANY = 'more than 10000 parts, fields and metadata keys';
const EDIT = { path: ['message', 'contextId'], value: 'new' };

describe('JSON', () => {
  it.each<[string, () => string]>([
    ['keys in an unknown field', () => `"extra":{${keys()}}`],
    ['keys in a metadata value', () => `"metadata":{"trace":{${keys()}}}`],
    ['keys in a data part, one of them repeated', () => `"parts":[{"data":{${keys()},"k0":1}}]`],
    ['parts', () => `"parts":[${many(250, () => `{"text":"${'a'.repeat(240)}"}`)}]`],
    ['backslashes', () => `"parts":[{"text":"${'\\\\'.repeat(MB / 2)}"}]`],
    ['escaped quotes', () => `"parts":[{"text":"${'\\\\\\"'.repeat(MB / 4)}"}]`],
    ['nesting just under the limit', () => `"parts":[{"data":[${many(100, () => '['.repeat(50) + ']'.repeat(50))}]}]`],
    ['combining marks in a key', () => `"metadata":{"${'\u0301'.repeat(MB / 4)}${'\u0316'.repeat(MB / 4)}":0}`],
    ['brackets and underscores in a key', () => `"${'_'.repeat(MB / 2)}${'['.repeat(MB / 2)}":0`],
  ])('reads and edits a message full of %s', (_, members) => {
    const text = send(members());
    const edited = unpaced(readJsonRpc(text).decoded.document.edit([{ ...EDIT, path: ['params', ...EDIT.path] }]));
    expect(edited.toString() === text.replace('old', 'new')).toBe(true);
  });

  it('edits every one of many parts', () => {
    const text = send(`"parts":[${many(20, () => '{"text":"before"}')}]`);
    const document = unpaced(JsonDocument.parse(Buffer.from(text)));
    const edits = Array.from({ length: MB / 20 }, (_, at) => ({
      path: ['params', 'message', 'parts', at, 'text'],
      value: 'after',
    }));
    expect(unpaced(document.edit(edits)).toString() === text.replaceAll('before', 'after')).toBe(true);
  });

  it.each<[string, () => string]>([
    ['nests deeper than 64 levels (limits.jsonDepth)', () => `"metadata":${'['.repeat(MB)}`],
    ['repeats more than 1000 keys', () => `"metadata":{${many(5, () => '"":0')}}`],
    ['more than 100 referenced tasks', () => `"referenceTaskIds":[${many(200, () => '"a"')}]`],
    ['more than 100 file URLs', () => `"parts":[${many(250, () => '{"url":"a"}')}]`],
    [TOO_MANY, keys],
    [TOO_MANY, () => `"metadata":{${keys()}}`],
    [TOO_MANY, () => `"parts":[${many(10, () => '{"text":""}')}]`],
    [TOO_MANY, () => `"referenceTaskIds":[${many(4, () => '"a"')}]`],
  ])('refuses a message with: %s', (cause, members) => {
    expect(() => readJsonRpc(send(members()))).toThrow(cause);
  });
});

describe('protobuf', () => {
  const repeat = (each: number, item: (index: number) => Buffer) =>
    Buffer.concat(Array.from({ length: MB / each }, (_, at) => item(at)));

  it.each<[string, () => Buffer]>([
    ['parts', () => Buffer.alloc(MB, field(5, field(1, '')))],
    ['unknown fields', () => repeat(20, (at) => field(100 + at, 'some unknown text'))],
    [
      'metadata keys',
      () =>
        field(
          6,
          repeat(20, (at) => member(`key${at}`, 'v')),
        ),
    ],
  ])('refuses a message full of %s', (_, fields) => {
    expect(() => readGrpc(`${GRPC_10}SendMessage`, framed(field(2, fields())))).toThrow(TOO_MANY);
  });

  it.each<[string, () => Buffer]>([
    ['parts', () => repeat(250, () => field(5, field(1, 'a'.repeat(240))))],
    [
      'keys in a data part',
      () =>
        field(
          5,
          field(
            4,
            field(
              5,
              repeat(20, (at) => member(`key${at}`, 'v')),
            ),
          ),
        ),
    ],
    [
      'rows in a data part',
      () =>
        field(
          5,
          field(
            4,
            field(
              6,
              repeat(20, () => field(1, field(5, member('id', 'v')))),
            ),
          ),
        ),
    ],
  ])('reads and edits a message full of %s', (_, fields) => {
    const { decoded } = readGrpc(`${GRPC_10}SendMessage`, framed(field(2, field(2, 'old'), fields())));
    const edited = unpaced(decoded.document.edit([EDIT, { path: ['message', 'metadata', 'skill'], value: 'echo' }]));
    const { call } = readGrpc(`${GRPC_10}SendMessage`, framed(edited));
    expect([call.context?.value, call.labels]).toEqual(['new', ['echo']]);
  });
});

it.each(['data: x\n', 'data: x\r', ':comment'])('cuts one event made of %j, whole or in small chunks', (line) => {
  const bytes = Buffer.from(`${line.repeat(50_000)}\n\n`);
  for (const size of [bytes.length, 16]) {
    const framing = new SseFraming();
    let passed = 0;
    for (let at = 0; at < bytes.length; at += size) {
      for (const frame of framing.push(bytes.subarray(at, at + size))) passed += frame.bytes.length;
    }
    expect(passed).toBe(bytes.length);
  }
});

it('refuses an event with too many lines to join at once', () => {
  expect(() => new SseFraming().push(Buffer.from(`${'data: x\n'.repeat(MB / 8)}\n`))).toThrow('more than 50000 lines');
});

it('does not make a frame of each blank line', () => {
  expect(new SseFraming().push(Buffer.alloc(MB, '\n'))).toHaveLength(1);
});
