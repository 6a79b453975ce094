import { type Dialect, type OperationName, WIRE_METHODS, wireMethod } from '../a2a/operations.ts';
import { ProtoDocument } from '../a2a/proto-document.ts';
import { PROTO_MESSAGES, RPC_STATUS } from '../a2a/proto-messages.ts';
import { encodeMessage, type ProtoMessage } from '../a2a/protobuf.ts';
import { ByteBuffer } from '../core/byte-buffer.ts';
import { GRPC_CODES, messageOf, quote, REASONS, Refusal } from '../core/refusal.ts';
import { unpaced, type Work } from '../core/work.ts';
import {
  type AgentInterface,
  type BindingRequest,
  type ClientCodec,
  type DecodedRequest,
  ERROR_INFO,
  type ErrorResponse,
  errorInfo,
  type ServerCodec,
} from './binding.ts';
import { type Frame, type Framing, type FramingKind } from './framing.ts';

const GRPC_TYPE = 'application/grpc';
/** Before each message: a byte that says whether it is compressed, and its length in four. */
const PREFIX = 5;

const METHODS = new Map(WIRE_METHODS.filter(({ binding }) => binding === 'grpc').map((wire) => [wire.method, wire]));

export const isGrpcMethod = (path: string): boolean => METHODS.has(path);

function messagesOf(operation: string, { version }: Dialect): readonly [request: ProtoMessage, reply: ProtoMessage] {
  const messages: Partial<Record<string, readonly [ProtoMessage, ProtoMessage]>> =
    PROTO_MESSAGES[version === '1.0' ? '1.0' : '0.3'];
  return messages[operation] ?? [{}, {}];
}

function framed(message: Uint8Array): Buffer {
  const frame = Buffer.concat([Buffer.alloc(PREFIX), message]);
  frame.writeUInt32BE(message.length, 1);
  return frame;
}

export const grpcServerCodec: ServerCodec = {
  *decode({ path, body, contentType: type }: BindingRequest, { maxDepth }: AgentInterface): Work<DecodedRequest> {
    const wire = METHODS.get(path);
    if (!wire) throw new Refusal('unknown_method', `Method not found: ${quote(path)}`);
    if (type !== GRPC_TYPE && type !== `${GRPC_TYPE}+proto`) {
      throw new Refusal('unsupported_media', `Content-Type is ${quote(type)}; send ${GRPC_TYPE}`);
    }
    if (body.length < PREFIX || body.readUInt32BE(1) !== body.length - PREFIX) {
      throw new Refusal('invalid_request', 'a call holds exactly one whole gRPC message');
    }
    if (body[0] !== 0) throw new Refusal('unsupported_media', 'the message is compressed; send it uncompressed');

    let document: ProtoDocument;
    try {
      document = yield* ProtoDocument.check(body.subarray(PREFIX), messagesOf(wire.operation.name, wire)[0], maxDepth);
    } catch (error) {
      const isOverLimit = error instanceof RangeError && /nests|repeats/.test(error.message);
      throw new Refusal(
        isOverLimit ? 'too_large' : 'parse_error',
        `the protobuf message is refused: ${messageOf(error)}`,
      );
    }
    return {
      operation: wire.operation,
      dialect: wire,
      document,
      params: document.value,
      paramsPath: [],
      url: { tenants: [] },
      encode: (_, edits) => ({
        method: 'POST',
        path,
        body: edits.length > 0 ? framed(unpaced(document.edit(edits))) : body,
      }),
    };
  },

  formatError(refusal: Refusal, message: string): ErrorResponse {
    const code = GRPC_CODES[REASONS[refusal.reason].grpc];
    const status = encodeMessage(
      { code, message, details: [{ typeUrl: ERROR_INFO, value: errorInfo(refusal) }] },
      RPC_STATUS,
    );
    const trailers = {
      'grpc-status': String(code),
      // Converting to UTF-8 first replaces lone surrogates, on which `encodeURI` would throw.
      'grpc-message': encodeURI(Buffer.from(message).toString()),
      'grpc-status-details-bin': Buffer.from(status).toString('base64'),
    };
    return { status: 200, contentType: GRPC_TYPE, body: '', trailers };
  },
};

export const grpcClientCodec: ClientCodec = {
  empty: new Uint8Array(),

  *decodeResponse(bytes, _status, operation, dialect) {
    const document = yield* ProtoDocument.parse(bytes, messagesOf(operation.name, dialect)[1]);
    return { document, failed: false, result: document.value, path: [] };
  },

  encodeTaskRequest(operation: OperationName, endpoint, id) {
    const fields = { id, name: `tasks/${id}`, tenant: endpoint.tenant || undefined };
    const body = framed(encodeMessage(fields, messagesOf(operation, endpoint)[0]));
    const headers = ['content-type', GRPC_TYPE, 'a2a-version', endpoint.version];
    return { method: 'POST', path: wireMethod(operation, endpoint).method, headers, body };
  },
};

/** Splits a reply into its length-prefixed messages. */
export class GrpcFraming implements Framing {
  readonly #pending = new ByteBuffer();
  #needed = PREFIX;

  get kind(): FramingKind {
    return 'grpc';
  }

  get buffered(): number {
    return this.#pending.length;
  }

  push(chunk: Buffer): Frame[] {
    this.#pending.push(chunk);
    if (this.buffered < this.#needed) return [];

    let bytes = this.#pending.take();
    const frames: Frame[] = [];
    for (;;) {
      this.#needed = bytes.length < PREFIX ? PREFIX : PREFIX + bytes.readUInt32BE(1);
      if (bytes.length < this.#needed) break;
      if (bytes[0] !== 0) throw new Error('a message is compressed');
      frames.push({ bytes: bytes.subarray(0, this.#needed), payload: bytes.subarray(PREFIX, this.#needed) });
      bytes = bytes.subarray(this.#needed);
    }
    if (bytes.length > 0) this.#pending.push(bytes);
    return frames;
  }

  end(): Frame[] {
    if (this.buffered > 0) throw new Error('it ended inside a message');
    return [];
  }

  replace(_frame: Frame, payload: Buffer): Buffer {
    return framed(payload);
  }
}
