import type { ServerHttp2Session } from 'node:http2';
import type { Socket } from 'node:net';
import type { Peer } from '../authn/peer.ts';
import type { Config } from '../config/config.ts';
import { SECOND } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import type { IncomingRequest } from '../gateway/http/request.ts';
import type { InFlightRequests } from '../gateway/in-flight.ts';

/** File handles reserved for the store, logs, health checks and the admin port. */
const RESERVED_FILES = 128;
/** How many connections above the limit are still accepted, so that they get a 503 that gives the reason. */
const OVERFLOW = 32;
const SWEEP_MS = 250;
const FILE_LIMIT = 'the open file limit';

/** One caller's connection. The idle deadline does not apply to HTTP/1.1, where Node enforces the timeouts. */
export class Connection {
  peer: Peer | undefined;
  session: ServerHttp2Session | undefined;
  /** When the connection will be closed if it stays idle, by `performance.now()`. */
  idleDeadline: number;
  streams = 0;
  /** HTTP/1.1 requests that wait for an earlier one's response to end. */
  pipelined = 0;
  /** Calls abandoned in the current second. */
  resets = 0;

  constructor(
    readonly socket: Socket,
    readonly overflow: Refusal | undefined,
    timeoutMs: number,
  ) {
    this.idleDeadline = performance.now() + timeoutMs;
  }
}

/** Receives the requests of the HTTP/1.1 and HTTP/2 servers. */
export type RequestHandler = (
  connection: Connection | undefined,
  request: IncomingRequest['request'],
  response: IncomingRequest['response'],
  upgrade?: IncomingRequest['upgrade'],
) => void;

/** Every open connection on every public listener. */
export class Connections {
  readonly #open = new Set<Connection>();
  /** A call through the gateway takes two handles, one to each side. */
  readonly #maxByFiles = Math.max(1, Math.floor((fileLimit() - RESERVED_FILES - OVERFLOW) / 2));
  readonly #timer = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  #sweeps = 0;

  constructor(private readonly requests: InFlightRequests) {}

  get count(): number {
    return this.#open.size;
  }

  get hasSessions(): boolean {
    return [...this.#open].some(({ session }) => session !== undefined);
  }

  /** The number of connections above which a listener closes new ones without a response. */
  acceptLimit(config: Config): number {
    return this.#limit(config) + OVERFLOW;
  }

  add(socket: Socket, config: Config): Connection {
    const limit = this.#limit(config);
    const by = limit === config.limits.connections ? 'limits.connections' : FILE_LIMIT;
    const overflow = this.#open.size < limit ? undefined : overloaded(`${limit} connections`, by);
    const connection = new Connection(socket, overflow, config.timeouts.headers);
    this.#open.add(connection);
    socket.on('close', () => this.#open.delete(connection));
    return connection;
  }

  /** One HTTP/2 connection carries many calls, and each of them takes a connection to its agent. */
  callOverflow(): Refusal | undefined {
    return this.requests.count < this.#maxByFiles ? undefined : overloaded(`${this.#maxByFiles} calls`, FILE_LIMIT);
  }

  /** Sends GOAWAY on every HTTP/2 connection. Calls in flight continue. */
  goAway(): void {
    for (const { session } of this.#open) session?.close();
  }

  close(): void {
    clearInterval(this.#timer);
    for (const { socket } of this.#open) socket.destroy();
  }

  #limit({ limits }: Config): number {
    return Math.min(limits.connections, this.#maxByFiles);
  }

  #sweep(): void {
    const now = performance.now();
    const newSecond = ++this.#sweeps % (SECOND / SWEEP_MS) === 0;
    for (const connection of this.#open) {
      if (newSecond) connection.resets = 0;
      if (connection.streams > 0 || now < connection.idleDeadline) continue;
      const { session, socket } = connection;
      // A GOAWAY first, so that a caller who is just starting a call knows that it is safe to retry.
      if (session && !session.closed) session.close();
      else if (session) session.destroy();
      else socket.destroy();
      connection.idleDeadline = now + SECOND;
    }
  }
}

function overloaded(what: string, by: string): Refusal {
  return new Refusal('overloaded', `the gateway has its limit of ${what} (${by}); retry in 1s`, {
    by,
    retryAfterSeconds: 1,
  });
}

function fileLimit(): number {
  // Without this, the report looks up the name of every socket.
  Object.assign(process.report, { excludeNetwork: true });
  const report = process.report.getReport() as { userLimits?: { open_files?: { soft: number | string } } };
  return Number(report.userLimits?.open_files?.soft) || Number.POSITIVE_INFINITY;
}
