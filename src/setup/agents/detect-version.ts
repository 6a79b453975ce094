import { randomUUID } from 'node:crypto';
import type { Card } from '../../a2a/card.ts';
import type { Config } from '../../config/config.ts';
import { SECOND } from '../../core/clock.ts';
import type { Upstream } from '../../upstream/upstream.ts';
import { withUpstream } from './read-card.ts';

const MAX_BYTES = 65_536;

/** Errors that show that the method exists: no such task, no push notifications, unsupported, internal error. */
const METHOD_EXISTS = new Set<unknown>([-32001, -32003, -32004, -32603]);

/**
 * Cards of A2A 0.1 and early 0.2 look alike, yet a message is sent differently to each. For such a card, this asks the
 * agent about a task that does not exist, by a method that only 0.1 has.
 */
export async function withDetectedVersion(config: Config, agent: string, card: Card): Promise<Card> {
  const [endpoint] = card.endpoints;
  if (!endpoint || 'protocolVersion' in card.source || 'supportedInterfaces' in card.source) return card;
  const ask = (upstream: Upstream): Promise<unknown> => errorCode(upstream, endpoint.path);
  const code = await withUpstream(config, agent, ask).catch(() => undefined);
  return METHOD_EXISTS.has(code) ? { ...card, endpoints: [{ ...endpoint, version: '0.1' }] } : card;
}

async function errorCode(upstream: Upstream, path: string): Promise<unknown> {
  const call = { jsonrpc: '2.0', id: 1, method: 'tasks/pushNotification/get', params: { id: randomUUID() } };
  const request = {
    method: 'POST',
    path,
    headers: ['content-type', 'application/json'],
    body: Buffer.from(JSON.stringify(call)),
  };
  let reply = '';
  await new Promise((resolve, reject) => {
    const giveUp = (): void => {
      forwarding.abort();
      reject(new Error('no usable answer'));
    };
    const forwarding = upstream.send(request, {
      onHeaders: () => {},
      onData: (chunk) => {
        reply += chunk.toString();
        if (reply.length > MAX_BYTES) giveUp();
      },
      onEnd: resolve,
      onError: reject,
    });
    setTimeout(giveUp, 2 * SECOND).unref();
  });
  return (JSON.parse(reply) as { error?: { code?: unknown } }).error?.code;
}
