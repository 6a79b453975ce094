import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { isObject, type JsonObject, type Path } from '../core/json.ts';
import { type Document, type Edit, groupByFirstStep, type RawValue } from './document.ts';

/** A `bytes` field is not decoded. Its value is `true` when it is present. */
type Scalar = 'string' | 'bytes' | 'bool' | 'int' | 'double';

export interface ProtoField {
  /** The ProtoJSON name. */
  readonly name: string;
  /** A function, for a message that contains itself. */
  readonly type: Scalar | ProtoMessage | (() => ProtoMessage);
  readonly repeated?: boolean;
  /** A map from strings to `type`. */
  readonly map?: boolean;
}

/** A message type: its fields by number. */
export interface ProtoMessage {
  readonly [number: number]: ProtoField;
  /** For the well-known types, whose JSON form is not that of their fields. */
  readonly json?: { readonly to: (fields: JsonObject) => unknown; readonly from: (value: unknown) => JsonObject };
}

/** google.protobuf.Struct */
export const STRUCT: ProtoMessage = {
  1: { name: 'fields', type: () => VALUE, map: true },
  json: { to: ({ fields }) => fields ?? {}, from: (fields) => ({ fields }) },
};

/** google.protobuf.ListValue */
const LIST: ProtoMessage = {
  1: { name: 'values', type: () => VALUE, repeated: true },
  json: { to: ({ values }) => values ?? [], from: (values) => ({ values }) },
};

/** google.protobuf.Value */
export const VALUE: ProtoMessage = {
  1: { name: 'null', type: 'int' },
  2: { name: 'number', type: 'double' },
  3: { name: 'string', type: 'string' },
  4: { name: 'boolean', type: 'bool' },
  5: { name: 'object', type: STRUCT },
  6: { name: 'list', type: LIST },
  json: {
    to(kinds) {
      const [kind = 'null', another] = Object.keys(kinds).filter((name) => !name.startsWith('#'));
      if (another) throw new Error('a Value holds more than one kind');
      return kind === 'null' ? null : kinds[kind];
    },
    from: (value) => (value == null ? { null: 0 } : { [Array.isArray(value) ? 'list' : typeof value]: value }),
  },
};

const KEY: ProtoField = { name: 'key', type: 'string' };

const WIRE_TYPES: Readonly<Partial<Record<Scalar, WireType>>> = {
  bool: WireType.Varint,
  int: WireType.Varint,
  double: WireType.Bit64,
};

const typeOf = ({ type }: ProtoField): Scalar | ProtoMessage => (typeof type === 'function' ? type() : type);
const wireTypeOf = (field: ProtoField): WireType =>
  (!field.map && typeof field.type === 'string' ? WIRE_TYPES[field.type] : undefined) ?? WireType.LengthDelimited;
const entryOf = ({ type }: ProtoField): ProtoMessage => ({ 1: KEY, 2: { name: 'value', type } });

/** Unlike the library's decoder, this keeps a leading byte order mark, as agents do. */
const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/** A protobuf message read as its ProtoJSON form. A field that the type lacks appears as `#<number>`. */
export class ProtoDocument implements Document {
  readonly value: unknown;
  readonly repeated: Path[] = [];
  readonly #path: (string | number)[] = [];

  /** Throws an `Error` that names the fault, or a `RangeError` if JSON would nest deeper than `maxDepth`. */
  constructor(
    private readonly bytes: Uint8Array,
    private readonly type: ProtoMessage,
    private readonly maxDepth = 200,
  ) {
    this.value = this.#message(new BinaryReader(bytes), bytes.length, type);
  }

  edit(edits: readonly Edit[]): Buffer {
    const whole = edits.find(({ path }) => path.length === 0)?.value;
    return Buffer.from(whole instanceof Uint8Array ? whole : edited(this.bytes, this.type, edits));
  }

  slice([name]: Path): RawValue[] {
    return [...fieldsIn(this.bytes)].flatMap(({ number, content }) =>
      this.type[number]?.name === name ? content : [],
    );
  }

  #message(reader: BinaryReader, end: number, type: ProtoMessage): unknown {
    if (this.#path.length > this.maxDepth) throw new RangeError(`it nests deeper than ${this.maxDepth} levels`);
    const fields: Record<string, unknown> = {};
    while (reader.pos < end) {
      const [number, wireType] = reader.tag();
      const field = type[number];
      if (wireType === WireType.StartGroup) throw new Error(`field ${number} is a group`);
      if (field === undefined) {
        reader.skip(wireType, number);
        fields[`#${number}`] = true;
      } else if (wireType !== wireTypeOf(field)) {
        throw new Error(`${field.name} has the wrong wire type`);
      } else {
        this.#field(reader, field, fields, type.json !== undefined);
      }
    }
    if (reader.pos !== end) throw new Error('a field runs past the end of its message');
    return type.json ? type.json.to(fields) : fields;
  }

  #field(reader: BinaryReader, field: ProtoField, fields: Record<string, unknown>, wellKnown: boolean): void {
    const { name } = field;
    // The wrappers inside a Struct have no counterpart in JSON, so they add no step to a path.
    const above = this.#path.length;
    if (!wellKnown) this.#path.push(name);
    if (field.map) {
      const entry = this.#value(reader, entryOf(field)) as { key?: string; value?: unknown };
      const map = (fields[name] ??= Object.create(null)) as Record<string, unknown>;
      const key = entry.key ?? '';
      if (key in map) this.repeated.push([...this.#path, key]);
      map[key] = entry.value ?? null;
    } else if (field.repeated) {
      const items = (fields[name] ??= []) as unknown[];
      this.#path.push(items.length);
      items.push(this.#value(reader, typeOf(field)));
    } else {
      // Decoders differ on a second copy: some merge it into the first, and some replace the first.
      if (name in fields) throw new Error(`${name} is given twice`);
      fields[name] = this.#value(reader, typeOf(field));
    }
    this.#path.length = above;
  }

  #value(reader: BinaryReader, type: Scalar | ProtoMessage): unknown {
    switch (type) {
      case 'string':
        return utf8.decode(reader.bytes());
      case 'bytes':
        return Boolean(reader.bytes());
      case 'bool':
        return reader.bool();
      case 'int':
        return reader.int32();
      case 'double':
        return reader.double();
      default: {
        const length = reader.uint32();
        return this.#message(reader, reader.pos + length, type);
      }
    }
  }
}

/** Writes the fields of `value` that the type has, and leaves out any other. */
export function encodeMessage(value: unknown, type: ProtoMessage): Uint8Array {
  const writer = new BinaryWriter();
  const fields = type.json ? type.json.from(value) : value;
  for (const [number, field] of numbered(type)) {
    const given = isObject(fields) ? fields[field.name] : undefined;
    if (given !== undefined && (given !== null || typeOf(field) === VALUE)) writeField(writer, number, field, given);
  }
  return writer.finish();
}

function numbered(type: ProtoMessage): [number, ProtoField][] {
  return Object.entries(type).flatMap(([key, field]) => (key === 'json' ? [] : [[Number(key), field as ProtoField]]));
}

function writeField(writer: BinaryWriter, number: number, field: ProtoField, value: unknown): void {
  const type = field.map ? entryOf(field) : typeOf(field);
  const items = field.map
    ? Object.entries(isObject(value) ? value : {}).map(([key, item]) => ({ key, value: item }))
    : field.repeated && Array.isArray(value)
      ? value
      : [value];
  for (const item of items) {
    writer.tag(number, wireTypeOf(field));
    if (item instanceof Uint8Array) writer.bytes(item);
    else if (typeof type !== 'string') writer.bytes(encodeMessage(item, type));
    else if (type === 'bool') writer.bool(item === true);
    else if (type === 'int') writer.int32(Number(item));
    else if (type === 'double') writer.double(Number(item));
    else writer.string(String(item));
  }
}

function* fieldsIn(bytes: Uint8Array): Generator<{ number: number; whole: Uint8Array; content: Uint8Array }> {
  const reader = new BinaryReader(bytes);
  while (reader.pos < bytes.length) {
    const start = reader.pos;
    const [number, wireType] = reader.tag();
    const content = wireType === WireType.LengthDelimited ? reader.bytes() : reader.skip(wireType, number);
    yield { number, whole: bytes.subarray(start, reader.pos), content };
  }
}

/** Sets members at the top level, and leaves the bytes of the others alone. */
function editedStruct(bytes: Uint8Array, edits: readonly Edit[]): Uint8Array {
  const members = Object.fromEntries(edits.map(({ path, value }) => [path[0], value]));
  const keyOf = (entry: Uint8Array): string =>
    (new ProtoDocument(entry, { 1: KEY }).value as { key?: string }).key ?? '';
  const kept = [...fieldsIn(bytes)].filter(
    ({ number, content }) => number !== 1 || !Object.hasOwn(members, keyOf(content)),
  );
  return Buffer.concat([...kept.map(({ whole }) => whole), encodeMessage(members, STRUCT)]);
}

function edited(bytes: Uint8Array, type: ProtoMessage, edits: readonly Edit[]): Uint8Array {
  if (type === STRUCT) return editedStruct(bytes, edits);
  const groups = groupByFirstStep(edits);
  const writer = new BinaryWriter();
  const present = [...fieldsIn(bytes)];
  for (const { number, whole } of present) if (!groups.has(type[number]?.name ?? '')) writer.raw(whole);

  for (const [number, field] of numbered(type)) {
    const group = groups.get(field.name);
    if (group === undefined) continue;
    const old = present.filter((found) => found.number === number).map(({ content }) => content);
    const inner = (content: Uint8Array, below: readonly Edit[] | undefined): unknown =>
      below?.find(({ path }) => path.length === 0)?.value ??
      (below ? edited(content, typeOf(field) as ProtoMessage, below) : content);
    const byIndex = field.repeated && group.every(({ path }) => path.length > 0) ? groupByFirstStep(group) : undefined;
    const value = byIndex
      ? old.map((content, index) => inner(content, byIndex.get(index)))
      : inner(old[0] ?? new Uint8Array(), group);
    writeField(writer, number, field, value);
  }
  return writer.finish();
}
