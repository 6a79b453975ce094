import type { Operation } from '../../a2a/operations.ts';
import type { DecodedResponse } from '../../bindings/binding.ts';
import { CLIENT_CODECS, framingFor } from '../../bindings/codecs.ts';
import type { Frame, Framing } from '../../bindings/framing.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { UpstreamCall, UpstreamRequest } from '../../upstream/upstream.ts';
import type { Destination } from '../agent/connection.ts';
import { badReply, cut, timedOut } from './errors.ts';

/** A whole reply that is for the gateway to read, and not to be relayed as it comes. */
export interface Answer {
  readonly status: number;
  readonly headers: ReplyHeaders;
  /** Present for gRPC. */
  readonly trailers: ReplyHeaders | undefined;
  readonly framing: Framing;
  /** Absent when a gRPC call fails. */
  readonly frame: Frame | undefined;
  readonly payload: DecodedResponse | undefined;
}

export interface Question {
  readonly agent: string;
  readonly operation: Operation;
  readonly to: Destination;
  readonly request: UpstreamRequest;
  readonly timeoutMs: number;
  readonly maxBytes: number;
  /** Called at the end if the agent may have seen the request. */
  readonly onSent?: () => void;
}

/** Makes one call to an agent, and reads the whole reply. */
export function ask({ agent, operation, to, request, timeoutMs, maxBytes, onSent }: Question): Promise<Answer> {
  let forwarding: UpstreamCall | undefined;
  let timer: NodeJS.Timeout | undefined;
  return new Promise<Answer>((resolve, reject) => {
    let head: Pick<Answer, 'status' | 'headers' | 'framing'> | undefined;
    let frame: Frame | undefined;
    let status = 0;
    const guarded = (step: () => void): void => {
      try {
        step();
      } catch (error) {
        forwarding?.abort();
        reject(badReply(agent, status, error));
      }
    };
    const finish = (trailers: ReplyHeaders | undefined): void => {
      if (!head) return;
      frame ??= head.framing.end()[0];
      const payload =
        frame?.payload &&
        CLIENT_CODECS[to.endpoint.binding].decodeResponse(frame.payload, status, operation, to.endpoint);
      const last = to.grpcPort === undefined ? undefined : (trailers ?? head.headers);
      resolve({ ...head, trailers: last, frame, payload: payload || undefined });
    };
    forwarding = to.upstream.send(request, {
      onHeaders: (code, headers) =>
        guarded(() => {
          status = code;
          head = { status, headers, framing: framingFor(to.endpoint.binding, code, String(headers['content-type'])) };
        }),
      onData: (chunk) =>
        guarded(() => {
          if (head) frame = cut(head.framing, chunk, agent, maxBytes)[0] ?? frame;
        }),
      onEnd: (trailers) => guarded(() => finish(trailers)),
      onError: reject,
    });
    timer = setTimeout(() => {
      forwarding?.abort(true);
      reject(timedOut(agent, timeoutMs, 'reply', false));
    }, timeoutMs);
  }).finally(() => {
    clearTimeout(timer);
    if (forwarding?.sent) onSent?.();
  });
}
