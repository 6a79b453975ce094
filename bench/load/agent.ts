import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { encodeMessage, readMessages } from './http1.ts';
import { END_HEADERS, END_STREAM, FRAME, frame, headerBlock, openSession } from './http2.ts';
import { CUE, OTHER_SKILL, prose, rows, rpcResult, SENT, SKILL, task } from './messages.ts';

const GRPC_HEAD = headerBlock({ ':status': '200', 'content-type': 'application/grpc' });
const GRPC_TRAILERS = headerBlock({ 'grpc-status': '0' });
const GRPC_UNAVAILABLE = headerBlock({ ':status': '503' });
const STREAM_HEAD =
  'HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n';

const chunk = (text: string): string => `${text.length.toString(16)}\r\n${text}\r\n`;

/** The agent's end of an SSE stream. */
export class AgentStream {
  readonly #taskId = randomUUID();
  readonly #contextId = randomUUID();
  readonly #ids = `"taskId":"${this.#taskId}","contextId":"${this.#contextId}"`;

  constructor(private readonly socket: Socket) {}

  begin(): void {
    const working = rpcResult(`{"task":${task(this.#taskId, this.#contextId, 'WORKING')}}`);
    this.socket.write(STREAM_HEAD + chunk(`data: ${working}\n\n`), 'latin1');
  }

  /** Bytes are written as they are, since copying megabytes would hold up the callers in this process. */
  artifact(text: string | Buffer): void {
    const head = `data: {"jsonrpc":"2.0","id":1,"result":{"artifactUpdate":{${this.#ids},`;
    const before = `${head}"append":true,"artifact":{"artifactId":"answer","parts":[{"text":"`;
    const after = '"}]}}}}\n\n';
    if (typeof text === 'string') return void this.socket.write(chunk(before + text + after), 'latin1');
    for (const piece of [`${chunk(before)}${text.length.toString(16)}\r\n`, text, `\r\n${chunk(after)}`]) {
      this.socket.write(piece);
    }
  }

  complete(): void {
    const update = `{"statusUpdate":{${this.#ids},"status":{"state":"TASK_STATE_COMPLETED"}}}`;
    this.socket.end(chunk(`data: ${rpcResult(update)}\n\n`) + chunk(''), 'latin1');
  }
}

/**
 * An agent that answers a send at once with a new task in a new context, unless the message is a `cue`. It serves the
 * issuer's keys too.
 */
export class Agent {
  port = 0;
  #grpcPort = 0;
  /** A2A calls so far, and the bytes of their bodies over HTTP/1.1. */
  calls = 0;
  bytes = 0;
  onStream: ((stream: AgentStream) => void) | undefined;
  /** What ListTasks answers with, as JSON. */
  listing = '{}';
  /** The parts of large replies, by cue. Each is made once. */
  readonly #parts = new Map<string, Buffer>();
  readonly #held = new Set<Socket>();

  constructor(private readonly jwks: object) {}

  get url(): string {
    return `http://127.0.0.1:${this.port}`;
  }

  async start(): Promise<void> {
    this.port = await listen((socket) => this.#serveHttp1(socket));
    this.#grpcPort = await listen((socket) => this.#serveGrpc(socket));
  }

  /** Makes the large reply that this request asks for, if any, so that making it does not delay other calls later. */
  prepare(request: string): void {
    const cued = CUE.exec(request);
    if (cued) this.#partFor(cued);
  }

  /** Ends the calls that a cue left open. */
  release(): void {
    for (const socket of this.#held) socket.destroy();
    this.#held.clear();
  }

  #serveHttp1(socket: Socket): void {
    let firstLine = '';
    let start = '';
    readMessages(socket, {
      head: (head) => {
        firstLine = head.slice(0, head.indexOf('\r'));
        start = '';
      },
      data: (piece) => {
        this.bytes += piece.length;
        if (start.length < 200) start += piece;
      },
      end: () => {
        const cued = CUE.exec(start);
        if (cued) return this.#obey(socket, cued);
        const body = firstLine.startsWith('GET') ? this.#page(firstLine) : this.#answer(firstLine, start);
        if (body === undefined) return this.onStream?.(new AgentStream(socket));
        socket.write(encodeMessage('HTTP/1.1 200 OK', { 'content-type': 'application/json' }, body), 'latin1');
      },
    });
  }

  #obey(socket: Socket, cued: RegExpExecArray): void {
    this.calls++;
    const [, what] = cued;
    if (what === 'fail') return void socket.write(encodeMessage('HTTP/1.1 503 Service Unavailable', {}, ''));
    if (what === 'idle') new AgentStream(socket).begin();
    if (what === 'idle' || what === 'hang') return void this.#held.add(socket);
    const part = this.#partFor(cued);
    const [before = '', after = ''] = SENT.jsonrpc(randomUUID(), randomUUID()).split(/\{"text":.*?\}/);
    const length = before.length + part.length + after.length;
    const head = `HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: ${length}\r\n\r\n`;
    for (const piece of [head + before, part, after]) socket.write(piece);
  }

  #partFor([cue, what, bytes]: RegExpExecArray): Buffer {
    const make = (): object => (what === 'rows' ? rows(Number(bytes)) : { text: prose(Number(bytes)) });
    const part = this.#parts.get(cue) ?? Buffer.from(JSON.stringify(make()));
    this.#parts.set(cue, part);
    return part;
  }

  /** Returns `undefined` if the answer is a stream. */
  #answer(firstLine: string, body: string): string | undefined {
    this.calls++;
    if (firstLine.includes('/message:send')) return SENT.rest(randomUUID(), randomUUID());
    const method = /"method":"(\w+)"/.exec(body)?.[1];
    if (method === 'SendMessage') return SENT.jsonrpc(randomUUID(), randomUUID());
    if (method === 'ListTasks') return rpcResult(this.listing);
    const id = /"id":"([\w-]+)"/.exec(body)?.[1] ?? '';
    if (method === 'GetTask') return rpcResult(task(id, randomUUID()));
    if (method === 'CancelTask') return rpcResult(task(id, randomUUID(), 'CANCELED'));
    return undefined;
  }

  #serveGrpc(socket: Socket): void {
    const write = openSession(socket, 'server', (stream, body) => {
      this.calls++;
      if (CUE.exec(body)?.[1] === 'fail') {
        return write(frame(FRAME.headers, END_HEADERS | END_STREAM, stream, GRPC_UNAVAILABLE));
      }
      write(frame(FRAME.headers, END_HEADERS, stream, GRPC_HEAD));
      write(frame(FRAME.data, 0, stream, SENT.grpc(randomUUID(), randomUUID())));
      write(frame(FRAME.headers, END_HEADERS | END_STREAM, stream, GRPC_TRAILERS));
    });
  }

  #page(firstLine: string): string {
    if (firstLine.includes('/jwks.json')) return JSON.stringify(this.jwks);
    const urls = { JSONRPC: `${this.url}/rpc`, 'HTTP+JSON': `${this.url}/rest`, GRPC: `127.0.0.1:${this.#grpcPort}` };
    return JSON.stringify({
      name: 'Sales',
      description: 'Quotes prices and makes refunds.',
      version: '1.0.0',
      supportedInterfaces: Object.entries(urls).map(([protocolBinding, url]) => {
        return { url, protocolBinding, protocolVersion: '1.0' };
      }),
      capabilities: { streaming: true },
      defaultInputModes: ['text/plain'],
      defaultOutputModes: ['text/plain'],
      skills: [SKILL, OTHER_SKILL].map((id) => ({ id, name: id, description: id, tags: ['sales'] })),
    });
  }
}

async function listen(serve: (socket: Socket) => void): Promise<number> {
  // A proxy may reset its idle connections. One that was in use fails at the caller.
  const server = createServer({ noDelay: true }, (socket) => serve(socket.on('error', () => {}).unref()));
  await once(server.listen({ host: '127.0.0.1', port: 0, backlog: 4096 }).unref(), 'listening');
  return (server.address() as AddressInfo).port;
}
