import type { Operation } from '../../a2a/operations.ts';
import type { Frame } from '../../bindings/framing.ts';
import { KEEP_ALIVE } from '../../bindings/sse.ts';
import { SECOND } from '../../core/clock.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { RequestContext } from '../context.ts';
import { replyHeaders, replyTrailers } from '../http/headers.ts';
import type { ReplyConsumer, ReplyHead } from './forwarder.ts';
import type { ReplyInspector } from './inspector.ts';

/** Writes an agent's reply to the caller, frame by frame. A plain reply is handled as a stream of one frame. */
export class Relay implements ReplyConsumer {
  /** The response headers, until they are sent. */
  #headers: string[] | undefined;
  /** Whether it is an open stream of A2A events. A download is not. */
  #isEventStream = false;
  #wroteAt = 0;
  /** When the agent's plain reply arrived. */
  #repliedAt: number | undefined;

  constructor(
    private readonly context: RequestContext,
    private readonly agent: string,
    private readonly operation: Operation,
    /** Absent for a declared route, whose reply is not read. */
    private readonly inspector: ReplyInspector | undefined,
    private readonly reauthorize: (() => Promise<void>) | undefined,
  ) {
    const { request } = context;
    request.record.overheadSeconds = (performance.now() - request.receivedAt) / SECOND;
    // A file from an agent must not run as a web page in the gateway's origin.
    if (!inspector)
      request.response.commonHeaders.push('x-content-type-options', 'nosniff', 'content-security-policy', 'sandbox');
  }

  onHead(head: ReplyHead): boolean {
    const { request, services } = this.context;
    const { headers } = head;
    const { kind } = head.framing;
    // In a gRPC reply that has only headers, they are really its trailers.
    this.#headers = replyHeaders(
      headers['grpc-status'] === undefined ? headers : { 'content-type': headers['content-type'] },
    );
    if (request.method !== 'POST' || kind === 'events') this.#headers.push('cache-control', 'no-store, no-transform');
    if (kind === 'whole' || (kind === 'grpc' && !this.operation.streams)) return false;

    const length = kind === 'opaque' ? headers['content-length'] : undefined;
    if (typeof length === 'string') this.#headers.push('content-length', length);
    this.#headers.push('x-accel-buffering', 'no');
    this.#begin(head);
    request.response.flush();
    this.#wroteAt = performance.now();
    if (this.reauthorize) request.checkEverySecond(this.reauthorize);
    this.#isEventStream = kind !== 'opaque';
    if (this.#isEventStream) services.metrics.streamOpened(this.agent);
    return true;
  }

  /** It runs for every event of every stream, so it creates a promise only when it has to wait. */
  onFrame(frame: Frame, head: ReplyHead): Promise<void> | undefined {
    if (this.#headers) this.#repliedAt = performance.now();
    const edited = frame.payload === undefined ? undefined : this.inspector?.inspect(frame.payload, head);
    if (edited instanceof Promise) return edited.then((payload) => this.#write(frame, payload, head));
    return this.#write(frame, edited, head);
  }

  onIdle(now: number): Promise<void> | undefined {
    const { response } = this.context.request;
    const { keepAlive } = this.context.snapshot.config.timeouts;
    if (response.framing !== 'events' || keepAlive === 0 || now - this.#wroteAt < keepAlive) return undefined;
    this.#wroteAt = now;
    return response.write(KEEP_ALIVE);
  }

  onEnd(head: ReplyHead, trailers: ReplyHeaders | undefined): void {
    const { response, record } = this.context.request;
    if (head.status >= 400 || (trailers && trailers['grpc-status'] !== '0')) record.outcome = 'agent_error';
    this.#begin(head);
    response.end(undefined, trailers && replyTrailers(this.inspector?.trailers(trailers) ?? trailers));
    if (this.#repliedAt === undefined) return;
    record.overheadSeconds = (record.overheadSeconds ?? 0) + (performance.now() - this.#repliedAt) / SECOND;
  }

  onClose(): void {
    const { request, services } = this.context;
    if (this.#isEventStream) services.metrics.streamClosed(this.agent);
    if (!request.reachedAgent) request.record.overheadSeconds = undefined;
  }

  #begin({ framing, status }: ReplyHead): void {
    if (this.#headers) this.context.request.response.begin(framing.kind, status, this.#headers);
    this.#headers = undefined;
  }

  #write(frame: Frame, edited: Buffer | undefined, head: ReplyHead): Promise<void> | undefined {
    const { request, services } = this.context;
    const { response, record } = request;
    // The request may have been aborted, and answered, while the frame waited for the store.
    request.throwIfAborted();
    const bytes = edited ? head.framing.replace(frame, edited) : frame.bytes;
    if (head.framing.kind === 'whole') {
      const headers = this.#headers ?? [];
      this.#headers = undefined;
      return response.send(head.status, headers, bytes);
    }

    this.#begin(head);
    const written = response.write(bytes);
    if (!this.#isEventStream) return written;
    this.#wroteAt = performance.now();
    if (frame.payload === undefined) return written;
    if (record.events++ === 0) record.firstEventSeconds = (this.#wroteAt - request.startedAt) / SECOND;
    services.metrics.event(this.agent);
    if (this.inspector?.overBudget) throw this.inspector.overBudget;
    return written;
  }
}
