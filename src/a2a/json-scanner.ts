import type { Path } from '../core/json.ts';
import { parseUntrustedJson } from '../core/parse-json.ts';
import type { Work } from '../core/work.ts';
import { STEP_BYTES } from './document.ts';
import { FIRST_HASH, KeyTable, nextHash } from './key-table.ts';

export const QUOTE = 0x22;
export const OPEN_LIST = 0x5b;
export const OPEN_OBJECT = 0x7b;
const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const COLON = 0x3a;
/** In ASCII, each closing bracket is this far after its opening one. */
const TO_CLOSE = 2;

/** What the scanner expects next. */
const VALUE = 0;
const KEY = 1;
const AFTER_VALUE = 2;
const REST_OF_STRING = 3;

/** The character that each escape other than `\u` stands for, by its letter. */
const ESCAPES = new Uint8Array(256);
for (const letter of '"\\/bfnrt') ESCAPES[letter.charCodeAt(0)] = JSON.parse(`"\\${letter}"`).charCodeAt(0);
const HEX = Int8Array.from({ length: 256 }, (_, byte) =>
  '0123456789abcdef'.indexOf(String.fromCharCode(byte).toLowerCase()),
);
const IS_PLAIN = Uint8Array.from(
  { length: 256 },
  (_, byte) => +(byte >= 0x20 && byte < 0x80 && byte !== QUOTE && byte !== BACKSLASH),
);
const LITERALS = ['true', 'false', 'null'].map((word) => Buffer.from(word));

/** A value is indexed if passing over it would mean reading this many bytes. So the index stays small at any depth. */
const INDEXED_BYTES = 256;

/** Where a value is. `length` counts its characters, with each escape as one and no white space between tokens. */
export interface Span {
  readonly start: number;
  readonly end: number;
  readonly length: number;
}

/** An object or a list that is open. The counters are as they were when it opened. */
class Level {
  start = 0;
  isObject = false;
  excess = 0;
  indexed = 0;
  firstRow = 0;
  /** The index of the current item, or the offset of the current key. */
  position = 0;
  /** The current key, if it has been parsed. */
  key: string | undefined = undefined;
}

/** Validates JSON as `JSON.parse` does, and finds values in it, without making objects. The bytes must be UTF-8. */
export class JsonScanner {
  readonly #index = new Map<number, Span>();
  readonly #levels = [new Level()];
  #keys: KeyTable | undefined;
  #depth = 0;
  #at = 0;
  #expected = VALUE;
  /** How many of the bytes so far add nothing to a `length`. */
  #excess = 0;
  /** How many of the bytes so far are inside indexed values. */
  #indexed = 0;
  /** The string that is being read, and `#excess` at its start. */
  #stringStart = 0;
  #stringExcess = 0;
  #isStringOpen = false;

  constructor(readonly bytes: Buffer) {}

  /** Returns the repeated keys, if asked to. Throws a `SyntaxError`, or a `RangeError` if a limit is passed. */
  *validate(maxDepth: number, findsRepeats: boolean): Work<readonly Path[]> {
    const keys = findsRepeats ? new KeyTable(this.bytes.length, (offset) => this.#keyAt(offset)) : undefined;
    this.#keys = keys;
    while (!this.#scan(this.#at + STEP_BYTES, maxDepth)) yield;
    this.#keys = undefined;
    return keys?.repeated ?? [];
  }

  /** The first value at or after an offset. The document must be valid. */
  spanAt(offset: number): Span {
    const { bytes } = this;
    const start = this.#skipSpace(offset);
    const excess = this.#excess;
    let at = start;
    let depth = 0;
    do {
      const byte = bytes[at] ?? 0;
      const opens = byte === OPEN_OBJECT || byte === OPEN_LIST;
      const known = opens || byte === QUOTE ? this.#index.get(at) : undefined;
      if (known) {
        this.#excess += known.end - at - known.length;
        at = known.end;
      } else if (byte === QUOTE) at = this.#skipString(at + 1, bytes.length);
      else if (depth === 0 && !opens) at = this.#skipScalar(at);
      else {
        if (opens) depth++;
        else if (byte === OPEN_OBJECT + TO_CLOSE || byte === OPEN_LIST + TO_CLOSE) depth--;
        else if (byte <= 0x20) this.#excess++;
        at++;
      }
    } while (depth > 0);
    return { start, end: at, length: at - start - (this.#excess - excess) };
  }

  /** The members of an object, or the items of a list. */
  *childrenOf({ start, end }: Span): Generator<[key: string | number, value: Span]> {
    let at = this.#skipSpace(start + 1);
    for (let index = 0; at < end - 1; index++) {
      const key = this.bytes[start] === OPEN_OBJECT ? this.spanAt(at) : undefined;
      const value = this.spanAt(key ? this.#skipSpace(key.end) + 1 : at);
      at = this.#skipSpace(value.end) + 1;
      yield [key ? (this.parse(key) as string) : index, value];
    }
  }

  parse({ start, end, length }: Span): unknown {
    const isAsciiString = this.bytes[start] === QUOTE && length === end - start;
    if (isAsciiString) return this.bytes.toString('latin1', start + 1, end - 1);
    return parseUntrustedJson(this.bytes.toString('utf8', start, end));
  }

  /** Goes on from where it stopped, to about `limit`. Returns whether the document has ended. */
  #scan(limit: number, maxDepth: number): boolean {
    const { bytes } = this;
    let at = this.#at;
    let expected = this.#expected;
    let level = this.#levels[this.#depth] as Level;
    // Each turn reads a key and a value, or as much of that as comes next.
    while (at < limit) {
      if (expected === KEY) {
        if (bytes[at] !== QUOTE && bytes[(at = this.#skipSpace(at))] !== QUOTE) fail(at);
        at = this.#readKey(level, at);
        if (bytes[at] !== COLON && bytes[(at = this.#skipSpace(at))] !== COLON) fail(at);
        at++;
        expected = VALUE;
      }
      if (expected === VALUE) {
        let byte = bytes[at] ?? 0;
        if (byte <= 0x20) byte = bytes[(at = this.#skipSpace(at))] ?? 0;
        expected = AFTER_VALUE;
        if (byte === QUOTE) {
          this.#stringStart = at++;
          this.#stringExcess = this.#excess;
          expected = REST_OF_STRING;
        } else if (byte !== OPEN_OBJECT && byte !== OPEN_LIST) at = this.#skipScalar(at);
        else if (this.#depth === maxDepth) throw new RangeError(`it nests deeper than ${maxDepth} levels`);
        else if (bytes[at + 1] === byte + TO_CLOSE) at += 2;
        else {
          level = this.#open(at++, byte === OPEN_OBJECT);
          if ((bytes[at] ?? 0) <= 0x20) at = this.#skipSpace(at);
          if (bytes[at] !== byte + TO_CLOSE) expected = byte === OPEN_OBJECT ? KEY : VALUE;
        }
      }
      if (expected === REST_OF_STRING) {
        at = this.#skipString(at, limit);
        if (this.#isStringOpen) break;
        if (at - this.#stringStart >= INDEXED_BYTES)
          this.#addToIndex(this.#stringStart, at, this.#stringExcess, this.#indexed);
        expected = AFTER_VALUE;
      }
      while (expected === AFTER_VALUE) {
        let byte = bytes[at] ?? 0;
        if (byte <= 0x20) byte = bytes[(at = this.#skipSpace(at))] ?? 0;
        if (this.#depth === 0) return at === bytes.length || fail(at);
        if (byte === COMMA) {
          expected = level.isObject ? KEY : VALUE;
          level.position++;
        } else if (byte === (level.isObject ? OPEN_OBJECT : OPEN_LIST) + TO_CLOSE) level = this.#close(level, at + 1);
        else fail(at);
        at++;
      }
    }
    this.#at = at;
    this.#expected = expected;
    return false;
  }

  #open(start: number, isObject: boolean): Level {
    const level = (this.#levels[++this.#depth] ??= new Level());
    level.start = start;
    level.isObject = isObject;
    level.excess = this.#excess;
    level.indexed = this.#indexed;
    if (isObject) level.firstRow = this.#keys?.top ?? 0;
    level.position = 0;
    return level;
  }

  /** Returns the level above. */
  #close({ start, isObject, excess, indexed, firstRow }: Level, end: number): Level {
    if (end - start - (this.#indexed - indexed) >= INDEXED_BYTES) this.#addToIndex(start, end, excess, indexed);
    if (isObject) this.#keys?.dropFrom(firstRow);
    return this.#levels[--this.#depth] as Level;
  }

  #addToIndex(start: number, end: number, excessBefore: number, indexedBefore: number): void {
    this.#index.set(start, { start, end, length: end - start - (this.#excess - excessBefore) });
    this.#indexed = indexedBefore + end - start;
  }

  /** Returns the offset after the key. */
  #readKey(level: Level, start: number): number {
    const { bytes } = this;
    const keys = this.#keys;
    let hash = FIRST_HASH;
    let at = start + 1;
    // Most keys are plain ASCII, and are read and hashed in one pass.
    for (let byte = bytes[at] ?? 0; IS_PLAIN[byte]; byte = bytes[++at] ?? 0) hash = nextHash(hash, byte);
    let end = at + 1;
    if (bytes[at] !== QUOTE) {
      end = this.#skipString(at, bytes.length + 1);
      if (keys) hash = hashOfKey(bytes, at, end - 1, hash);
    }
    level.position = start;
    level.key = undefined;
    if (keys && !keys.add(hash, start, level.firstRow)) this.#noteRepeated(keys);
    return end;
  }

  #noteRepeated(keys: KeyTable): void {
    const open = this.#levels.slice(1, this.#depth + 1);
    keys.noteRepeated(open.map((each) => (each.isObject ? (each.key ??= this.#keyAt(each.position)) : each.position)));
  }

  #keyAt(offset: number): string {
    const excess = this.#excess;
    const key = this.parse(this.spanAt(offset)) as string;
    this.#excess = excess;
    return key;
  }

  #skipSpace(from: number): number {
    const { bytes } = this;
    let at = from;
    for (let byte = bytes[at]; byte === 0x20 || byte === 0x0a || byte === 0x0d || byte === 0x09; ) byte = bytes[++at];
    this.#excess += at - from;
    return at;
  }

  /** Returns the offset after the closing quote. If it reaches `limit` first, it sets `#isStringOpen`. */
  #skipString(from: number, limit: number): number {
    const { bytes } = this;
    let at = from;
    this.#isStringOpen = false;
    while (at < limit) {
      const byte = bytes[at++] ?? 0;
      if (byte === QUOTE) return at;
      if (byte >= 0x80) {
        // A character of four bytes is two in UTF-16.
        this.#excess += byte < 0xc0 ? 1 : byte >= 0xf0 ? -1 : 0;
      } else if (byte === BACKSLASH) {
        const size = ESCAPES[bytes[at] ?? 0] ? 1 : bytes[at] === 0x75 && hexAt(bytes, at + 1) >= 0 ? 5 : fail(at);
        this.#excess += size;
        at += size;
      } else if (byte < 0x20) fail(at - 1);
    }
    this.#isStringOpen = true;
    return at;
  }

  /** Passes over a number, `true`, `false` or `null`. */
  #skipScalar(from: number): number {
    const { bytes } = this;
    const first = bytes[from] ?? 0;
    if (first > 0x39) {
      const word = LITERALS[first === 0x74 ? 0 : first === 0x66 ? 1 : 2] as Buffer;
      for (let index = 0; index < word.length; index++) if (bytes[from + index] !== word[index]) fail(from + index);
      return from + word.length;
    }
    let at = first === 0x2d ? from + 1 : from;
    at = bytes[at] === 0x30 ? at + 1 : skipDigits(bytes, at);
    if (bytes[at] === 0x2e) at = skipDigits(bytes, at + 1);
    if (bytes[at] !== 0x65 && bytes[at] !== 0x45) return at;
    return skipDigits(bytes, bytes[at + 1] === 0x2b || bytes[at + 1] === 0x2d ? at + 2 : at + 1);
  }
}

/** The message does not quote the document, which must stay out of the logs. */
function fail(at: number): never {
  throw new SyntaxError(`not valid JSON at position ${at}`);
}

function skipDigits(bytes: Buffer, from: number): number {
  let at = from;
  for (let byte = bytes[at] ?? 0; byte >= 0x30 && byte <= 0x39; ) byte = bytes[++at] ?? 0;
  return at > from ? at : fail(at);
}

/** Negative unless there are four hex digits. */
function hexAt(bytes: Buffer, at: number): number {
  let value = 0;
  for (let index = at; index < at + 4; index++) value = (value << 4) | (HEX[bytes[index] ?? 0] ?? -1);
  return value;
}

/** Hashes UTF-16 code units, so that a key has the same hash however it is escaped. */
function hashOfKey(bytes: Buffer, start: number, end: number, first: number): number {
  let hash = first;
  for (let at = start; at < end; ) {
    let unit = bytes[at++] ?? 0;
    if (unit === BACKSLASH) {
      unit = ESCAPES[bytes[at++] ?? 0] || hexAt(bytes, (at += 4) - 4);
    } else if (unit >= 0x80) {
      const following = unit >= 0xf0 ? 3 : unit >= 0xe0 ? 2 : 1;
      unit &= 0x3f >> following;
      for (const last = at + following; at < last; ) unit = (unit << 6) | ((bytes[at++] ?? 0) & 0x3f);
      if (unit > 0xffff) {
        hash = nextHash(hash, 0xd7c0 + (unit >> 10));
        unit = 0xdc00 | (unit & 0x3ff);
      }
    }
    hash = nextHash(hash, unit);
  }
  return hash;
}
