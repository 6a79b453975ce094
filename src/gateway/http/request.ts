import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { AuthRequest, Peer } from '../../authn/peer.ts';
import type { ServerCodec } from '../../bindings/binding.ts';
import { RestServerCodec } from '../../bindings/rest.ts';
import type { Config } from '../../config/config.ts';
import type { Limits } from '../../config/schema/limits.ts';
import { ByteBuffer } from '../../core/byte-buffer.ts';
import { formatDuration } from '../../core/clock.ts';
import { Refusal } from '../../core/refusal.ts';
import { SMALL_REQUEST_BYTES } from '../capacity/holdings.ts';
import type { Party } from '../capacity/party.ts';
import { backlogFull } from '../capacity/refusals.ts';
import { ABANDONED, InFlightRequest, type InFlightRequests } from '../in-flight.ts';
import { checkHeaders, checkPath, repeatedHeader } from './request-check.ts';
import { HttpResponse } from './response.ts';

export interface CallerConnection {
  /** Whose turns its requests wait for, until they are authenticated. */
  readonly party: Party;
  /** Counts the connection as this party's, unless it is another's already. Returns a refusal if there is no room. */
  claim(party: Party, limits: Limits): Refusal | undefined;
}

/** A request as a listener passes it on. HTTP/2 comes through Node's compatibility API, with the same interface. */
export interface IncomingRequest {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  readonly peer: Peer;
  /** What the listener serves, if not everything: one agent's gRPC, or the webhook relay. */
  readonly only: { readonly agent: string } | 'relay' | undefined;
  readonly connection: CallerConnection;
  readonly upgrade?: { readonly socket: Duplex; readonly head: Buffer };
}

/** A sender with more requests than this in the backlog loses the connection on which one is refused. */
const FLOOD = 128;
/** Handling one chunk takes about as long as reading this many bytes. */
const CHUNK_COST = 256;
const NO_BODY = Buffer.alloc(0);
const PLAIN_JSON = new RestServerCodec();

/** A caller's request, from its arrival until its response has closed. */
export class HttpRequest extends InFlightRequest implements AuthRequest {
  readonly response: HttpResponse;
  readonly headers: IncomingHttpHeaders;
  readonly method: string;
  readonly path: string;
  readonly query: string;
  readonly peer: Peer;
  /** Formats refusals. The router sets it once the binding is known. */
  codec: ServerCodec = PLAIN_JSON;
  /** When the last byte of the request arrived. */
  receivedAt = this.startedAt;
  #repeatedHeaders: ReadonlySet<string> | undefined;
  #body: Promise<Buffer> | undefined;
  #isPaced = false;

  constructor(
    readonly incoming: IncomingRequest,
    all: InFlightRequests,
    time: number,
    stalledReaderMs: number,
  ) {
    super(all, time, incoming.connection.party);
    const { request, response, peer } = incoming;
    const { url = '', method = '' } = request;
    const mark = url.indexOf('?');
    this.path = mark === -1 ? url : url.slice(0, mark);
    this.query = mark === -1 ? '' : url.slice(mark + 1);
    this.method = method;
    this.headers = request.headers;
    this.peer = peer;
    this.response = new HttpResponse(incoming, this.record, all, stalledReaderMs);
    response.on('close', () => {
      this.close();
      all.backlog.delete(this);
      this.response.onClose();
      if (!this.response.ended) this.abort(ABANDONED);
    });
  }

  /** Puts a request that is not admitted in the backlog, as this party's. */
  waitAs(party: Party): void {
    if (this.holdings.isAdmitted || !this.all.open.has(this)) return;
    this.holdings.party = party;
    this.all.addToBacklog(this, party);
  }

  get isFlooding(): boolean {
    return !this.holdings.isAdmitted && this.all.backlog.sizeOf(this.holdings.party.caller) > FLOOD;
  }

  /** Counts the request and its connection as this party's, or returns the reason why there is no room for them. */
  admit(party: Party, limits: Limits, maxInFlight: number): Refusal | undefined {
    this.throwIfAborted();
    if (this.holdings.isAdmitted) return undefined;
    this.holdings.party = party;
    const refusal = this.holdings.checkRoom(limits, maxInFlight) ?? this.#claimConnection(party, limits);
    if (!refusal) this.#leaveBacklog();
    return refusal;
  }

  /** Admits a cancellation for which `admit` had no room. Returns false if the caller has too many of those. */
  admitCancel(): boolean {
    const hasRoom = this.holdings.takeCancelRoom();
    if (hasRoom) this.#leaveBacklog();
    return hasRoom;
  }

  /** Called when the backlog is full. */
  evict(): void {
    this.abort(backlogFull());
    this.response.dropIfUnread();
  }

  /** The checks that apply to every request, whatever its route. */
  validate({ limits }: Config): void {
    this.#repeatedHeaders = checkHeaders(this.headers, this.incoming.request.rawHeaders, limits);
    checkPath(this.path);
  }

  /** The host name that was asked for. It selects an agent, and grants nothing. */
  get host(): string {
    return String(this.headers[':authority'] ?? this.headers.host ?? '')
      .replace(/:\d*$/, '')
      .toLowerCase();
  }

  header(name: string): string | undefined {
    if (this.#repeatedHeaders?.has(name)) throw repeatedHeader(name);
    const value = this.headers[name];
    return typeof value === 'string' ? value : undefined;
  }

  /** The body is received once. Later calls return the same bytes, until `dropBody`. */
  async readBody(
    config: Config,
    maxBytes = config.limits.requestBytes,
    timeoutMs = config.timeouts.body,
  ): Promise<Buffer> {
    const body = this.incoming.upgrade ? NO_BODY : await (this.#body ??= this.#receive(config, maxBytes, timeoutMs));
    this.#checkSize(body.length, maxBytes);
    return body;
  }

  /** Lets the body be freed, since a stream may stay open for hours. */
  dropBody(): void {
    this.#body = Promise.resolve(NO_BODY);
  }

  /** Reads the rest of a refused request, so that its connection can be used again, and drops it. */
  discardBody(): void {
    if (!this.incoming.request.complete && !this.incoming.upgrade) this.#paceReading();
  }

  override tick(now: number): void {
    this.response.tick(now);
    super.tick(now);
  }

  #claimConnection(party: Party, limits: Limits): Refusal | undefined {
    const refusal = this.incoming.connection.claim(party, limits);
    if (refusal) this.response.closeConnectionAfterwards();
    return refusal;
  }

  #leaveBacklog(): void {
    this.all.backlog.delete(this);
    this.holdings.admit();
  }

  /** While the gateway is busy, a large body is read one chunk in each of its caller's turns. */
  #paceReading(): void {
    if (this.#isPaced) return;
    this.#isPaced = true;
    const { request } = this.incoming;
    let cost = 0;
    request.on('data', (chunk: Buffer) => {
      const turn = (cost += chunk.length + CHUNK_COST) > SMALL_REQUEST_BYTES ? this.waitIfBusy() : undefined;
      if (!turn) return;
      request.pause();
      void turn.then(() => request.resume());
    });
  }

  #checkSize(bytes: number, maxBytes: number): void {
    const { method } = this;
    if (bytes > 0 && /^(GET|HEAD|DELETE)$/.test(method))
      throw new Refusal('invalid_request', `a ${method} request has no body`);
    if (bytes <= maxBytes) return;
    throw new Refusal('too_large', `the request is larger than ${maxBytes} bytes (limits.requestBytes)`);
  }

  #receive({ limits }: Config, maxBytes: number, timeoutMs: number): Promise<Buffer> {
    const { request } = this.incoming;
    return new Promise((resolve, reject) => {
      const body = new ByteBuffer();
      const deadline = performance.now() + timeoutMs;
      const stop = (): void => {
        this.doneWaiting();
        request.off('data', onData).off('end', onEnd);
      };
      const abort = (reason: unknown): void => {
        stop();
        this.holdings.holdRequest(0, limits);
        reject(reason);
      };
      const onData = (chunk: Buffer): void => {
        try {
          body.push(chunk);
          this.#checkSize(body.length, maxBytes);
          this.holdings.holdRequest(body.length, limits);
        } catch (error) {
          abort(error);
        }
      };
      const onEnd = (): void => {
        stop();
        this.receivedAt = performance.now();
        resolve(this.waitIfBusy()?.then(() => body.take()) ?? body.take());
      };
      const tick = (now: number): void => {
        if (now < deadline) return;
        if (request.httpVersionMajor === 1) this.response.closeConnectionAfterwards();
        abort(new Refusal('caller_too_slow', `the body took longer than ${formatDuration(timeoutMs)} (timeouts.body)`));
      };
      this.#checkSize(Number(this.headers['content-length'] ?? 0), maxBytes);
      this.waitFor({ tick, abort });
      request.on('data', onData).on('end', onEnd);
      this.#paceReading();
    });
  }
}
