import fc from 'fast-check';
import { visit } from 'jsonc-parser';
import { describe, expect, it } from 'vitest';
import { SMALL_BYTES } from '../../src/a2a/document.ts';
import { findStrings } from '../../src/a2a/find-strings.ts';
import { JsonDocument } from '../../src/a2a/json.ts';
import { ProtoDocument } from '../../src/a2a/proto-document.ts';
import { PROTO_MESSAGES } from '../../src/a2a/proto-messages.ts';
import { encodeMessage, STRUCT } from '../../src/a2a/protobuf.ts';
import { readTaskEvent } from '../../src/a2a/read-reply.ts';
import { expand, jsonLength, Unparsed, withText } from '../../src/a2a/unparsed.ts';
import { parseUntrustedJson } from '../../src/core/parse-json.ts';
import { unpaced } from '../../src/core/work.ts';
import { field, member } from './fixtures.ts';

const PADDING = ' '.repeat(SMALL_BYTES);

/** Reads every level of a value in the way that the gateway's readers do. */
function levels(given: unknown): unknown {
  const value = expand(withText(given));
  if (typeof value !== 'object' || value === null) return value;
  if (Array.isArray(value)) return value.map(levels);
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, levels(item)]));
}

function orRefused<T>(read: () => T) {
  try {
    return read();
  } catch {
    return 'refused';
  }
}

describe('the JSON scanner', () => {
  const MAX_DEPTH = 4;
  const space = fc.constantFrom('', '', '', ' ', '\r\n\t');
  const pieces = [
    'a',
    '\\u0061',
    'é',
    '\\u00E9',
    '€',
    '\\u20ac',
    '👋',
    '\\ud83d\\udc4b',
    '\\ud83d',
    '\\n',
    '\\u000a',
    '/',
  ];
  const string = fc
    .array(fc.constantFrom(...pieces, '\\/', '\\"', '\\\\', '[{:', '__proto__', 'x'.repeat(300)), { maxLength: 2 })
    .map((parts) => `"${parts.join('')}"`);
  const scalar = fc.constantFrom('0', '-0', '12', '-1.50', '1e400', '2E-3', '0.1e+2', 'true', 'false', 'null');
  const { value } = fc.letrec<{ value: string }>((tie) => ({
    value: fc
      .tuple(
        space,
        fc.oneof(
          { maxDepth: MAX_DEPTH + 1 },
          fc.oneof(scalar, string),
          fc.array(tie('value'), { maxLength: 3 }).map((items) => `[${items.join()}]`),
          fc
            .array(fc.tuple(space, string, space, fc.constant(':'), tie('value')), { maxLength: 6 })
            .map((members) => `{${members.map((each) => each.join('')).join()}}`),
        ),
        space,
      )
      .map((parts) => parts.join('')),
  }));
  const junk = fc.constantFrom('', ...'{}[]",:\\-+.0eEu \0\n\v\x7f\xa0\xff'.split(''), '\xef\xbb\xbf', '\xed\xa0\x80');
  const damaged = fc.tuple(value, fc.array(fc.tuple(fc.nat(), fc.nat(1), junk), { maxLength: 2 })).map(([text, cuts]) =>
    cuts.reduce((bytes, [place, gone, added]) => {
      const at = place % (bytes.length + 1);
      return Buffer.concat([bytes.subarray(0, at), Buffer.from(added, 'latin1'), bytes.subarray(at + gone)]);
    }, Buffer.from(text)),
  );

  /** The same questions, answered by `JSON.parse` and by another library's parser. */
  function reference(bytes: Buffer) {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
    const parsed = parseUntrustedJson(text);
    const repeated: unknown[] = [];
    const open: Set<string>[] = [];
    const begin = () => expect(open.push(new Set())).toBeLessThanOrEqual(MAX_DEPTH);
    const end = () => void open.pop();
    visit(text, {
      onObjectBegin: begin,
      onArrayBegin: begin,
      onObjectEnd: end,
      onArrayEnd: end,
      onObjectProperty(key, _offset, _length, _line, _column, pathOf) {
        if (open.at(-1)!.has(key)) repeated.push([...pathOf(), key]);
        open.at(-1)!.add(key);
      },
    });
    return { value: parsed, repeated };
  }

  it('accepts, refuses and reads what JSON.parse does, wherever it pauses', () => {
    const counts = { refused: 0, repeats: 0, plain: 0 };
    const property = fc.property(damaged, fc.nat(200), (small, shift) => {
      const large = Buffer.concat([Buffer.from(PADDING.slice(shift)), small, Buffer.from(PADDING.slice(0, 201))]);
      for (const bytes of [small, large]) {
        const expected = orRefused(() => reference(bytes));
        const document = orRefused(() => unpaced(JsonDocument.check(bytes, MAX_DEPTH)));
        const read = document === 'refused' ? document : { value: levels(document.value), repeated: document.repeated };
        expect(read).toEqual(expected);
        counts[expected === 'refused' ? expected : expected.repeated.length > 0 ? 'repeats' : 'plain']++;
      }
    });
    fc.assert(property, { seed: 1, numRuns: 4000 });
    expect(Math.min(...Object.values(counts))).toBeGreaterThan(200);
  });

  it('finds a repeated key in any two spellings, among many keys', () => {
    const others = Array.from({ length: 3000 }, (_, at) => `"k${at}":{"k${at}":0}`).join();
    const property = fc.property(fc.constantFrom(...pieces), fc.constantFrom(...pieces), (one, other) => {
      const [key, otherKey] = JSON.parse(`["${one}","${other}"]`);
      const { repeated } = unpaced(JsonDocument.check(Buffer.from(`{"${one}":0,${others},"${other}":0}`), 2));
      expect(repeated).toEqual(key === otherKey ? [[key]] : []);
    });
    fc.assert(property, { seed: 2, numRuns: 300 });
  });

  it('measures text in characters, and data without its white space', () => {
    const text = `"${pieces.join('').repeat(1000)}"`;
    const rows = Array.from({ length: 2000 }, (_, id) => ({ id, name: 'é€👋' }));
    const document = unpaced(JsonDocument.parse(Buffer.from(`[${text}, ${JSON.stringify(rows, null, 2)}]`)));
    const [long, data] = expand(document.value) as Unparsed[];
    expect([long!.length, jsonLength(data)]).toEqual([JSON.parse(text).length, JSON.stringify(rows).length]);
  });

  it.each(['/files/a', '\\/files\\/a', '/\\u0066iles/a'])('finds a string that is written as %s', (written) => {
    const document = unpaced(
      JsonDocument.parse(Buffer.from(`{"a":[1,{"${written}":"see ${written}"}],"b":"${PADDING}"}`)),
    );
    const found: unknown[] = [];
    unpaced(findStrings(document.value, ['/files/'], (text, path) => found.push([text, path?.join()])));
    expect(found).toEqual([
      ['/files/a', undefined],
      ['see /files/a', 'a,1,/files/a'],
    ]);
  });
});

describe('a large document', () => {
  const [request, reply] = PROTO_MESSAGES['1.0'].SendMessage;
  const json = fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 3 }));

  it('has the same value in protobuf as a small one', () => {
    const property = fc.property(json, json, (data, metadata) => {
      const small = Buffer.from(
        encodeMessage({ message: { parts: [{ data }, { text: 'é' }], metadata, role: 1 } }, request),
      );
      const large = unpaced(ProtoDocument.check(Buffer.concat([small, field(1, `é👋${PADDING}`)]), request, 64));
      expect(large.value).toBeInstanceOf(Unparsed);
      const expected = levels(unpaced(ProtoDocument.check(small, request, 64)).value) as object;
      expect(levels(large.value)).toEqual({ ...expected, tenant: `é👋${PADDING}` });
    });
    fc.assert(property, { seed: 3, numRuns: 300 });
  });

  it('has its repeated map keys found, each in its own map', () => {
    const nested = (key: string, ...members: Buffer[]) => field(1, field(1, key), field(2, field(5, ...members)));
    const bytes = Buffer.concat([
      member('a', PADDING),
      nested('b', member('a', ''), member('b', ''), member('b', '')),
      member('a', ''),
    ]);
    expect(unpaced(ProtoDocument.check(bytes, STRUCT, 64)).repeated).toEqual([['value', 'b'], ['a']]);
  });

  it('gives the same event as a small one', () => {
    const file = (url: string) => ({
      contextId: 'c',
      parts: [{ text: 'é👋' }, { url }],
      metadata: { cost: { total: 7 } },
    });
    const task = {
      id: 't',
      contextId: 'c',
      status: { state: 3, message: file('s') },
      artifacts: [file('a')],
      history: [file('h')],
    };
    const options = { usageFields: [['cost', 'total']], wantsId: (id: string) => id === 'c' };
    const eventIn = (value: unknown) => JSON.parse(JSON.stringify(unpaced(readTaskEvent(value, [], options))));
    const text = JSON.stringify({ task });
    const bytes = Buffer.from(encodeMessage({ task }, reply));
    const fromJson = (source: string) => eventIn(unpaced(JsonDocument.parse(Buffer.from(source))).value);
    const fromProto = (...fields: Buffer[]) =>
      eventIn(unpaced(ProtoDocument.parse(Buffer.concat(fields), reply)).value);

    expect(fromJson(text)).toMatchObject({ taskId: 't', state: 'completed', textLength: 6, files: { length: 3 } });
    expect(fromJson(text + PADDING)).toEqual(fromJson(text));
    expect(fromProto(bytes, field(99, PADDING))).toEqual(fromProto(bytes));
  });
});
