import { isAscii } from 'node:buffer';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import type { Path } from '../core/json.ts';
import type { Work } from '../core/work.ts';
import {
  type Document,
  type Edit,
  EditedBytes,
  type EditTree,
  type RawValue,
  SMALL_BYTES,
  toTree,
} from './document.ts';
import { FieldCursor, type FieldLayout, type Layout, layoutOf, ProtoScanner } from './proto-scanner.ts';
import {
  encodeMessage,
  LIST_VALUE,
  numbered,
  type ProtoMessage,
  STRUCT,
  typeOf,
  VALUE,
  writeField,
} from './protobuf.ts';
import { type EncodedValue, type Entry, Unparsed } from './unparsed.ts';

const MAX_REPLY_DEPTH = 200;
/** How many fields are passed over between two chances to pause. */
const STEP_FIELDS = 64;

/** A protobuf message read as its ProtoJSON form. A field that the type lacks appears as `#<number>`. */
export class ProtoDocument implements Document {
  readonly value: unknown;
  readonly cursor: FieldCursor;
  expandedEntries = 0;

  private constructor(
    private readonly bytes: Buffer,
    private readonly type: ProtoMessage,
    readonly repeated: readonly Path[],
  ) {
    this.cursor = new FieldCursor(bytes);
    this.value = readMessage(
      this.cursor,
      layoutOf(type),
      0,
      bytes.length,
      bytes.length > SMALL_BYTES ? this : undefined,
    );
  }

  /** Reads an agent's reply. Throws an `Error` that names the fault. */
  static *parse(bytes: Buffer, type: ProtoMessage): Work<ProtoDocument> {
    return new ProtoDocument(bytes, type, yield* new ProtoScanner(bytes, type, MAX_REPLY_DEPTH, false).validate());
  }

  /** Reads a caller's request, and also finds repeated keys. Throws a `RangeError` if JSON would nest past `maxDepth`. */
  static *check(bytes: Buffer, type: ProtoMessage, maxDepth: number): Work<ProtoDocument> {
    return new ProtoDocument(bytes, type, yield* new ProtoScanner(bytes, type, maxDepth, true).validate());
  }

  *edit(edits: readonly Edit[]): Work<Buffer> {
    const tree = yield* toTree(edits);
    if (tree.value instanceof Uint8Array) return Buffer.from(tree.value);
    const output = new EditedBytes(this.bytes);
    yield* this.#write(this.type, 0, this.bytes.length, tree, output);
    return output.finish();
  }

  *slice([name]: Path): Work<RawValue[]> {
    const { bytes, cursor } = this;
    const items: RawValue[] = [];
    for (let at = 0, count = 1; at < bytes.length; count++) {
      cursor.read(at);
      at = cursor.end;
      if (this.type[cursor.number]?.name === name) items.push(bytes.subarray(cursor.start, at));
      if (count % STEP_FIELDS === 0) yield;
    }
    return items;
  }

  /** A field that gets a new value moves to the end. In a Struct, only members at the top level can be set. */
  *#write(type: ProtoMessage, start: number, end: number, { below }: EditTree, output: EditedBytes): Work<void> {
    const counts = new Map<number, number>();
    let kept = start;
    for (let at = start, count = 1; at < end; count++) {
      if (count % STEP_FIELDS === 0) yield;
      const tag = at;
      this.cursor.read(at);
      const { number, start: content } = this.cursor;
      at = this.cursor.end;
      const field = type[number];
      let edits = field && below?.get(type === STRUCT ? this.#keyOfEntry(content, at) : field.name);
      if (!field || !edits) continue;
      const isReplaced = edits.value !== undefined;
      const index = counts.get(number) ?? 0;
      counts.set(number, index + 1);
      if (field.repeated && !isReplaced) edits = edits.below?.get(index);
      if (!edits) continue;
      output.keep(kept, tag);
      kept = at;
      if (!isReplaced) yield* this.#writeNested(number, typeOf(field) as ProtoMessage, content, at, edits, output);
    }
    output.keep(kept, end);

    if (type === STRUCT) {
      const members = [...(below ?? [])].map(([key, { value }]) => [key, value]);
      return output.append(encodeMessage(Object.fromEntries(members), STRUCT));
    }
    for (const [number, field] of numbered(type)) {
      const edits = below?.get(field.name);
      if (edits?.value !== undefined) {
        const writer = new BinaryWriter();
        writeField(writer, number, field, edits.value);
        output.append(writer.finish());
      } else if (edits && !field.repeated && !counts.has(number)) {
        yield* this.#writeNested(number, typeOf(field) as ProtoMessage, 0, 0, edits, output);
      }
    }
  }

  *#writeNested(
    number: number,
    type: ProtoMessage,
    start: number,
    end: number,
    edits: EditTree,
    output: EditedBytes,
  ): Work<void> {
    const at = output.length;
    yield* this.#write(type, start, end, edits, output);
    const prefix = new BinaryWriter().tag(number, WireType.LengthDelimited).uint32(output.length - at);
    output.insert(at, prefix.finish());
  }

  #keyOfEntry(start: number, end: number): string {
    return (readMessage(this.cursor, ENTRY_KEY, start, end, undefined) as { key?: string }).key ?? '';
  }
}

const ENTRY_KEY = layoutOf({ 1: { name: 'key', type: 'string' } });

/** Parses the whole of a message that is known to be valid. */
export function parseMessage(bytes: Buffer, type: ProtoMessage): unknown {
  return readMessage(new FieldCursor(bytes), layoutOf(type), 0, bytes.length, undefined);
}

/** `large` is the document if its values are to stay unparsed. */
function readMessage(
  cursor: FieldCursor,
  layout: Layout,
  start: number,
  end: number,
  large: ProtoDocument | undefined,
): unknown {
  if (!large || layout.type === VALUE) {
    const fields = readFields(cursor, layout, start, end, large);
    return layout.type.json ? layout.type.json.to(fields) : fields;
  }
  // A Struct is its one map, and a ListValue is its one list.
  return new UnparsedProto(large, layout, start, end, layout.isWellKnown ? layout.fields[1] : undefined);
}

function readFields(
  cursor: FieldCursor,
  layout: Layout,
  start: number,
  end: number,
  large: ProtoDocument | undefined,
): Record<string, unknown> {
  const fields: Record<string, unknown> = {};
  for (let at = start; at < end; ) {
    cursor.read(at);
    at = cursor.end;
    const field = layout.fields[cursor.number];
    if (!field) {
      if (!large) fields[`#${cursor.number}`] = true;
    } else if (field.isMap) {
      const [key, value] = readEntry(cursor, field, large);
      ((fields[field.name] ??= Object.create(null)) as Record<string, unknown>)[key] = value;
    } else if (field.isList) ((fields[field.name] ??= []) as unknown[]).push(readValue(cursor, field, large));
    else fields[field.name] = readValue(cursor, field, large);
  }
  return fields;
}

function readEntry(cursor: FieldCursor, { message }: FieldLayout, large: ProtoDocument | undefined): Entry {
  const { key = '', value = null } = readFields(cursor, message as Layout, cursor.start, cursor.end, large);
  return [key instanceof Unparsed ? (key.parse() as string) : (key as string), value];
}

function readValue(cursor: FieldCursor, { message, scalar }: FieldLayout, large: ProtoDocument | undefined): unknown {
  const { bytes, start, end } = cursor;
  if (message) return readMessage(cursor, message, start, end, large);
  if (scalar === 'bool') return cursor.content().bool();
  if (scalar === 'int') return cursor.content().int32();
  if (scalar === 'double') return bytes.readDoubleLE(start);
  if (scalar === 'bytes') return true;
  if (large && end - start > SMALL_BYTES) return new UnparsedString(large, bytes.subarray(start, end));
  // This keeps a leading byte order mark, as agents do.
  return bytes.toString('utf8', start, end);
}

/** A message, or with `only`, one list or map of that message. */
class UnparsedProto extends Unparsed {
  constructor(
    readonly document: ProtoDocument,
    private readonly layout: Layout,
    private readonly start: number,
    private readonly end: number,
    private readonly only: FieldLayout | undefined,
  ) {
    super();
  }

  get kind(): Unparsed['kind'] {
    return this.only?.isList ? 'list' : 'object';
  }

  get length(): number {
    return this.end - this.start;
  }

  get encoded(): EncodedValue {
    const bytes = this.document.cursor.bytes.subarray(this.start, this.end);
    return { encoding: this.layout.type === LIST_VALUE ? 'list' : 'struct', bytes };
  }

  *entries(): Iterable<Entry | undefined> {
    const { document, layout, only, start, end } = this;
    const { cursor } = document;
    let index = 0;
    let seen = 0;
    let passed = 0;
    for (let at = start; at < end; ) {
      cursor.read(at);
      at = cursor.end;
      const field = layout.fields[cursor.number];
      if (only ? field !== only : field && seen & field.bit) {
        if (++passed % STEP_FIELDS === 0) yield undefined;
      } else if (only)
        yield only.isMap ? readEntry(cursor, only, document) : [index++, readValue(cursor, only, document)];
      else if (!field) yield [`#${cursor.number}`, true];
      else {
        seen |= field.bit;
        const isMany = field.isList || field.isMap;
        yield [
          field.name,
          isMany ? new UnparsedProto(document, layout, start, end, field) : readValue(cursor, field, document),
        ];
      }
    }
  }

  parse(): unknown {
    const { document, layout, only, start, end } = this;
    const fields = readFields(document.cursor, layout, start, end, undefined);
    return only ? (fields[only.name] ?? (only.isList ? [] : {})) : fields;
  }
}

class UnparsedString extends Unparsed {
  readonly kind = 'string';
  #length: number | undefined;

  constructor(
    readonly document: ProtoDocument,
    private readonly bytes: Buffer,
  ) {
    super();
  }

  get length(): number {
    return (this.#length ??= isAscii(this.bytes) ? this.bytes.length : utf16Length(this.bytes));
  }

  get encoded(): EncodedValue {
    return { encoding: 'utf8', bytes: this.bytes };
  }

  entries(): Iterable<Entry> {
    return [];
  }

  parse(): string {
    return this.bytes.toString();
  }
}

/** How many UTF-16 code units each byte of UTF-8 begins. */
const UNITS = Uint8Array.from({ length: 256 }, (_, byte) => (byte >= 0xf0 ? 2 : byte >> 6 === 2 ? 0 : 1));

function utf16Length(bytes: Buffer): number {
  let length = 0;
  for (let at = 0; at < bytes.length; at++) length += UNITS[bytes[at] ?? 0] ?? 0;
  return length;
}
