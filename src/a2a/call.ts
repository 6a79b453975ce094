import type { JsonObject, Path } from '../core/json.ts';
import type { Dialect, Operation } from './operations.ts';

/** A string in a request or reply, and where it stands, so that it can be replaced. */
export interface FieldRef {
  readonly value: string;
  readonly path: Path;
}

/** One part of a message, in any version's shape. `extras` names what it holds beside its content and media type. */
export type Part = { readonly extras: readonly string[] } & (
  | { readonly kind: 'text'; readonly text: string }
  | { readonly kind: 'data'; readonly data: unknown }
  | { readonly kind: 'file' }
  | { readonly kind: 'unknown' }
);

/** What a send says to the agent. */
export interface MessageContent {
  readonly parts: readonly Part[];
  /** The message's metadata and the request's, where present. */
  readonly metadata: readonly JsonObject[];
  /** Fields of the request, its message and its configuration that A2A does not define or that hold something unusual. */
  readonly unknownFields: readonly string[];
  readonly messagePath: Path;
  /** False if the caller asked for the task at once. */
  readonly waits: boolean;
}

/** The metadata keys by which a caller names a skill. */
export const LABEL_KEYS: readonly string[] = ['skillId', 'skill_id', 'skill'];

/** A request of any dialect, read once. Nothing after the reader looks at the wire shape. */
export interface Call {
  readonly operation: Operation;
  readonly dialect: Dialect;
  readonly tenant: string;
  /** The task that the call is about, or that a send continues. */
  readonly taskId: string | undefined;
  /**
   * Whether every agent would read `taskId` as continuing that task. Some ignore its snake_case spelling and start
   * a new task instead.
   */
  readonly continuesForCertain: boolean;
  /** Where the parameters hold `taskId` by itself. */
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

/** A task's state, in the words of 0.3. */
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
