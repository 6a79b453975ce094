import type { Attempt } from './caller.ts';

/** The error codes of one reason in each binding. `grpc` is also the `status` of a REST error. */
interface Codes {
  readonly http: number;
  readonly jsonRpc: number;
  readonly grpc: GrpcStatus;
}

export const GRPC_CODES = {
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  NOT_FOUND: 5,
  PERMISSION_DENIED: 7,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  UNAUTHENTICATED: 16,
} as const;
type GrpcStatus = keyof typeof GRPC_CODES;

/** A2A assigns no JSON-RPC code to a gateway's refusals. Like the Go SDK, use -31000 minus the HTTP status. */
const gateway = (http: number, grpc: GrpcStatus): Codes => ({ http, jsonRpc: -31000 - http, grpc });
const protocol = (http: number, jsonRpc: number, grpc: GrpcStatus): Codes => ({ http, jsonRpc, grpc });

const unauthenticated = gateway(401, 'UNAUTHENTICATED');
const forbidden = gateway(403, 'PERMISSION_DENIED');
const overLimit = gateway(429, 'RESOURCE_EXHAUSTED');
const badGateway = gateway(502, 'UNAVAILABLE');
const unavailable = gateway(503, 'UNAVAILABLE');

/** Every reason the gateway has to refuse a call. Logs and metrics use these words. */
export const REASONS = {
  no_credential: unauthenticated,
  bad_credential: unauthenticated,
  insufficient_credential: unauthenticated,

  missing_scope: forbidden,
  not_allowed: forbidden,
  skill_not_allowed: forbidden,
  contract_not_met: forbidden,
  webhook_not_allowed: forbidden,
  file_url_not_allowed: forbidden,

  quota_exceeded: overLimit,
  task_budget_spent: overLimit,
  too_many_in_flight: overLimit,
  throttled: overLimit,

  too_large: gateway(413, 'RESOURCE_EXHAUSTED'),
  headers_too_large: gateway(431, 'RESOURCE_EXHAUSTED'),
  caller_too_slow: gateway(408, 'DEADLINE_EXCEEDED'),
  loop: gateway(508, 'FAILED_PRECONDITION'),

  agent_unreachable: badGateway,
  agent_bad_reply: badGateway,
  agent_rejected_gateway: badGateway,
  agent_unavailable: unavailable,
  agent_timeout: gateway(504, 'DEADLINE_EXCEEDED'),
  store_unavailable: unavailable,
  issuer_unavailable: unavailable,
  audit_unavailable: unavailable,
  overloaded: unavailable,
  shutting_down: unavailable,

  task_not_found: protocol(404, -32001, 'NOT_FOUND'),
  parse_error: protocol(400, -32700, 'INVALID_ARGUMENT'),
  invalid_request: protocol(400, -32600, 'INVALID_ARGUMENT'),
  unsupported_media: protocol(415, -32005, 'INVALID_ARGUMENT'),
  unknown_method: protocol(404, -32601, 'UNIMPLEMENTED'),
  unknown_route: protocol(404, -32601, 'UNIMPLEMENTED'),
  invalid_params: protocol(400, -32602, 'INVALID_ARGUMENT'),
  internal: protocol(500, -32603, 'INTERNAL'),
} as const satisfies Record<string, Codes>;

export type Reason = keyof typeof REASONS;

export interface RefusalOptions {
  /** For the operator alone (audit log, `why`): may name addresses, rules and files, never a secret. */
  readonly detail?: string;
  /** What the operator can change to let such a call through. */
  readonly fix?: string;
  /** The name of the rule or limit that refused. */
  readonly by?: string;
  /** For the operator alone: who failed to authenticate. */
  readonly attempt?: Attempt;
  readonly retryAfterSeconds?: number;
  /** More response headers, by lower-case name. */
  readonly headers?: Readonly<Record<string, string>>;
  readonly cause?: unknown;
}

/** A call that the gateway will not complete. The caller reads `message`, so it must not reveal anything internal. */
export class Refusal extends Error {
  readonly reason: Reason;
  readonly options: RefusalOptions;

  constructor(reason: Reason, message: string, options: RefusalOptions = {}) {
    // A refusal is expected and needs no stack trace, which would take about 9 µs to capture.
    const limit = Error.stackTraceLimit;
    Error.stackTraceLimit = 0;
    super(message);
    Error.stackTraceLimit = limit;
    this.reason = reason;
    this.options = options;
  }
}

/** Any other error is a bug. Its message goes only to the operator. */
export function asRefusal(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  return new Refusal('internal', 'the gateway failed to handle this call', { detail: messageOf(error), cause: error });
}

export function messageOf(error: unknown): string {
  // Trying several addresses fails with an error that has no message of its own.
  if (error instanceof AggregateError) return error.errors.map(messageOf).join('; ');
  return error instanceof Error ? error.message.trim() : String(error);
}

/** Shortens and quotes untrusted text for use in a message. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 80 ? `${text.slice(0, 80)}...` : text);
}
