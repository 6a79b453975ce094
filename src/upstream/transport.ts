export type ReplyHeaders = Record<string, string | string[] | undefined>;

/** A request as it leaves, with every header but `host` and the length. */
export interface TransportRequest {
  readonly method: string;
  readonly path: string;
  readonly headers: string[];
  readonly body: Buffer | null;
}

/** What a connection tells the call that it carries. Nothing follows `ended`, `broke` or `unsendable`. */
export interface TransportListener {
  /** The first byte is about to be written. */
  onRequestStart(): void;
  onResponseStart(status: number, headers: ReplyHeaders): void;
  /** Returns false to have reading stop until `Wire.resume`. */
  onResponseData(chunk: Buffer): boolean;
  onResponseEnd(trailers: ReplyHeaders | undefined): void;
  onTransportError(error: unknown): void;
  /** The request cannot be put into this version of HTTP, which is no fault of the agent's. */
  onInvalidRequest(error: unknown): void;
}

/** One call's hold on an HTTP/1.1 connection or an HTTP/2 stream. */
export interface TransportStream {
  resume(): void;
  /** The listener hears nothing more. */
  cancel(): void;
}
