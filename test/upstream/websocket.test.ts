import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, test } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { upgrade } from '../../src/upstream/websocket.ts';
import { listen, serve, upstreamFor } from './harness.ts';

async function connectThrough(url: string, timeouts = {}) {
  const upstream = await upstreamFor({ upstream: url, upstreamAuth: { header: 'X-Key', value: 'ours' } }, { timeouts });
  const front = createServer();
  const client = new WebSocket(`ws://127.0.0.1:${await listen(front)}/public`, {
    headers: { authorization: 'theirs' },
  });
  client.on('error', () => {});
  const [request, socket, head] = await once(front, 'upgrade');
  const handshake = ['sec-websocket-key', 'sec-websocket-version'].flatMap((name) => [name, request.headers[name]]);
  const target = { path: '/inner?a=1', headers: [...handshake, 'x-a2a-caller', 'acme/prod'] };
  return { client, socket, opening: upgrade(upstream, request, socket, head, target) };
}

async function joined() {
  const agent = await serve();
  const arrived = once(new WebSocketServer({ server: agent.server }), 'connection');
  const { client, opening } = await connectThrough(agent.url);
  const [tunnel, [far, request]] = await Promise.all([opening, arrived, once(client, 'open')]);
  return { client, far, request, tunnel };
}

test('joins the two ends, and passes on only approved headers', async () => {
  const { client, far, request } = await joined();
  far.on('message', (data: Buffer) => far.send(`got ${String(data)}`));
  client.send('hello');
  expect(String(await once(client, 'message'))).toContain('got hello');
  expect(request).toMatchObject({ url: '/inner?a=1', headers: { 'x-key': 'ours', 'x-a2a-caller': 'acme/prod' } });
  expect([request.headers.authorization, request.headers['sec-websocket-extensions']]).toEqual([undefined, undefined]);
  client.close();
});

test.each(['caller', 'agent', 'gateway'] as const)('both ends close when the %s leaves', async (who) => {
  const { client, far, tunnel } = await joined();
  const closed = Promise.all([once(client, 'close'), once(far, 'close'), tunnel.closed]);
  ({ caller: () => client.terminate(), agent: () => far.terminate(), gateway: () => tunnel.end() })[who]();
  await closed;
  expect([client.readyState, far.readyState]).toEqual([WebSocket.CLOSED, WebSocket.CLOSED]);
});

test.each([
  [404, 'agent_bad_reply'],
  [401, 'agent_rejected_gateway'],
  ['a hang-up', 'agent_bad_reply'],
  ['silence', 'agent_timeout'],
])("%s from the agent is a refusal, and leaves the caller's socket untouched", async (answer, reason) => {
  const agent = await serve((_, reply) => {
    if (typeof answer === 'number') reply.writeHead(answer).end('<html>');
    if (answer === 'a hang-up') reply.destroy();
  });
  const { socket, opening } = await connectThrough(agent.url, answer === 'silence' ? { reply: '20ms' } : {});
  await expect(opening).rejects.toMatchObject({ reason });
  expect([socket.bytesWritten, socket.writable]).toEqual([0, true]);
  socket.destroy();
});
