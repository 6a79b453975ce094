import type { ServerHttp2Session } from 'node:http2';
import type { Socket } from 'node:net';
import type { Peer } from '../authn/peer.ts';
import type { Config } from '../config/config.ts';
import { SECOND } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import type { IncomingRequest } from '../gateway/http/request.ts';
import type { InFlightRequests } from '../gateway/in-flight.ts';

/** File handles kept back for the store, logs, health checks and the admin port. */
const RESERVED_FILES = 128;
/** Connections past the limit that are still accepted, in order to be told why they get nothing. */
const OVERFLOW = 32;
const SWEEP_MS = 250;
const FILE_LIMIT = 'the open file limit';

/** One caller's connection. Node bounds HTTP/1.1 by itself, so the timing here is for the rest. */
export class Connection {
  peer: Peer | undefined;
  session: ServerHttp2Session | undefined;
  /** When it is closed for saying nothing, on the monotonic clock. */
  silentUntil: number;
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
    this.silentUntil = performance.now() + timeoutMs;
  }
}

/** How a protocol passes on a request that came over a connection. */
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
  readonly #byFiles = Math.max(1, Math.floor((fileLimit() - RESERVED_FILES - OVERFLOW) / 2));
  readonly #timer = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  #sweeps = 0;

  constructor(private readonly traffic: InFlightRequests) {}

  get count(): number {
    return this.#open.size;
  }

  get hasSessions(): boolean {
    return [...this.#open].some(({ session }) => session !== undefined);
  }

  /** The most that a listener should accept at all. */
  ceiling(config: Config): number {
    return this.#limit(config) + OVERFLOW;
  }

  add(socket: Socket, config: Config): Connection {
    const limit = this.#limit(config);
    const by = limit === config.limits.connections ? 'limits.connections' : FILE_LIMIT;
    const overflow = this.#open.size < limit ? undefined : full(`${limit} connections`, by);
    const connection = new Connection(socket, overflow, config.timeouts.headers);
    this.#open.add(connection);
    socket.on('close', () => this.#open.delete(connection));
    return connection;
  }

  /** One HTTP/2 connection carries many calls, and each of them takes a connection to its agent. */
  callOverflow(): Refusal | undefined {
    return this.traffic.inFlight < this.#byFiles ? undefined : full(`${this.#byFiles} calls`, FILE_LIMIT);
  }

  /** Tells HTTP/2 callers to take new calls elsewhere. Those in flight go on. */
  goAway(): void {
    for (const { session } of this.#open) session?.close();
  }

  close(): void {
    clearInterval(this.#timer);
    for (const { socket } of this.#open) socket.destroy();
  }

  #limit({ limits }: Config): number {
    return Math.min(limits.connections, this.#byFiles);
  }

  #sweep(): void {
    const now = performance.now();
    const newSecond = ++this.#sweeps % (SECOND / SWEEP_MS) === 0;
    for (const connection of this.#open) {
      if (newSecond) connection.resets = 0;
      if (connection.streams > 0 || now < connection.silentUntil) continue;
      const { session, socket } = connection;
      // A GOAWAY first, so that a caller who is just starting a call knows that it is safe to retry.
      if (session && !session.closed) session.close();
      else if (session) session.destroy();
      else socket.destroy();
      connection.silentUntil = now + SECOND;
    }
  }
}

function full(what: string, by: string): Refusal {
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
