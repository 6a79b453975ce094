import { SendMessageRequest } from '@a2a-js/sdk';
import { A2AService } from '@a2a-js/sdk/server/grpc';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { JsonDocument } from '../../src/a2a/json.ts';
import { ProtoDocument } from '../../src/a2a/proto-document.ts';
import { encodeMessage, VALUE } from '../../src/a2a/protobuf.ts';
import { unpaced } from '../../src/core/work.ts';
import { field, framed, GRPC_10, member, readGrpc } from './fixtures.ts';

const check = (text: string, depth = 64) => unpaced(JsonDocument.check(Buffer.from(text), depth));
const checkValue = (bytes: Uint8Array) => unpaced(ProtoDocument.check(Buffer.from(bytes), VALUE, 64));

describe('JSON', () => {
  it('changes only the bytes that an edit names', () => {
    const text = '{ "n": 9007199254740993, "f": 1.0e+2,\n"list": [ {"u": "a"}, {"u" : "b"} ], "\\u0069d": "\\u00e9" }';
    const edited = unpaced(
      check(text).edit([
        { path: ['id'], value: 'say "hi"' },
        { path: ['list', 1, 'u'], value: 'c' },
      ]),
    );
    expect(edited.toString()).toBe(text.replace('"b"', '"c"').replace('"\\u00e9"', '"say \\"hi\\""'));
  });

  it.each([
    ['{}', '{"a":{"b":"x"}}'],
    ['{"a":null}', '{"a":{"b":"x"}}'],
    ['{"a":{ }}', '{"a":{ "b":"x"}}'],
    ['{"a":{"c":1.50}}', '{"a":{"c":1.50,"b":"x"}}'],
  ])('adds a member to %s', (text, expected) => {
    expect(String(unpaced(check(text).edit([{ path: ['a', 'b'], value: 'x' }])))).toBe(expected);
  });

  it('gives the items of a list as they were written', () => {
    expect(unpaced(check('{"a":[ 1e400 , {"b" :2} ]}').slice(['a'])).map(String)).toEqual(['1e400', '{"b" :2}']);
  });

  it('finds a repeated key however it is escaped, and is not misled by what strings hold', () => {
    expect(check('{"a":[{"id":1,"\\u0069d":2}]}').repeated).toEqual([['a', 0, 'id']]);
    expect(check('{"__proto__":1,"__proto__":2}').repeated).toEqual([['__proto__']]);
    expect(check('{"a":"\\\\","b":"\\":[{","c":{"a":1}}', 2).repeated).toEqual([]);
  });

  it('finds a repeat exactly when there is one', () => {
    const members = fc.array(
      fc.tuple(fc.string({ unit: fc.constantFrom('a', '"', '\\', ':'), maxLength: 2 }), fc.json()),
    );
    const property = fc.property(members, (pairs) => {
      const text = `{${pairs.map(([key, value]) => `${JSON.stringify(key)}:${value}`).join()}}`;
      expect(check(text).repeated).toHaveLength(pairs.length - new Set(pairs.map(([key]) => key)).size);
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

describe('protobuf', () => {
  const send = (...fields: Buffer[]) => readGrpc(`${GRPC_10}SendMessage`, framed(...fields));

  it('keeps unknown fields and 64-bit numbers at every level that an edit passes through', () => {
    const [top, inMessage, inPart, inStruct] = [1n, 2n, 3n, 4n].map((less) => field(99, 2n ** 64n - less));
    const note = field(1, field(1, 'note'), field(2, field(3, 'kept'), field(98, 'in a value')));
    const parts = [field(5, field(1, 'hi')), field(5, field(3, 'http://old/'), inPart!)];
    const metadata = field(6, member('skill', 'old'), note, inStruct!);
    const { decoded } = send(field(2, field(2, 'old'), ...parts, metadata, inMessage!), top!);

    const edited = unpaced(
      decoded.document.edit([
        { path: ['message', 'contextId'], value: 'new' },
        { path: ['message', 'parts', 1, 'url'], value: 'http://new/' },
        { path: ['message', 'metadata', 'skill'], value: 'new' },
      ]),
    );
    for (const kept of [top, inMessage, inPart, inStruct, note]) expect(edited.includes(kept!)).toBe(true);
    expect(edited.includes('old')).toBe(false);
    expect(SendMessageRequest.toJSON(A2AService.sendMessage.requestDeserialize(edited))).toEqual({
      message: {
        contextId: 'new',
        parts: [{ text: 'hi' }, { url: 'http://new/' }],
        metadata: { skill: 'new', note: 'kept' },
      },
    });
  });

  it('reads any data part as the SDK wrote it', () => {
    const property = fc.property(fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 4 })), (data) => {
      const bytes = A2AService.sendMessage.requestSerialize(
        SendMessageRequest.fromJSON({ message: { parts: [{ data }] } }),
      );
      const [part] = A2AService.sendMessage.requestDeserialize(bytes).message!.parts;
      const [ours] = send(bytes).call.content!.parts;
      expect(JSON.stringify((ours as any).data)).toBe(JSON.stringify(part!.content!.value));
    });
    fc.assert(property, { seed: 2, numRuns: 200 });
  });

  it('counts a list as one level, as JSON does', () => {
    const nested = (levels: number) => encodeMessage(JSON.parse('['.repeat(levels) + ']'.repeat(levels)), VALUE);
    expect(JSON.stringify(checkValue(nested(60)).value)).toHaveLength(120);
    expect(() => checkValue(nested(70))).toThrow('nests deeper than 64');
  });

  it('reads a value of an unknown kind as null, as agents do', () => {
    expect(checkValue(field(9, 1)).value).toBeNull();
    expect(() => checkValue(Buffer.alloc(34, field(9, 1)))).toThrow('more than 16 unknown fields');
  });
});
