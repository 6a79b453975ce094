// The official SDKs ship no .proto file and no descriptor, only the codecs that ts-proto made from a2a.proto.
// This file reads the message definitions back from the source of those codecs.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';

export interface FieldDefinition {
  readonly number: number;
  readonly name: string;
  /** A scalar type such as `int32`, or the name of a message. For a map, the message of its entries. */
  readonly type: string;
  readonly cardinality: 'one' | 'many' | 'map';
}

export interface ProtoDefinition {
  readonly messages: ReadonlyMap<string, readonly FieldDefinition[]>;
  /** The request and reply message of each gRPC path. */
  readonly methods: ReadonlyMap<string, readonly string[]>;
}

const CODEC = /^var (\w+) = \{\n {2}encode\(.*?^\};/gms;
const DECODE_CASE = /case (\d+): \{(.*?)continue;/gs;
const METHOD = /path: "(\S+)",.*?requestDeserialize: \S+ => (\w+).*?responseDeserialize: \S+ => (\w+)/gs;

/** The statement that stores a decoded field, for each kind of field. The first that matches applies. */
const ASSIGNMENTS = [
  [/\$case: "(\w+)"/, 'one'],
  [/message\.(\w+)\[/, 'map'],
  [/message\.(\w+)\.push\(/, 'many'],
  [/message\.(\w+) = /, 'one'],
] as const;

/** The bundler adds a digit to a name that it has already used. */
const withoutSuffix = (name: string): string => name.replace(/\d$/, '');

export function readSdkCodecs(sdk: string): ProtoDefinition {
  const source = readFileSync(createRequire(import.meta.url).resolve(`${sdk}/server/grpc`), 'utf8');
  const messages = new Map<string, FieldDefinition[]>();
  for (const [codec, name = ''] of source.matchAll(CODEC)) {
    const fields = [...codec.matchAll(DECODE_CASE)].map(([, number, code = '']) => readField(Number(number), code));
    messages.set(withoutSuffix(name), fields);
  }
  const methods = new Map(
    [...source.matchAll(METHOD)].map(([, path = '', ...types]) => [path, types.map(withoutSuffix)]),
  );
  return { messages, methods };
}

function readField(number: number, code: string): FieldDefinition {
  const message = /(\w+)\.decode\(/.exec(code)?.[1];
  const type = message ? withoutSuffix(message) : /reader\.(\w+)\(/.exec(code)?.[1];
  for (const [pattern, cardinality] of ASSIGNMENTS) {
    const name = pattern.exec(code)?.[1];
    if (name && type) return { number, name, type, cardinality };
  }
  throw new Error(`cannot find a field's name and type in this code from the SDK: ${code}`);
}
