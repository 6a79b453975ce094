import { isUtf8 } from 'node:buffer';
import { BinaryReader, WireType } from '@bufbuild/protobuf/wire';
import type { Path } from '../core/json.ts';
import type { Work } from '../core/work.ts';
import { STEP_BYTES } from './document.ts';
import { FIRST_HASH, KeyTable, nextHash } from './key-table.ts';
import { entryOf, numbered, type ProtoMessage, typeOf, VALUE, wireTypeOf } from './protobuf.ts';

/** A message type, arranged for reading. */
export interface Layout {
  readonly type: ProtoMessage;
  readonly isWellKnown: boolean;
  readonly fields: (FieldLayout | undefined)[];
}

export interface FieldLayout {
  readonly name: string;
  readonly wireType: WireType;
  readonly scalar: string | undefined;
  /** For a map, this is the layout of its entries. */
  readonly message: Layout | undefined;
  readonly isMap: boolean;
  readonly isList: boolean;
  /** Its place in a set of the message's fields. */
  readonly bit: number;
}

const { Varint: VARINT, Bit64: BIT_64, LengthDelimited: LENGTH_DELIMITED } = WireType;

/** A Value or a map entry is read with no pause. No encoder adds fields to either. */
const MAX_UNKNOWN_FIELDS = 16;

const layouts = new WeakMap<ProtoMessage, Layout>();

export function layoutOf(type: ProtoMessage): Layout {
  let layout = layouts.get(type);
  if (layout) return layout;
  layout = { type, isWellKnown: type.json !== undefined, fields: [] };
  layouts.set(type, layout);
  for (const [index, [number, field]] of numbered(type).entries()) {
    const inner = field.map ? entryOf(field) : typeOf(field);
    layout.fields[number] = {
      name: field.name,
      wireType: wireTypeOf(field),
      scalar: typeof inner === 'string' ? inner : undefined,
      message: typeof inner === 'string' ? undefined : layoutOf(inner),
      isMap: field.map === true,
      isList: field.repeated === true,
      bit: 1 << index,
    };
  }
  return layout;
}

/** Steps through fields without making objects. The library reads whatever takes more than the usual one byte. */
export class FieldCursor {
  number = 0;
  wireType = WireType.Varint;
  /** The field's content, after its tag and length. */
  start = 0;
  end = 0;
  readonly #reader: BinaryReader;

  constructor(readonly bytes: Buffer) {
    this.#reader = new BinaryReader(bytes);
  }

  /** Moves to the field whose tag is at this offset. */
  read(at: number): void {
    const tag = this.bytes[at] ?? 0;
    const next = this.bytes[at + 1] ?? 0x80;
    this.number = tag >> 3;
    this.wireType = tag & 7;
    this.start = at + 1;
    const isShortTag = tag >= 8 && tag < 0x80;
    if (isShortTag && this.wireType === LENGTH_DELIMITED && next < 0x80) this.end = ++this.start + next;
    else if (isShortTag && this.wireType === VARINT && next < 0x80) this.end = at + 2;
    else if (isShortTag && this.wireType === BIT_64) this.end = at + 9;
    else this.#readAny(at);
  }

  /** The library's reader, at the field's content. */
  content(): BinaryReader {
    this.#reader.pos = this.start;
    return this.#reader;
  }

  #readAny(at: number): void {
    const reader = this.#reader;
    reader.pos = at;
    [this.number, this.wireType] = reader.tag();
    if (this.wireType === WireType.StartGroup) throw new Error(`field ${this.number} is a group`);
    const length = this.wireType === WireType.LengthDelimited ? reader.uint32() : undefined;
    this.start = reader.pos;
    this.end = this.start + (length ?? reader.skip(this.wireType, this.number).length);
  }
}

/** A message that is open. */
class Level {
  start = 0;
  end = 0;
  /** The field of the level above that holds it. */
  field: FieldLayout | undefined = undefined;
  /** The length of its path in the JSON form. */
  depth = 0;
  /** The bits of the fields that it has had. */
  seen = 0;
  unknownFields = 0;
  /** How many items each of its lists has had, by field number. It is valid for the fields in `seen`. */
  readonly counts: number[] = [];
  /** Its place in the list that holds it. */
  index = 0;
  firstRow = 0;
  /** For a map entry: the offset of its key's field, or -1, and the hash of the key. */
  keyOffset = -1;
  keyHash = 0;

  constructor(public layout: Layout) {}
}

/** Validates a protobuf message, and refuses one that decoders would read in different ways. */
export class ProtoScanner {
  readonly #cursor: FieldCursor;
  readonly #levels: Level[];
  readonly #keys: KeyTable | undefined;
  #open = 0;
  #at = 0;

  constructor(
    private readonly bytes: Buffer,
    type: ProtoMessage,
    private readonly maxDepth: number,
    findsRepeats: boolean,
  ) {
    this.#cursor = new FieldCursor(bytes);
    this.#keys = findsRepeats ? new KeyTable(bytes.length, (offset) => this.#keyAt(offset)) : undefined;
    const root = new Level(layoutOf(type));
    root.end = bytes.length;
    root.firstRow = this.#keys?.top ?? 0;
    this.#levels = [root];
  }

  /** Returns the repeated keys of maps. Throws an `Error` that names the fault, or a `RangeError` for a limit. */
  *validate(): Work<readonly Path[]> {
    while (!this.#scan(this.#at + STEP_BYTES)) yield;
    return this.#keys?.repeated ?? [];
  }

  /** Goes on from where it stopped, to about `limit`. Returns whether the message has ended. */
  #scan(limit: number): boolean {
    const cursor = this.#cursor;
    let level = this.#levels[this.#open] as Level;
    let at = this.#at;
    while (at < limit) {
      if (at === level.end) {
        if (this.#open === 0) return true;
        level = this.#close(level);
        continue;
      }
      const offset = at;
      cursor.read(at);
      at = cursor.end;
      const field = level.layout.fields[cursor.number];
      if (field && field.wireType !== cursor.wireType) throw new Error(`${field.name} has the wrong wire type`);
      if (at > level.end) throw new Error('a field runs past the end of its message');
      if (!field) {
        if (++level.unknownFields > MAX_UNKNOWN_FIELDS && (level.layout.type === VALUE || level.field?.isMap)) {
          throw new Error(`a Value or a map entry has more than ${MAX_UNKNOWN_FIELDS} unknown fields`);
        }
        continue;
      }

      const isFirst = (level.seen & field.bit) === 0;
      // Decoders differ on a second copy: some merge it into the first, and some replace the first.
      if (!isFirst && !field.isList && !field.isMap) throw new Error(`${field.name} is given twice`);
      if (level.seen !== 0 && level.layout.type === VALUE) throw new Error('a Value holds more than one kind');
      level.seen |= field.bit;
      if (field.message) {
        level = this.#enter(level, field, field.message, isFirst);
        at = cursor.start;
      } else if (field.scalar === 'string') {
        if (!isUtf8Range(this.bytes, cursor.start, at)) throw new Error(`${field.name} is not valid UTF-8`);
        if (this.#keys && level.field?.isMap && cursor.number === 1) this.#hashKey(level, offset);
      }
    }
    this.#at = at;
    return false;
  }

  #enter(above: Level, field: FieldLayout, layout: Layout, isFirst: boolean): Level {
    const { number, start, end } = this.#cursor;
    const level = (this.#levels[++this.#open] ??= new Level(layout));
    // The wrappers inside a Struct have no counterpart in JSON, so they add no step to a path.
    level.depth = above.depth + (above.layout.isWellKnown ? 0 : 1) + (field.isList ? 1 : 0);
    if (level.depth > this.maxDepth) throw new RangeError(`it nests deeper than ${this.maxDepth} levels`);
    level.layout = layout;
    level.field = field;
    level.start = start;
    level.end = end;
    level.seen = 0;
    level.unknownFields = 0;
    level.firstRow = this.#keys?.top ?? 0;
    if (field.isList) level.index = above.counts[number] = isFirst ? 0 : (above.counts[number] ?? 0) + 1;
    if (field.isMap) {
      level.keyOffset = -1;
      level.keyHash = nextHash(FIRST_HASH, number);
    }
    return level;
  }

  /** Returns the level above. */
  #close(level: Level): Level {
    const above = this.#levels[this.#open - 1] as Level;
    const keys = this.#keys;
    if (keys && keys.top !== level.firstRow) keys.dropFrom(level.firstRow);
    if (keys && level.field?.isMap && !keys.add(level.keyHash, level.keyOffset, above.firstRow)) {
      keys.noteRepeated([...this.#path(), this.#keyAt(level.keyOffset)]);
    }
    this.#open--;
    return above;
  }

  #hashKey(entry: Level, offset: number): void {
    const { bytes, start, end } = this.#cursor;
    let hash = entry.keyHash;
    for (let at = start; at < end; at++) hash = nextHash(hash, bytes[at] ?? 0);
    entry.keyHash = hash;
    entry.keyOffset = offset;
  }

  #keyAt(offset: number): string {
    if (offset === -1) return '';
    this.#cursor.read(offset);
    return this.bytes.toString('utf8', this.#cursor.start, this.#cursor.end);
  }

  #path(): Path {
    return this.#levels.slice(1, this.#open + 1).flatMap(({ field, index }, above) => {
      const name = this.#levels[above]?.layout.isWellKnown ? [] : [field?.name ?? ''];
      return field?.isList ? [...name, index] : name;
    });
  }
}

/** A native call costs more than a loop over a short string of ASCII. */
function isUtf8Range(bytes: Buffer, start: number, end: number): boolean {
  let at = start;
  if (end - start < 128) while (at < end && (bytes[at] ?? 0) < 0x80) at++;
  return at === end || isUtf8(new Uint8Array(bytes.buffer, bytes.byteOffset + at, end - at));
}
