import { once } from 'node:events';
import { createServer, type IncomingHttpHeaders, type ServerHttp2Stream } from 'node:http2';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { SendMessageRequest } from '@a2a-js/sdk';
import { A2AService } from '@a2a-js/sdk/server/grpc';
import { credentials, Metadata, makeClientConstructor, status } from '@grpc/grpc-js';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { field, framed, GRPC_10 } from '../a2a/fixtures.ts';
import { startScriptedAgent } from '../support/agents/scripted.ts';
import { startAgent10 } from '../support/agents/v10.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { nextOf } from '../support/clients/client.ts';
import { connect10 } from '../support/clients/v10.ts';
import { type Gateway, startGateway } from '../support/gateway.ts';
import { collect, request } from '../support/http.ts';
import { Journal } from '../support/journal.ts';
import { freePort } from '../support/servers.ts';
import { because, refusalOf } from './wire-refusal.ts';

/** A gRPC agent that leaves every answer to the test. */
const requests = new Journal<{
  stream: ServerHttp2Stream;
  headers: IncomingHttpHeaders;
  body: Buffer;
  closed: Promise<unknown>;
}>();
const server = createServer().on('stream', (stream, headers) => {
  const closed = new Promise((resolve) => stream.on('error', () => {}).on('close', resolve));
  void buffer(stream.iterator({ destroyOnReturn: false })).then((body) =>
    requests.add({ stream, headers, body, closed }),
  );
});
await once(server.listen(0, '127.0.0.1'), 'listening');
const url = `127.0.0.1:${(server.address() as AddressInfo).port}`;
const scripted = await startScriptedAgent({
  card: { supportedInterfaces: [{ url, protocolBinding: 'GRPC', protocolVersion: '1.0' }] },
});
const official = await startAgent10();
const ledger = callerWithKey('finance/ledger');
const [main, own] = [await freePort(), await freePort()];
let gateway: Gateway;
let client: any;

beforeAll(async () => {
  const agents = {
    scripted: { upstream: scripted.url, grpc: { listen: `127.0.0.1:${own}`, publicAddress: `localhost:${own}` } },
    hosted: { upstream: official.url, host: 'localhost' },
  };
  const config = {
    listen: `127.0.0.1:${main}`,
    publicUrl: `https://127.0.0.1:${main}`,
    agents,
    orgs: orgsOf([ledger]),
  };
  gateway = await startGateway({ config, tls: true });
  client = new (makeClientConstructor(A2AService, 'A2A'))(
    `localhost:${own}`,
    credentials.createSsl(Buffer.from(gateway.tls!.ca)),
  );
});

afterAll(async () => {
  client?.close();
  await Promise.all([gateway?.stop(), scripted.stop(), official.stop()]);
  server.close();
});

const SEND = `https://localhost:${own}${GRPC_10}SendMessage`;
const GRPC = { 'content-type': 'application/grpc' };
const HELLO = field(2, field(5, field(1, 'hi')));
const raw = (body: Buffer, headers = {}) => ({
  http2: true,
  tls: gateway.tls,
  body,
  headers: { ...GRPC, te: 'trailers', ...ledger.headers, ...headers },
});
const taskEvent = (id: string, ...more: Buffer[]) => framed(field(1, field(1, id), field(3, field(1, 2)), ...more));
const hello = [
  SendMessageRequest.fromJSON({ message: { parts: [{ text: 'hi' }] } }),
  Metadata.fromHttp2Headers(ledger.headers),
];

function answer(stream: ServerHttp2Stream, body: Buffer, trailers: object = { 'grpc-status': '0' }) {
  stream.respond({ ':status': 200, ...GRPC, 'x-first': 'yes' }, { waitForTrailers: true });
  stream.on('wantTrailers', () => stream.sendTrailers({ ...trailers })).end(body);
}

describe('messages', () => {
  const unknown = field(99, 2n ** 64n - 1n);

  it('pass byte for byte, with their metadata and trailers', async () => {
    const [body, event] = [framed(unknown, HELLO), taskEvent('t1', unknown)];
    const called = requests.next();
    const replied = request(SEND, raw(body, { 'x-trace-bin': 'AAEC' }));
    const received = await called;
    answer(received.stream, event, { 'grpc-status': '0', 'x-cost-bin': 'AwQF' });
    expect(received).toMatchObject({
      body,
      headers: { te: 'trailers', 'x-trace-bin': 'AAEC', 'x-a2a-caller': ledger.id },
    });
    expect(await replied).toMatchObject({
      body: event,
      headers: { 'x-first': 'yes' },
      trailers: { 'grpc-status': '0', 'x-cost-bin': 'AwQF' },
    });
  });

  it('keep unknown fields when a chosen id is mapped and restored', async () => {
    const called = requests.next();
    const replied = request(SEND, raw(framed(field(2, unknown, field(2, 'mine')))));
    const { stream, body } = await called;
    const { contextId } = A2AService.sendMessage.requestDeserialize(body.subarray(5)).message!;
    expect(contextId).not.toBe('mine');
    expect(body).toEqual(framed(field(2, unknown, field(2, contextId))));
    answer(stream, taskEvent('t2', unknown, field(2, contextId)));
    expect((await replied).body).toEqual(taskEvent('t2', unknown, field(2, 'mine')));
  });

  it.each([
    ['a message that would be merged', framed(field(2, field(3, 'B')), HELLO), 'parse_error', 'message is given twice'],
    ['a repeated id', framed(field(2, field(3, 'B'), field(3, ''))), 'parse_error', 'taskId is given twice'],
    ['an id of the wrong type', framed(field(2, field(3, 7))), 'parse_error', 'wrong wire type'],
    [
      'an id that is not UTF-8',
      framed(field(2, field(3, Buffer.of(0xff)))),
      'parse_error',
      'taskId is not valid UTF-8',
    ],
    ['another tenant', framed(field(1, 'south'), HELLO), 'invalid_params', 'tenant is "south"'],
    ['two messages', Buffer.concat([framed(HELLO), framed(HELLO)]), 'invalid_request', 'exactly one whole'],
    ['half a message', framed(HELLO).subarray(0, 8), 'invalid_request', 'exactly one whole'],
    ['compression', framed(HELLO).fill(1, 0, 1), 'unsupported_media', 'uncompressed'],
  ])('are refused with %s', async (_, body, reason, cause) => {
    const refusal = await refusalOf(gateway, { requests }, SEND, raw(body));
    expect(refusal).toMatchObject({
      ...because(reason, cause),
      trailers: { 'grpc-status': String(status.INVALID_ARGUMENT) },
    });
  });

  it('of another service are refused', async () => {
    const refusal = await refusalOf(
      gateway,
      { requests },
      `https://localhost:${own}/grpc.health.v1.Health/Check`,
      raw(framed()),
    );
    expect(refusal).toMatchObject({
      reason: 'unknown_method',
      trailers: { 'grpc-status': String(status.UNIMPLEMENTED) },
    });
  });
});

describe('a call', () => {
  const unary = (options = {}) => new Promise<any>((resolve) => client.sendMessage(...hello, options, resolve));

  it("ends with the agent's own status when that comes with no message", async () => {
    const called = requests.next();
    const failed = unary();
    const head = { ':status': 200, ...GRPC, 'grpc-status': '9', 'grpc-message': 'gr%C3%BC%C3%9Fe', 'x-why': 'closed' };
    (await called).stream.respond(head, { endStream: true });
    const { code, details, metadata } = await failed;
    expect([code, details, metadata.get('x-why')]).toEqual([status.FAILED_PRECONDITION, 'grüße', ['closed']]);
  });

  it('tells the agent its deadline, and is withdrawn when that passes', async () => {
    const called = requests.next();
    const failed = unary({ deadline: Date.now() + 1000 });
    const { headers, closed } = await called;
    expect(headers['grpc-timeout']).toMatch(/^\d+[mS]$/);
    expect((await failed).code).toBe(status.DEADLINE_EXCEEDED);
    await closed;
  });

  it('streams each message as it comes, and is withdrawn when the caller cancels', async () => {
    const called = requests.next();
    const call = client.sendStreamingMessage(...hello).on('error', () => {});
    const { stream, closed } = await called;
    stream.respond({ ':status': 200, ...GRPC });
    stream.write(taskEvent('t3'));
    expect((await once(call, 'data'))[0].payload.value.id).toBe('t3');
    call.cancel();
    await closed;
    expect(stream.rstCode).not.toBe(0);
  });

  it('fails when the agent ends its stream with no status', async () => {
    const called = requests.next();
    const events = collect(client.sendStreamingMessage(...hello));
    const { stream } = await called;
    stream.respond({ ':status': 200, ...GRPC });
    stream.end(taskEvent('t4'));
    await expect(events).rejects.toMatchObject({ code: status.UNAVAILABLE });
  });
});

describe("an agent's own host, over TLS", () => {
  it.each(['grpc', 'jsonrpc', 'rest'] as const)(
    'serves %s on the main port to the official client',
    async (binding) => {
      const hosted = await connect10(`https://localhost:${main}/`, binding, {
        headers: ledger.headers,
        tls: gateway.tls,
      });
      const urls = [`https://localhost:${main}/`, `https://localhost:${main}/rest`, `localhost:${main}`];
      expect(await hosted.send('hi')).toMatchObject({ text: 'echo: hi' });
      const stream = hosted.stream('work');
      const { taskId } = await nextOf(stream);
      official.release(taskId);
      expect((await collect(stream)).at(-1)).toMatchObject({ state: 'completed' });
      for (const card of [hosted.card, await hosted.extendedCard()]) {
        expect(card.supportedInterfaces.map((entry: any) => entry.url)).toEqual(urls);
      }
      await hosted.close();
    },
  );

  it("is the only name under which the main port takes gRPC, as an agent's gRPC port takes nothing else", async () => {
    const unnamed = await refusalOf(
      gateway,
      official,
      `https://127.0.0.1:${main}${GRPC_10}SendMessage`,
      raw(framed(HELLO)),
    );
    const plain = await refusalOf(gateway, official, `https://localhost:${own}/agents`, {
      tls: gateway.tls,
      headers: ledger.headers,
    });
    expect([unnamed.reason, plain.reason]).toEqual(['unknown_route', 'unknown_route']);
  });
});
