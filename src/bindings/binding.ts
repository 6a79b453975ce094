import type { Endpoint } from '../a2a/card.ts';
import type { Document, Edit } from '../a2a/document.ts';
import type { Dialect, Operation, OperationName } from '../a2a/operations.ts';
import type { Envelope } from '../a2a/read-request.ts';
import type { Path } from '../core/json.ts';
import type { Refusal } from '../core/refusal.ts';
import type { Work } from '../core/work.ts';

export interface BindingRequest {
  readonly method: string;
  /** Below the binding's base URL, still encoded. */
  readonly path: string;
  /** With no `?`, and no credentials. */
  readonly query: string;
  readonly body: Buffer;
  readonly contentType: string;
  /** The `A2A-Version` header. */
  readonly version: string | undefined;
}

export interface EncodedRequest {
  readonly method: string;
  readonly path: string;
  readonly body: Buffer | null;
}

/** What a binding must know of an agent. */
export interface AgentInterface {
  readonly endpoints: readonly Endpoint[];
  /** Its extension methods, by JSON-RPC name. */
  readonly methods: ReadonlyMap<string, Operation>;
  readonly maxDepth: number;
}

export interface DecodedRequest extends Envelope {
  /** The request for the agent: the bytes that were checked, with these edits. */
  encode(endpoint: Endpoint, edits: readonly Edit[]): EncodedRequest;
}

/** A reply, or one event of a stream. */
export interface DecodedResponse {
  readonly document: Document;
  /** Whether it is the agent's own error. */
  readonly failed: boolean;
  readonly result: unknown;
  readonly path: Path;
}

/** A refusal, encoded for one binding. */
export interface ErrorResponse {
  readonly status: number;
  readonly contentType: string;
  readonly body: string;
  readonly trailers?: Readonly<Record<string, string>>;
}

/** The caller's side of a binding, for one request. It remembers what an error must repeat, such as the JSON-RPC id. */
export interface ServerCodec {
  /** Throws a refusal if the request is malformed or unknown. */
  decode(request: BindingRequest, agent: AgentInterface): Work<DecodedRequest>;
  /** Finds the id of a request that is refused before it is decoded. */
  peekRequestId?(body: Buffer): void;
  formatError(refusal: Refusal, message: string): ErrorResponse;
  /** The last event of an SSE stream that has already begun. */
  formatStreamError?(refusal: Refusal, message: string): string;
}

/** The agent's side of a binding. */
export interface ClientCodec {
  /** An encoded object with no fields. */
  readonly empty: Uint8Array;
  /** Throws if the bytes are not a reply in this binding. */
  decodeResponse(bytes: Buffer, status: number, operation: Operation, dialect: Dialect): Work<DecodedResponse>;
  /** A request that the gateway itself makes about a task. */
  encodeTaskRequest(
    operation: OperationName,
    endpoint: Endpoint,
    taskId: string,
  ): EncodedRequest & { readonly headers: string[] };
}

export const withQuery = (path: string, query: string): string => (query ? `${path}?${query}` : path);

/** The google.rpc.ErrorInfo by which 1.0 clients tell errors apart. */
export function errorInfo({ reason }: Refusal): { readonly reason: string; readonly domain: string } {
  if (reason === 'task_not_found') return { reason: 'TASK_NOT_FOUND', domain: 'a2a-protocol.org' };
  if (reason === 'unsupported_media') return { reason: 'CONTENT_TYPE_NOT_SUPPORTED', domain: 'a2a-protocol.org' };
  if (reason === 'invalid_params') return { reason: 'INVALID_PARAMS', domain: 'a2a-protocol.org' };
  return { reason: reason.toUpperCase(), domain: 'a2a-gateway' };
}

export const ERROR_INFO = 'type.googleapis.com/google.rpc.ErrorInfo';
