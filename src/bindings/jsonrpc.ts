import { FieldReader, FieldSet, normalizeKey } from '../a2a/fields.ts';
import { JsonDocument } from '../a2a/json.ts';
import { type Version, WIRE_METHODS, type WireMethod, wireMethod } from '../a2a/operations.ts';
import { isList, isText, pick } from '../a2a/unparsed.ts';
import { quote, REASONS, type Reason, Refusal } from '../core/refusal.ts';
import { unpaced, type Work } from '../core/work.ts';
import {
  type AgentInterface,
  type BindingRequest,
  type ClientCodec,
  type DecodedRequest,
  ERROR_INFO,
  type ErrorResponse,
  errorInfo,
  type ServerCodec,
  withQuery,
} from './binding.ts';
import { JSON_TYPE, readJsonBody } from './json-body.ts';
import { tenantsIn } from './query.ts';
import { errorEvent, SSE_TYPE } from './sse.ts';

const JSONRPC_METHODS: ReadonlyMap<string, WireMethod> = new Map(
  WIRE_METHODS.filter(({ binding }) => binding === 'jsonrpc').map((wire) => [wire.method, wire]),
);

const A2A_METHODS = new Set([...JSONRPC_METHODS.keys(), 'tasks/list'].map(normalizeKey));

/** Whether some agent could take this for an A2A method. */
export const mayBeA2aMethod = (method: string): boolean => A2A_METHODS.has(normalizeKey(method));

const ENVELOPE = new FieldSet('jsonrpc', 'id', 'method', 'params');
const PARAMS = ['params'];
const RESULT = ['result'];
const REPLY_KEYS = ['jsonrpc', 'result', 'error'];

/** An agent returns these errors with HTTP 200, so the gateway does too. */
const SENT_WITH_200: ReadonlySet<Reason> = new Set(['task_not_found', 'unknown_method', 'invalid_params']);

export class JsonRpcServerCodec implements ServerCodec {
  /** The request's id as JSON text, in which a large number stays exact. */
  #id = 'null';
  #version: Version | undefined;
  #streams = false;

  /** @param bare The 0.2 JavaScript client reads an error on a 4xx only if it has no envelope. */
  constructor(private readonly bare = false) {}

  *decode(request: BindingRequest, agent: AgentInterface): Work<DecodedRequest> {
    if (request.method !== 'POST') throw new Refusal('invalid_request', 'JSON-RPC calls are made with POST');
    const document = yield* readJsonBody(request, agent.maxDepth);
    yield* this.#keepId(document);
    const envelope = readEnvelope(document.value);
    const method = envelope.text('method') as string;
    const known = JSONRPC_METHODS.get(method);
    const operation = known?.operation ?? agent.methods.get(method);
    if (!operation) throw new Refusal('unknown_method', `Method not found: ${quote(method)}`);
    this.#version = known?.version ?? (request.version?.startsWith('1') ? '1.0' : '0.3');
    this.#streams = operation.streams;

    const { query, body } = request;
    return {
      operation,
      dialect: known ?? { binding: 'jsonrpc', version: this.#version },
      document,
      params: envelope.get('params'),
      paramsPath: PARAMS,
      url: { tenants: tenantsIn(query) },
      encode: ({ path }, edits) => ({
        method: 'POST',
        path: withQuery(path || '/', query),
        body: edits.length > 0 ? unpaced(document.edit(edits)) : body,
      }),
    };
  }

  peekRequestId(body: Buffer): void {
    if (this.#id !== 'null') return;
    try {
      unpaced(this.#keepId(unpaced(JsonDocument.check(body, 64))));
    } catch {
      // With no id to be found, the refusal carries null.
    }
  }

  formatError(refusal: Refusal, message: string): ErrorResponse {
    const status = SENT_WITH_200.has(refusal.reason) ? 200 : REASONS[refusal.reason].http;
    const error = this.#error(refusal, message);
    const body = this.bare && status !== 200 ? `{"error":${error}}` : this.#enveloped(error);
    // Before 1.0, a client that gets a 200 to a streaming call reads nothing but events.
    const asEvent = status === 200 && this.#streams && this.#version !== '1.0';
    return { status, contentType: asEvent ? SSE_TYPE : JSON_TYPE, body: asEvent ? errorEvent(body) : body };
  }

  formatStreamError(refusal: Refusal, message: string): string {
    return errorEvent(this.#enveloped(this.#error(refusal, message)));
  }

  #enveloped(error: string): string {
    return `{"jsonrpc":"2.0","id":${this.#id},"error":${error}}`;
  }

  #error(refusal: Refusal, message: string): string {
    const data = this.#version === '1.0' ? [{ '@type': ERROR_INFO, ...errorInfo(refusal) }] : undefined;
    return JSON.stringify({ code: REASONS[refusal.reason].jsonRpc, message, data });
  }

  *#keepId(document: JsonDocument): Work<void> {
    const id = (yield* pick(document.value, ['id']))?.id;
    if (typeof id === 'string' || Number.isSafeInteger(id)) this.#id = JSON.stringify(id);
    else if (typeof id === 'number') this.#id = (yield* document.source(['id'])) ?? 'null';
  }
}

function readEnvelope(value: unknown): FieldReader {
  const refuse = (fault: string): never => {
    throw new Refusal('invalid_request', fault);
  };
  if (isList(value)) refuse('JSON-RPC batches are not part of A2A; send one call at a time');
  let envelope: FieldReader;
  try {
    envelope = new FieldReader(value, ENVELOPE, ['the request']);
  } catch (error) {
    if ((error as Refusal).reason === 'too_large') throw error;
    return refuse((error as Refusal).message);
  }
  // 0.1 gave `jsonrpc` a default, so its clients may leave it out.
  if ((envelope.get('jsonrpc') ?? '2.0') !== '2.0') refuse('jsonrpc must be "2.0"');
  if (!isText(envelope.get('method'))) refuse('method must be a string');
  const id = envelope.get('id');
  if (id === undefined) refuse('the request has no id, and JSON-RPC notifications are not part of A2A');
  if (!isText(id) && typeof id !== 'number') refuse('id must be a string or a number');
  return envelope;
}

export const jsonRpcClientCodec: ClientCodec = {
  empty: Buffer.from('{}'),

  *decodeResponse(bytes, status) {
    const document = yield* JsonDocument.parse(bytes);
    const value = yield* pick(document.value, REPLY_KEYS);
    const failed = status >= 400 || value?.error != null;
    if (!value || !(failed || 'result' in value || 'jsonrpc' in value)) throw new Error('it is not JSON-RPC');
    return { document, failed, result: value.result, path: RESULT };
  },

  encodeTaskRequest(operation, endpoint, id) {
    const params = { id, tenant: endpoint.tenant || undefined };
    const call = { jsonrpc: '2.0', id: 'gateway', method: wireMethod(operation, endpoint).method, params };
    const headers = ['content-type', JSON_TYPE, 'a2a-version', endpoint.version];
    return { method: 'POST', path: endpoint.path || '/', headers, body: Buffer.from(JSON.stringify(call)) };
  },
};
