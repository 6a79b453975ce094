import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach, describe, expect, it } from 'vitest';
import { callerWithKey } from '../support/callers.ts';
import { openStream } from '../support/http.ts';
import { saying } from '../support/rpc.ts';
import { expectRefusal, PATIENTLY, PROTOCOLS, sharedRig, taskSaying, textOf } from './rig.ts';

const rig = sharedRig();

afterEach(() => rig.expectIdle());

const data = (text: string) => `data: ${JSON.stringify({ jsonrpc: '2.0', id: 1, result: taskSaying(text) })}`;

describe.each(PROTOCOLS)('over $protocol', ({ http2 }) => {
  it('sends the headers at once, then each event as it completes, byte for byte', async () => {
    const { stream, exchange } = await rig.stream({ http2, headers: { 'accept-encoding': 'gzip, br' } });
    expect(stream.headers).toMatchObject({ 'content-type': 'text/event-stream', 'x-accel-buffering': 'no' });
    expect(stream.headers['content-encoding']).toBeUndefined();
    expect(exchange.headers['accept-encoding'] ?? 'identity').toBe('identity');

    for (const raw of [`${data('one')}\n\n`, `id: 7\r\n${data('zwölf 😀')}\r\n\r\n`, ': still here\n\n']) {
      const bytes = Buffer.from(raw);
      const inCharacter = bytes.indexOf('😀') + 2;
      await new Promise((resolve) => exchange.response.write(bytes.subarray(0, inCharacter), resolve));
      await rig.gateway.admin('/healthz');
      exchange.response.write(bytes.subarray(inCharacter));
      expect((await stream.next())?.raw).toBe(raw);
    }
    exchange.response.end();
    expect(await stream.rest()).toEqual([]);
    expect(await rig.auditOf(stream)).toMatchObject({ outcome: 'ok', events: 2 });
  });

  it('delivers what was complete when the agent died, drops the rest, and says so', async () => {
    const { stream, exchange } = await rig.stream({ http2 });
    const texts = Array.from({ length: 200 }, (_, index) => `${index}`.padEnd(2000));
    exchange.response.write(`${texts.map((text) => `${data(text)}\n\n`).join('')}data: {"half`);
    exchange.response.socket!.end();

    const events = await stream.rest();
    expect(events.pop()).toMatchObject({ event: 'error', json: { id: 1, error: { code: -31502 } } });
    expect(events.map(textOf)).toEqual(texts);
  });

  it.each([
    ['no length', (text: string) => `\r\n${text}`],
    [
      'chunks',
      (text: string) => `transfer-encoding: chunked\r\n\r\n${text.length.toString(16)}\r\n${text}\r\n0\r\n\r\n`,
    ],
  ])('delivers all of a stream with %s whose agent hangs up straight after it', async (_, framed) => {
    const texts = Array.from({ length: 100 }, (_, index) => `${index}`.padEnd(2000));
    const head = 'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n';
    const body = framed(texts.map((text) => `${data(text)}\n\n`).join(''));
    void rig.agent.nextCall().then(({ response }) => response.socket!.end(head + body));
    const stream = await openStream(...rig.prepare('SendStreamingMessage', saying('hello'), { http2 }));
    expect((await stream.rest()).map(textOf)).toEqual(texts);
  });

  it('delivers the event that it was storing when the agent reset the connection', async () => {
    const { stream, exchange } = await rig.stream({ http2 });
    const { response } = exchange;
    response.write(`${data('one')}\n\n${data('two')}\n\n`);
    const first = await stream.next();
    response.socket!.resetAndDestroy();
    const [second, ...others] = await stream.rest();
    expect([textOf(first), textOf(second), others]).toMatchObject(['one', 'two', [{ event: 'error' }]]);
  });

  it('answers 502 when the agent dies in the middle of a plain reply', async () => {
    const { reply, exchange } = await rig.blocked({ http2 });
    exchange.response.writeHead(200, { 'content-type': 'application/json' });
    exchange.response.write('{"jsonrpc":', () => exchange.response.destroy());
    expectRefusal(await reply, 502, 'the outcome of the call is unknown');
  });

  it('passes on no event that it cannot read', async () => {
    const { stream, exchange } = await rig.stream({ http2 });
    exchange.response.write(`${data('fine')}\n\ndata: Traceback\n\n${data('late')}\n\n`);
    const [fine, ...others] = await stream.rest();
    expect([textOf(fine), others]).toMatchObject(['fine', [{ event: 'error' }]]);
    expect(others[0]?.raw).not.toContain('Traceback');
    await exchange.closed;
  });

  it('frees the agent when the caller leaves a stream, cancels nothing, and lets it resubscribe', async () => {
    const { stream, exchange, task } = await rig.stream({ http2 });
    exchange.event({ task });
    await stream.next();
    const seen = await rig.agent.requests.during(async () => {
      stream.close();
      await exchange.closed;
      expect(await rig.auditOf(stream)).toMatchObject({ outcome: 'abandoned' });
    });
    expect(seen).toEqual([]);

    void rig.agent.nextCall().then(({ event, response }) => (event({ task }), response.end()));
    const again = await openStream(...rig.prepare('SubscribeToTask', { id: task.id }, { http2 }));
    expect(await again.rest()).toMatchObject([{ json: { result: { task } } }]);
  });

  it('frees the agent when the caller leaves a blocking call', async () => {
    const leave = new AbortController();
    const { exchange } = await rig.blocked({ http2, signal: leave.signal });
    const line = rig.gateway.audit.next({ outcome: 'abandoned' });
    leave.abort();
    await exchange.closed;
    expect(await line).toMatchObject({ status: 0 });
  });

  it('forwards nothing of a request whose caller left halfway', async () => {
    const leave = new AbortController();
    const body = async function* () {
      yield rig.prepare('SendMessage', saying('hello'), {})[1].body;
      await expect.poll(() => rig.gauge('buffered_bytes'), PATIENTLY).toBeGreaterThan(0);
      leave.abort();
      await new Promise(() => {});
    };
    const line = rig.gateway.audit.next({ outcome: 'abandoned' });
    const seen = await rig.agent.requests.during(async () => {
      await expect(rig.send({ http2, body: body(), signal: leave.signal })).rejects.toThrow('aborted');
      await line;
    });
    expect(seen).toEqual([]);
  });

  it('refuses a bad credential in JSON, before any stream starts', async () => {
    const headers = callerWithKey('no/body').headers;
    const reply = await rig.call('SendStreamingMessage', saying('hello'), { http2, headers });
    expect([reply.status, reply.json]).toMatchObject([401, { id: 1, error: { code: -31401 } }]);
  });

  it('outlives the timeouts of plain calls, with comments only between events', async () => {
    await rig.configure({ timeouts: { keepAlive: '100ms', send: '200ms', reply: '200ms' } });
    const { stream, exchange } = await rig.stream({ http2 });
    const raw = `${data('late')}\n\n`;
    exchange.response.write(raw.slice(0, 20));
    for (let count = 0; count < 4; count++) expect((await stream.next())?.raw).toBe(': keep-alive\n\n');
    exchange.response.end(raw.slice(20));
    expect((await stream.rest()).filter((event) => event.data)).toMatchObject([{ raw }]);
  });

  it('sends no comments when they are off, and ends a stream that stays silent', async () => {
    await rig.configure({ timeouts: { keepAlive: 0, streamSilence: '200ms' } });
    const { stream, exchange } = await rig.stream({ http2 });
    expect(await stream.rest()).toMatchObject([{ event: 'error', data: expect.stringContaining('streamSilence') }]);
    await exchange.closed;
    await rig.configure();
  });
});

describe('on HTTP/1.1', () => {
  it('passes on no header that is meant for one hop', async () => {
    const headers = { connection: 'x-hop', 'x-hop': 'a', 'proxy-authorization': 'Basic YTpi', 'x-kept': 'b' };
    const { reply, exchange } = await rig.blocked({ headers });
    exchange.response.setHeader('connection', 'x-back').setHeader('x-back', 'a');
    exchange.result(taskSaying('done'));
    expect(Object.keys(exchange.headers).filter((name) => name in headers)).toEqual(['connection', 'x-kept']);
    expect((await reply).headers['x-back']).toBeUndefined();
  });

  it('answers pipelined requests in order', async () => {
    const { socket, said } = await rig.socket();
    const unknown = 'GET /nowhere HTTP/1.1\r\nhost: a\r\n';
    socket.write(`${rig.rawSend()}${unknown}\r\n${rig.rawSend()}${unknown}connection: close\r\n\r\n`);
    expect((await said).match(/(?<=HTTP\/1.1 )\d+/g)).toEqual(['200', '404', '200', '404']);
  });

  it('holds nothing for pipelined requests whose caller has left', async () => {
    const { socket } = await rig.socket();
    const seen = await rig.agent.requests.during(async () => {
      const arrives = rig.agent.nextCall();
      socket.write(rig.rawSend().repeat(3));
      const { closed } = await arrives;
      socket.destroy();
      await closed;
      await nextTurn();
    });
    expect(seen).toHaveLength(1);
  });

  it('serves a call that offers an upgrade to h2c as a normal call', async () => {
    const { socket, said } = await rig.socket();
    socket.write(rig.rawSend().replace('\r\n', '\r\nconnection: upgrade, close\r\nupgrade: h2c\r\n'));
    expect(await said).toMatch(/^HTTP\/1.1 200/);
  });

  it('survives an upgrade that is pipelined behind a request that Node refuses itself', async () => {
    const { socket, said } = await rig.socket();
    socket.write(
      'GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n',
    );
    await said;
    expect((await rig.send()).status).toBe(200);
  });

  it('survives an upgrade that is pipelined behind a call', async () => {
    const { socket, said } = await rig.socket();
    socket.write(`${rig.rawSend()}GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n`);
    await said;
    expect((await rig.send()).status).toBe(200);
  });
});
