export type ReplyHeaders = Record<string, string | string[] | undefined>;

/** An outgoing request, with every header but `host` and the length. */
export interface TransportRequest {
  readonly method: string;
  /** With its query. */
  readonly path: string;
  readonly headers: string[];
  readonly body: Buffer | null;
}

/** The events of one call. The last is `onResponseEnd`, `onTransportError` or `onInvalidRequest`. */
export interface TransportListener {
  /** The first byte is about to be written. */
  onRequestStart(): void;
  onResponseStart(status: number, headers: ReplyHeaders): void;
  /** Returns false to stop reading until `TransportStream.resume` is called. */
  onResponseData(chunk: Buffer): boolean;
  onResponseEnd(trailers: ReplyHeaders | undefined): void;
  onTransportError(error: unknown): void;
  /** The request cannot be encoded in this version of HTTP. It does not count as a failure of the agent. */
  onInvalidRequest(error: unknown): void;
}

/** The HTTP/1.1 connection or HTTP/2 stream that carries one call. */
export interface TransportStream {
  resume(): void;
  /** The listener gets no more events. */
  cancel(): void;
}
