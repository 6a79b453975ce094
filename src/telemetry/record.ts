import type { TaskState } from '../a2a/call.ts';
import type { Binding, Version } from '../a2a/operations.ts';
import type { Refusal } from '../core/refusal.ts';

/**
 * How a call ended. `agent_error` is the agent's own error reply, whatever its HTTP status; `refused` is the gateway's
 * refusal; `failed` is a fault of the agent, the store or the gateway; `abandoned` is a caller that left first.
 */
export type Outcome = 'ok' | 'agent_error' | 'refused' | 'failed' | 'abandoned';

const NONE: readonly string[] = [];

/**
 * What is known of one call. The pipeline fills it in as it goes, and hands it to the audit log, the metrics and the
 * trace when the call ends. A field stays undefined if the call never got that far.
 *
 * `agent`, `org`, `operation` and `skill` become metric labels, so they must come from the config, a card or a fixed
 * list, never from the request.
 */
export class CallRecord {
  /** Set for a call that the gateway makes itself, such as cancelling a task. */
  initiator: 'gateway' | undefined = undefined;
  agent: string | undefined = undefined;
  caller: string | undefined = undefined;
  org: string | undefined = undefined;
  /** The kind of credential, such as `key` or `token:corp`. */
  credential: string | undefined = undefined;
  credentialIds: readonly string[] | undefined = undefined;
  address: string | undefined = undefined;
  operation: string | undefined = undefined;
  binding: Binding | undefined = undefined;
  version: Version | undefined = undefined;
  skill: string | undefined = undefined;
  /** May be the caller's own text. */
  taskId: string | undefined = undefined;
  /** The rule that allowed the call. */
  rule: string | undefined = undefined;
  /** Shadow rules and limits that would have changed the decision. */
  shadowed: readonly string[] = NONE;
  /** The HTTP status sent, or 0 if none was. */
  status = 0;
  outcome: Outcome = 'ok';
  refusal: Refusal | undefined = undefined;
  /** The last state in which the call showed its task. */
  taskState: TaskState | undefined = undefined;
  tokens = 0;
  tokensEstimated = false;
  events = 0;
  seconds = 0;
  firstEventSeconds: number | undefined = undefined;
  /** The part of `seconds` that was the gateway's own work, for a call that was forwarded. */
  overheadSeconds: number | undefined = undefined;
  /** May be the caller's own text. */
  traceparent: string | undefined = undefined;
  instance: string | undefined = undefined;

  /** `id` is the request id, and `time` is when the call arrived, by the wall clock. */
  constructor(
    public id = '',
    public time = 0,
  ) {}
}
