import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { LABEL_KEYS } from '../../src/a2a/call.ts';
import type { Endpoint } from '../../src/a2a/card.ts';
import { LabelKeys } from '../../src/a2a/read-message.ts';
import { readCall } from '../../src/a2a/read-request.ts';
import type { BindingRequest, ServerCodec } from '../../src/bindings/binding.ts';
import { grpcServerCodec } from '../../src/bindings/grpc.ts';
import { JsonRpcServerCodec } from '../../src/bindings/jsonrpc.ts';
import { RestServerCodec } from '../../src/bindings/rest.ts';
import { Refusal } from '../../src/core/refusal.ts';
import { unpaced } from '../../src/core/work.ts';
import { checkPath, checkQuery } from '../../src/gateway/http/request-check.ts';

export const GRPC_10 = '/lf.a2a.v1.A2AService/';
export const GRPC_03 = '/a2a.v1.A2AService/';

const endpoints: Endpoint[] = [
  { binding: 'rest', version: '1.0', path: '' },
  { binding: 'rest', version: '0.3', path: '' },
];
const labelKeys = new LabelKeys(LABEL_KEYS);

function read(wire: ServerCodec, given: Partial<BindingRequest>, body: string | Uint8Array) {
  const usual = { method: 'POST', path: '', query: '', contentType: 'application/json', version: undefined };
  const offer = { endpoints, methods: new Map(), maxDepth: 64 };
  const decoded = unpaced(wire.decode({ ...usual, ...given, body: Buffer.from(body) }, offer));
  return { decoded, call: readCall(decoded, { labelKeys, labels: [], maxReferences: 100 }) };
}

export const readJsonRpc = (body: string | Uint8Array) => read(new JsonRpcServerCodec(), {}, body);

export function readRest(method: string, target: string, body = '') {
  const [path = '', ...query] = target.split('?');
  checkPath(path);
  checkQuery(query.join('?'));
  return read(new RestServerCodec(path), { method, path, query: query.join('?') }, body);
}

export const readGrpc = (path: string, body: Uint8Array) =>
  read(grpcServerCodec, { path, contentType: 'application/grpc' }, body);

/** A JSON-RPC request around parameters that are given as text, since objects cannot hold what these tests send. */
export const envelope = (method: string, params: string) =>
  `{"jsonrpc":"2.0","id":1,"method":"${method}","params":${params}}`;

/** Returns `undefined` if the request is refused. Any other error is rethrown. */
export function unlessRefused<T>(attempt: () => T) {
  try {
    return attempt();
  } catch (error) {
    if (error instanceof Refusal) return undefined;
    throw error;
  }
}

/** One protobuf field: a number is a varint, and anything else is joined and given a length. */
export function field(number: number, ...content: (string | Uint8Array)[] | [number | bigint]) {
  const [first] = content;
  const writer = new BinaryWriter();
  if (typeof first === 'number' || typeof first === 'bigint') writer.tag(number, WireType.Varint).uint64(first);
  else
    writer
      .tag(number, WireType.LengthDelimited)
      .bytes(Buffer.concat(content.map((item) => Buffer.from(item as string))));
  return Buffer.from(writer.finish());
}

/** One member of a google.protobuf.Struct whose value is text. */
export const member = (key: string, text: string) => field(1, field(1, key), field(2, field(3, text)));

/** Fields as one gRPC message, with its prefix. */
export function framed(...fields: Uint8Array[]) {
  const frame = Buffer.concat([Buffer.alloc(5), ...fields]);
  frame.writeUInt32BE(frame.length - 5, 1);
  return frame;
}
