import { upgrade } from '../../upstream/websocket.ts';
import type { HttpRequest, IncomingRequest } from '../http/request.ts';
import { ABANDONED } from '../in-flight.ts';
import type { AgentRequest } from './forwarder.ts';

/** Joins a caller's WebSocket to the agent, until either side closes it or `reauthorize` rejects. */
export async function tunnel(
  request: HttpRequest,
  { socket, head }: NonNullable<IncomingRequest['upgrade']>,
  { to, message }: AgentRequest,
  reauthorize: (() => Promise<void>) | undefined,
): Promise<void> {
  request.throwIfAborted();
  const open = await upgrade(to.upstream, request.incoming.request, socket, head, message);
  request.reachedAgent = true;
  request.record.status = 101;
  if (reauthorize) request.checkEverySecond(reauthorize);
  try {
    request.waitFor({
      abort(reason) {
        if (reason !== ABANDONED) request.record.refusal = reason;
        open.end();
      },
    });
    await open.closed;
  } finally {
    open.end();
  }
}
