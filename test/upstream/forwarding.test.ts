import { once } from 'node:events';
import { createServer } from 'node:net';
import { describe, expect, test, vi } from 'vitest';
import { call, callsInTurn, listen, serve, start, upstreamFor } from './harness.ts';

const streaming = () => serve((_, reply) => void reply.write('first'));

describe('forwarding over HTTP/1.1', () => {
  test('sends the call with its own host and length, and relays the reply', async () => {
    const agent = await serve((_, reply) => {
      reply.writeEarlyHints({ link: '</a>; rel=preload' });
      reply.writeHead(201, { 'X-Reply': 'yes' }).end('made');
    });
    const upstream = await upstreamFor({ upstream: agent.url });
    const outcome = await call(upstream, { method: 'DELETE', path: '/a?b=c', headers: ['x-one', '1'] });
    expect(outcome).toMatchObject({ status: 201, headers: { 'x-reply': 'yes' }, body: 'made', sent: true });
    const { url, headers, body } = await agent.requests.waitFor();
    expect([url, body.toString()]).toEqual(['/a?b=c', 'hello']);
    expect(headers).toMatchObject({ host: `127.0.0.1:${agent.port}`, 'content-length': '5', 'x-one': '1' });
    expect(headers.via).toBe('1.1 a2a-gateway');
  });

  test('reuses one connection for consecutive calls', async () => {
    const agent = await serve((request, reply) => reply.end(String(request.socket.remotePort)));
    const outcomes = await callsInTurn(await upstreamFor({ upstream: agent.url }), 5);
    expect(new Set(outcomes.map(({ body }) => body)).size).toBe(1);
  });

  test('gives each call its own reply among many calls and aborts', async () => {
    const agent = await serve((request, reply) => request.pipe(reply));
    const upstream = await upstreamFor({ upstream: agent.url });
    const worker = async (name: number) => {
      for (let turn = 0; turn < 15; turn++) {
        const body = `${name}.${turn}`;
        const { forwarding, done } = start(upstream, { body: Buffer.from(body) });
        if (turn % 4 === 3) setImmediate(() => forwarding.abort());
        else expect((await done).body).toBe(body);
        if (turn % 4 === 0) forwarding.abort();
      }
    };
    await Promise.all(Array.from({ length: 20 }, (_, name) => worker(name)));
  });

  test('follows no redirect', async () => {
    const other = await serve();
    const agent = await serve((_, reply) => reply.writeHead(307, { location: other.url }).end());
    expect(await call(await upstreamFor({ upstream: agent.url }))).toMatchObject({ status: 307 });
    expect(other.requests.all).toEqual([]);
  });

  test("an abort closes the agent's connection", async () => {
    const agent = await streaming();
    const upstream = await upstreamFor({ upstream: agent.url });
    const { forwarding, chunks } = start(upstream);
    await chunks.waitFor();
    forwarding.abort();
    await (await agent.requests.waitFor()).closed;
    expect(String(await start(upstream).chunks.waitFor())).toBe('first');
  });

  test('a pause holds the agent back, and nothing is lost', async () => {
    const size = 32 * 2 ** 20;
    const written = vi.fn();
    const agent = await serve((request, reply) => reply.end(request.url === '/big' ? Buffer.alloc(size) : '', written));
    const upstream = await upstreamFor({ upstream: agent.url });
    const { forwarding, chunks, done } = start(upstream, { path: '/big' });
    forwarding.pause();
    await agent.requests.waitFor();
    await callsInTurn(upstream, 20);
    expect([chunks.all.length, written.mock.calls.length]).toEqual([0, 20]);
    forwarding.resume();
    expect((await done).body.length).toBe(size);
  });

  test('a whole reply survives the agent closing the connection during a pause', async () => {
    const server = createServer((socket) =>
      socket.once('data', () => {
        socket.on('close', () => server.emit('served')).end('HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok');
      }),
    );
    const { forwarding, done } = start(await upstreamFor({ upstream: `http://127.0.0.1:${await listen(server)}` }));
    forwarding.pause();
    await once(server, 'served');
    forwarding.resume();
    expect(await done).toMatchObject({ body: 'ok', trailers: undefined });
  });

  test.each([
    ['a chunked body', 'transfer-encoding: chunked\r\n\r\n2\r\nok\r\n', 'end'],
    [
      'a chunked body on a closing connection',
      'connection: close\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n',
      'end',
    ],
    ['a body of known length', 'content-length: 9\r\n\r\nok', 'end'],
    ['a body of no length, by a reset', 'connection: close\r\n\r\nok', 'resetAndDestroy'],
  ] as const)('%s that is cut short is an error', async (_, rest, how) => {
    let cut = () => {};
    const server = createServer((socket) =>
      socket.once('data', () => {
        socket.write(`HTTP/1.1 200 OK\r\n${rest}`);
        cut = () => socket[how]();
      }),
    );
    const { chunks, done } = start(await upstreamFor({ upstream: `http://127.0.0.1:${await listen(server)}` }));
    await chunks.waitFor();
    cut();
    const { refusal } = await done;
    expect(refusal?.reason).toBe('agent_bad_reply');
    expect(refusal?.message).not.toContain('127.0.0.1');
    expect(refusal?.options.detail).toContain('127.0.0.1');
  });

  test('a header that HTTP cannot carry does not count as a failure of the agent', async () => {
    const agent = await serve();
    const upstream = await upstreamFor({ upstream: agent.url }, { limits: { circuitFailures: 1 } });
    const outcome = await call(upstream, { headers: ['x-bad', 'a\r\nb'] });
    expect(outcome).toMatchObject({ refusal: { reason: 'invalid_request' }, sent: false });
    expect(await call(upstream)).toMatchObject({ status: 200 });
  });

  test('a handler that throws gets an internal error', async () => {
    const upstream = await upstreamFor({ upstream: (await streaming()).url });
    const refusal = await new Promise((onError) => {
      const onData = () => JSON.parse('{');
      upstream.send(
        { method: 'GET', path: '/', headers: [], body: null },
        { onHeaders() {}, onData, onEnd() {}, onError },
      );
    });
    expect(refusal).toMatchObject({ reason: 'internal' });
  });

  test('closing lets calls finish, even those that are sent afterwards', async () => {
    const agent = await serve((request, reply) => (request.url === '/slow' ? reply.write('a') : reply.end('ok')));
    const upstream = await upstreamFor({ upstream: agent.url });
    const arrived = once(agent.server, 'request');
    const slow = start(upstream, { path: '/slow' });
    const [, reply] = await arrived;
    await upstream.close();
    reply.end('b');
    expect((await slow.done).body).toBe('ab');
    expect((await call(upstream)).body).toBe('ok');
  });
});
