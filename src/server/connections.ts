import type { ServerHttp2Session } from 'node:http2';
import type { Socket } from 'node:net';
import type { Peer } from '../authn/peer.ts';
import type { Config } from '../config/config.ts';
import type { Limits } from '../config/schema/limits.ts';
import { SECOND } from '../core/clock.ts';
import type { Refusal } from '../core/refusal.ts';
import { EvictionQueue } from '../gateway/capacity/eviction-queue.ts';
import { FairShare } from '../gateway/capacity/fair-share.ts';
import { capByOpenFiles, SPARE_CONNECTIONS } from '../gateway/capacity/open-files.ts';
import { type Party, unknownParty } from '../gateway/capacity/party.ts';
import { shareUsed } from '../gateway/capacity/refusals.ts';
import type { TurnQueue } from '../gateway/capacity/turn-queue.ts';
import type { CallerConnection, IncomingRequest } from '../gateway/http/request.ts';

const SWEEP_MS = 250;
const OVERRUN = { streams: 8, waiting: 1024 };

/** One caller's connection. The idle deadline does not apply to HTTP/1.1, where Node enforces the timeouts. */
export class Connection implements CallerConnection {
  peer: Peer | undefined;
  session: ServerHttp2Session | undefined;
  /** Its address at first, and then the party of the first call that is admitted on it. */
  party: Party;
  isOwned = false;
  /** When the connection will be closed if it stays idle, by `performance.now()`. */
  idleDeadline = Number.POSITIVE_INFINITY;
  streams = 0;
  /** HTTP/1.1 requests that wait for an earlier one's response to end. */
  pipelined = 0;
  /** Calls abandoned in the current second. */
  resets = 0;

  constructor(
    /** With TLS, this is the TCP socket until the handshake has ended. */
    public socket: Socket,
    private readonly all: Connections,
  ) {
    this.party = unknownParty(socket.remoteAddress ?? '');
  }

  /** Whether it brings requests faster than its party's turns can take them. */
  get isOverrunning(): boolean {
    return this.streams > OVERRUN.streams && this.all.turns.lengthOf(this.party) > OVERRUN.waiting;
  }

  claim(party: Party, limits: Limits): Refusal | undefined {
    return this.isOwned ? undefined : this.all.assign(this, party, limits);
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
  readonly #owned = new FairShare();
  /** By address. They are closed to make room, so a sender with no access cannot keep others from connecting. */
  readonly #unowned = new EvictionQueue<Connection>();
  readonly #timer = setInterval(() => this.#sweep(), SWEEP_MS).unref();
  #sweeps = 0;

  constructor(readonly turns: TurnQueue) {}

  get count(): number {
    return this.#open.size;
  }

  get hasSessions(): boolean {
    return [...this.#open].some(({ session }) => session !== undefined);
  }

  add(socket: Socket, { limits }: Config): Connection {
    const connection = new Connection(socket, this);
    this.#open.add(connection);
    this.#unowned.add(connection, connection.party.caller);
    socket.on('close', () => this.#remove(connection));
    const isFull = this.#open.size > capByOpenFiles(limits, 'connections').max + SPARE_CONNECTIONS;
    const evicted = isFull ? this.#unowned.evict() : undefined;
    if (evicted) this.#remove(evicted);
    evicted?.socket.destroy();
    return connection;
  }

  assign(connection: Connection, party: Party, limits: Limits): Refusal | undefined {
    if (!this.#open.has(connection)) return undefined;
    const { max, by } = capByOpenFiles(limits, 'connections');
    if (!this.#owned.fits(party, 1, max)) return shareUsed(party, `the gateway's ${max} connections`, by);
    this.#unowned.delete(connection);
    this.#owned.add(party, 1);
    connection.party = party;
    connection.isOwned = true;
    return undefined;
  }

  /** Sends GOAWAY on every HTTP/2 connection. Calls in flight continue. */
  goAway(): void {
    for (const { session } of this.#open) session?.close();
  }

  close(): void {
    clearInterval(this.#timer);
    for (const { socket } of this.#open) socket.destroy();
  }

  #remove(connection: Connection): void {
    if (this.#open.delete(connection) && connection.isOwned) this.#owned.add(connection.party, -1);
    this.#unowned.delete(connection);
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
