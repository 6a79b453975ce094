import type { Binding } from '../a2a/operations.ts';
import type { ClientCodec } from './binding.ts';
import { type Framing, WholeFraming } from './framing.ts';
import { GrpcFraming, grpcClientCodec } from './grpc.ts';
import { jsonRpcClientCodec } from './jsonrpc.ts';
import { restClientCodec } from './rest.ts';
import { SseFraming } from './sse.ts';

export const CLIENT_CODECS: Readonly<Record<Binding, ClientCodec>> = {
  jsonrpc: jsonRpcClientCodec,
  rest: restClientCodec,
  grpc: grpcClientCodec,
};

/** This depends on the reply and not on the request, since a streaming call that fails early gets plain JSON. */
export function framingFor(binding: Binding, status: number, contentType: string): Framing {
  if (binding === 'grpc') {
    if (!contentType.startsWith('application/grpc')) throw new Error('it is not gRPC');
    return new GrpcFraming();
  }
  return status === 200 && /^text\/event-stream/i.test(contentType) ? new SseFraming() : new WholeFraming();
}
