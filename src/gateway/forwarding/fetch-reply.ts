import type { Dialect } from '../../a2a/operations.ts';
import type { DecodedResponse } from '../../bindings/binding.ts';
import { CLIENT_CODECS } from '../../bindings/codecs.ts';
import type { Frame } from '../../bindings/framing.ts';
import type { Config } from '../../config/config.ts';
import { paced } from '../../core/work.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { InFlightRequest } from '../in-flight.ts';
import { badReply } from './errors.ts';
import { type AgentRequest, forward, type ReplyHead } from './forwarder.ts';

/** A complete reply that the gateway reads itself. */
export interface AgentReply extends ReplyHead {
  /** Present for gRPC. */
  readonly trailers: ReplyHeaders | undefined;
  /** Both are absent when a gRPC call fails. */
  readonly frame: Frame | undefined;
  readonly decoded: DecodedResponse | undefined;
  /** Whether it is the agent's own error. */
  readonly failed: boolean;
}

/** Forwards a request and returns the whole reply, instead of relaying it. `dialect` is the agent's. */
export async function fetchReply(
  inFlight: InFlightRequest,
  config: Config,
  request: AgentRequest,
  dialect: Dialect,
): Promise<AgentReply> {
  let frame: Frame | undefined;
  let decoded: DecodedResponse | undefined;
  let reply: AgentReply | undefined;
  await forward(inFlight, config, request, {
    onHead: () => false,
    async onFrame(next, { status }) {
      if (decoded && next.payload) throw new Error('it has more than one message');
      frame = next;
      const codec = CLIENT_CODECS[dialect.binding];
      decoded =
        next.payload && (await paced(codec.decodeResponse(next.payload, status, request.operation, dialect), inFlight));
    },
    onEnd(head, trailers) {
      const failed = decoded?.failed === true || (trailers?.['grpc-status'] ?? '0') !== '0';
      reply = { ...head, trailers, frame, decoded, failed };
    },
  });
  if (!reply) throw badReply(request.to.agent, 0, new Error('it is missing'));
  return reply;
}
