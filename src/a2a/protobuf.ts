import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { isObject, type JsonObject } from '../core/json.ts';

/** A `bytes` field is not decoded. Its value is `true` when it is present. */
export type Scalar = 'string' | 'bytes' | 'bool' | 'int' | 'double';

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
export const LIST_VALUE: ProtoMessage = {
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
  6: { name: 'list', type: LIST_VALUE },
  json: {
    to(kinds) {
      const kind = Object.keys(kinds).find((name) => !name.startsWith('#')) ?? 'null';
      return kind === 'null' ? null : kinds[kind];
    },
    from: (value) => (value == null ? { null: 0 } : { [Array.isArray(value) ? 'list' : typeof value]: value }),
  },
};

const WIRE_TYPES: Readonly<Partial<Record<Scalar, WireType>>> = {
  bool: WireType.Varint,
  int: WireType.Varint,
  double: WireType.Bit64,
};

export const typeOf = ({ type }: ProtoField): Scalar | ProtoMessage => (typeof type === 'function' ? type() : type);
export const wireTypeOf = (field: ProtoField): WireType =>
  (!field.map && typeof field.type === 'string' ? WIRE_TYPES[field.type] : undefined) ?? WireType.LengthDelimited;
export const entryOf = ({ type }: ProtoField): ProtoMessage => ({
  1: { name: 'key', type: 'string' },
  2: { name: 'value', type },
});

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

export function numbered(type: ProtoMessage): [number, ProtoField][] {
  return Object.entries(type).flatMap(([key, field]) => (key === 'json' ? [] : [[Number(key), field as ProtoField]]));
}

export function writeField(writer: BinaryWriter, number: number, field: ProtoField, value: unknown): void {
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
