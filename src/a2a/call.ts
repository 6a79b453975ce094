import type { JsonObject, Path } from '../core/json.ts';
import type { Dialect, Operation } from './operations.ts';
import type { Text } from './unparsed.ts';

/** A string in a request or reply, with the path by which it can be replaced. */
export interface FieldRef {
  readonly value: string;
  readonly path: Path;
}

/**
 * One part of a message, in any version. `extras` names its fields other than content and media type.
 * Its text or data may be `Unparsed`.
 */
export type Part = { readonly extras: readonly string[] } & (
  | { readonly kind: 'text'; readonly text: Text }
  | { readonly kind: 'data'; readonly data: unknown }
  | { readonly kind: 'file' }
  | { readonly kind: 'unknown' }
);

/** The message that a send carries. */
export interface MessageContent {
  readonly parts: readonly Part[];
  /** The message's metadata and the request's, where present. */
  readonly metadata: readonly JsonObject[];
  /** Fields of the request, message and configuration that A2A does not define, or that have an unusual value. */
  readonly unknownFields: readonly string[];
  readonly messagePath: Path;
  /** False if the caller asked the agent to return the task without waiting for it to finish. */
  readonly waits: boolean;
}

/** The metadata keys by which a caller names a skill. */
export const LABEL_KEYS: readonly string[] = ['skillId', 'skill_id', 'skill'];

/** A parsed request of any dialect. Later steps use this and never the wire format. */
export interface Call {
  readonly operation: Operation;
  readonly dialect: Dialect;
  readonly tenant: string;
  /** The task that the call is about, or that a send continues. */
  readonly taskId: string | undefined;
  /** False if the task id is written as `task_id`. Some agents ignore that form, and start a new task. */
  readonly isTaskIdPortable: boolean;
  /** The parameters whose whole value is `taskId`, unlike a resource name such as `tasks/{id}`. */
  readonly taskIdRefs: readonly FieldRef[];
  readonly referencedTaskIds: readonly string[];
  readonly context: FieldRef | undefined;
  /** Every skill label that the caller gave, in the header and in metadata. */
  readonly labels: readonly string[];
  /** Present on sends. */
  readonly content: MessageContent | undefined;
  /** Present on ListTasks. */
  readonly page:
    | { readonly size: number; readonly token: string; readonly sizePath: Path; readonly tokenPath: Path }
    | undefined;
  readonly webhooks: readonly FieldRef[];
  readonly fileUrls: readonly FieldRef[];
}

/** A task's state, by its name in 0.3. */
export type TaskState =
  | 'submitted'
  | 'working'
  | 'completed'
  | 'failed'
  | 'canceled'
  | 'rejected'
  | 'input-required'
  | 'auth-required'
  | 'unknown';

export function isTerminal(state: TaskState | undefined): boolean {
  return state === 'completed' || state === 'failed' || state === 'canceled' || state === 'rejected';
}
