import { once } from 'node:events';
import http, { type IncomingHttpHeaders, type IncomingMessage, type ServerResponse } from 'node:http';
import http2, { type ServerHttp2Stream } from 'node:http2';
import type { AddressInfo, Socket } from 'node:net';
import type { Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { GRPC_CODES } from '../../src/core/refusal.ts';
import { CARD_BASICS } from '../support/agents/agent.ts';
import { collect } from '../support/http.ts';
import { asksForCard } from '../support/servers.ts';
import type { Ledger } from './ledger.ts';
import { callOf, grpcMessages, OPERATIONS, type Operation, type Pause, type Script, taskOf } from './wire.ts';

const TICK_MS = 50;
const PAGE_SIZE = 20;
const NAMES = Object.keys(OPERATIONS) as Operation[];

/** A request in any binding, and the way to answer it. */
interface Exchange {
  readonly operation: Operation;
  readonly headers: IncomingHttpHeaders;
  readonly params: any;
  readonly out: Writable;
  readonly encode: (reply: object) => string | Buffer;
  readonly fail: () => void;
}

/**
 * An A2A 1.0 agent in all three bindings that remembers nothing, so that it costs little and cannot hide a leak.
 * Each reply names the task from the request's body and the call from its headers, which shows any crossing.
 */
export class SoakAgent {
  /** `held` streams stop after their first event, and `hurried` ones send all that is left. */
  pace: 'held' | 'steady' | 'hurried' = 'held';
  readonly streams = new Map<Writable, (now: number) => void>();
  /** By call: what a list waits for before its second page. */
  readonly midList = new Map<number, Pause>();
  readonly sockets = new Set<Socket>();
  readonly #http = http.createServer({ keepAliveTimeout: 60_000 });
  readonly #grpc = http2.createServer({ maxSessionMemory: 256 });
  readonly #ports = [0, 0];

  constructor(
    readonly name: string,
    private readonly ledger: Ledger,
  ) {
    // A request whose caller has left may break off anywhere.
    this.#http.on('request', (request, response) => this.#overHttp(request, response).catch(() => response.destroy()));
    this.#grpc.on('stream', (stream, headers) => this.#overGrpc(stream, headers).catch(() => stream.destroy()));
    for (const server of [this.#http, this.#grpc]) {
      server.on('connection', (socket: Socket) =>
        this.sockets.add(socket.on('close', () => this.sockets.delete(socket))),
      );
    }
    setInterval(() => this.streams.forEach((advance) => advance(Date.now())), TICK_MS).unref();
  }

  get url() {
    return `http://127.0.0.1:${this.#ports[0]}`;
  }

  async start() {
    for (const [at, server] of [this.#http, this.#grpc].entries()) {
      await once(server.listen(this.#ports[at], '127.0.0.1'), 'listening');
      this.#ports[at] = (server.address() as AddressInfo).port;
    }
  }

  /** Cuts every connection, as a crash would. */
  async stop() {
    const closed = [this.#http, this.#grpc].map((server) => new Promise((resolve) => server.close(resolve)));
    for (const socket of this.sockets) socket.destroy();
    await Promise.all(closed);
  }

  async #overHttp(request: IncomingMessage, response: ServerResponse) {
    const { headers } = request;
    const { pathname: url, searchParams } = new URL(request.url!, this.url);
    const body = JSON.parse((await text(request)) || '{}');
    response.setHeader('content-type', 'application/json');
    if (asksForCard(url)) return void response.end(JSON.stringify(this.#card()));

    const isRpc = url === '/rpc';
    const id = /task-\d+/.exec(url)?.[0] ?? '';
    const operation = isRpc
      ? body.method
      : NAMES.find((name) => url === `/rest${OPERATIONS[name].rest.replace('{id}', id)}`);
    const streams = operation === 'SendStreamingMessage';
    if (streams) response.setHeader('content-type', 'text/event-stream');
    const encode = (result: object) => {
      const json = JSON.stringify(isRpc ? { jsonrpc: '2.0', id: body.id, result } : result);
      return streams ? `data: ${json}\n\n` : json;
    };
    const fail = () => {
      const error = { code: isRpc ? -32603 : 503, message: 'the agent is busy' };
      response.writeHead(503).end(JSON.stringify(isRpc ? { jsonrpc: '2.0', id: body.id, error } : { error }));
    };
    const params = isRpc ? body.params : { ...Object.fromEntries(searchParams), ...body, id };
    await this.#answer({ operation, headers, params, out: response, encode, fail });
  }

  async #overGrpc(stream: ServerHttp2Stream, headers: IncomingHttpHeaders) {
    stream.on('error', () => {});
    const operation = NAMES.find((name) => OPERATIONS[name].grpc.path === headers[':path'])!;
    const { request, reply } = OPERATIONS[operation].grpc;
    const [message] = await collect(grpcMessages(stream.iterator({ destroyOnReturn: false })));
    stream.respond({ ':status': 200, 'content-type': 'application/grpc' }, { waitForTrailers: true });
    const trailers = { 'grpc-status': '0' };
    stream.once('wantTrailers', () => stream.sendTrailers(trailers));
    const fail = () => {
      trailers['grpc-status'] = String(GRPC_CODES.UNAVAILABLE);
      stream.end();
    };
    await this.#answer({ operation, headers, params: request.read(message!), out: stream, encode: reply.write, fail });
  }

  async #answer({ operation, headers, params, out, encode, fail }: Exchange) {
    const call = callOf(headers.traceparent);
    const caller = String(headers['x-a2a-caller']);
    if (!params.pageToken) this.ledger.arrived(call, { agent: this.name, operation, caller });
    if (operation === 'ListTasks') return void out.end(encode(await this.#page(call, params.pageToken)));
    const script: Script | undefined = params.message && JSON.parse(params.message.parts[0].text);
    if (script?.fails) return fail();
    const id = script ? taskOf(script.call) : params.id;
    const contextId = params.message?.contextId ?? `context-of-${id}`;
    const status = (event: number, state: string) => {
      const parts = [{ text: `${call} ${event} ${'x'.repeat(script?.padding ?? 0)}` }];
      return { state: `TASK_STATE_${state}`, message: { messageId: `${call}-${event}`, role: 'ROLE_AGENT', parts } };
    };
    const task = (state: string) => ({ id, contextId, status: status(0, state) });
    if (!script) return void out.end(encode(task(operation === 'CancelTask' ? 'CANCELED' : 'COMPLETED')));
    if (operation === 'SendMessage') return void out.end(encode({ task: task('COMPLETED') }));
    if (out.destroyed) return;

    out.write(encode({ task: task('WORKING') }));
    let sent = 1;
    // Spread out, so that streams which were held together do not all speak at once.
    let wait = (call * 997) % (script.gapMs + 1);
    let since = Date.now();
    out.once('close', () => this.streams.delete(out));
    this.streams.set(out, (now) => {
      if (this.pace === 'held') since = now;
      else {
        for (; sent < script.events && (this.pace === 'hurried' || now - since >= wait); wait = script.gapMs) {
          const state = sent === script.events - 1 ? 'COMPLETED' : 'WORKING';
          out.write(encode({ statusUpdate: { taskId: id, contextId, status: status(sent++, state) } }));
          if (state === 'COMPLETED') out.end();
          since = now;
        }
      }
    });
  }

  /** A list has two pages, which name the tasks of the calls just before it, whoever made them. */
  async #page(call: number, token: string | undefined) {
    if (token) await this.midList.get(call)?.();
    const newest = call - (token ? PAGE_SIZE : 0) - 1;
    const tasks = Array.from({ length: PAGE_SIZE }, (_, at) => taskOf(newest - at)).map((id) => ({
      id,
      contextId: `context-of-${id}`,
      status: { state: 'TASK_STATE_WORKING' },
    }));
    return { tasks, nextPageToken: token ? '' : 'second', pageSize: PAGE_SIZE, totalSize: 2 * PAGE_SIZE };
  }

  #card() {
    const urls = { JSONRPC: `${this.url}/rpc`, 'HTTP+JSON': `${this.url}/rest`, GRPC: `127.0.0.1:${this.#ports[1]}` };
    const offer = ([protocolBinding, url]: string[]) => ({ url, protocolBinding, protocolVersion: '1.0' });
    return { ...CARD_BASICS, supportedInterfaces: Object.entries(urls).map(offer) };
  }
}
