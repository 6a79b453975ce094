import { isObject, type JsonObject, type Path } from '../core/json.ts';
import type { FieldRef, TaskState } from './call.ts';
import { snakeCase } from './fields.ts';

/** A task, a message or an update from the agent, in any version's shape. */
export interface TaskEvent {
  readonly kind: 'task' | 'message' | 'status' | 'artifact';
  readonly taskId: string | undefined;
  readonly contextId: string | undefined;
  readonly state: TaskState | undefined;
  /** Wherever the agent may have reported its usage. */
  readonly metadata: readonly JsonObject[];
  /** How much the agent wrote, not counting history. */
  readonly textLength: number;
  readonly node: JsonObject;
  readonly path: Path;
}

const withSnakeCase = (...names: string[]): readonly string[] => [...new Set([...names, ...names.map(snakeCase)])];
const TASK_ID = withSnakeCase('taskId');
const CONTEXT_ID = withSnakeCase('contextId', 'sessionId');
const FILE_URI = withSnakeCase('uri', 'fileWithUri');
const HOOK_HOLDERS = withSnakeCase('pushNotificationConfig', 'configs');
const NEXT_PAGE = withSnakeCase('nextPageToken');

const WRAPPERS = new Map<string, TaskEvent['kind']>([
  ['task', 'task'],
  ['message', 'message'],
  ['msg', 'message'],
  ...withSnakeCase('statusUpdate').map((key) => [key, 'status'] as const),
  ...withSnakeCase('artifactUpdate').map((key) => [key, 'artifact'] as const),
]);

/** In the order of their numbers in protobuf. */
const STATES: readonly TaskState[] = [
  'unknown',
  'submitted',
  'working',
  'completed',
  'failed',
  'canceled',
  'input-required',
  'rejected',
  'auth-required',
];
const STATE_BY_WIRE = new Map<unknown, TaskState>([
  ['TASK_STATE_CANCELLED', 'canceled'],
  ...STATES.flatMap((state, number) =>
    [state, number, `TASK_STATE_${state.toUpperCase().replace('-', '_')}`].map((wire) => [wire, state] as const),
  ),
]);

/** Nothing, if the value is none of the things that an agent reports. */
export function readTaskEvent(value: unknown, path: Path): TaskEvent | undefined {
  if (!isObject(value)) return undefined;
  const kind = bareKind(value);
  if (kind) return report(kind, value, path);
  for (const key in value) {
    const wrapped = WRAPPERS.get(key);
    const node = value[key];
    if (wrapped && isObject(node)) return report(wrapped, node, [...path, key]);
  }
  return undefined;
}

/** Goes by shape, since 0.1 has no `kind` and get and cancel answer with a bare task in every version. */
function bareKind(node: JsonObject): TaskEvent['kind'] | undefined {
  if (node.artifact != null) return 'artifact';
  if (node.parts != null) return 'message';
  if (node.status != null) return node.id == null || (node.final != null && node.kind !== 'task') ? 'status' : 'task';
  return node.id == null ? undefined : 'task';
}

function report(kind: TaskEvent['kind'], node: JsonObject, path: Path): TaskEvent {
  const metadata: JsonObject[] = [];
  let textLength = 0;
  if (kind !== 'message' && isObject(node.metadata)) metadata.push(node.metadata);
  visitOutput(kind, node, (holder) => {
    if (isObject(holder.metadata)) metadata.push(holder.metadata);
    for (const part of objects(holder[partsKey(holder)])) {
      if (typeof part.text === 'string') textLength += part.text.length;
      else if (part.data != null) textLength += JSON.stringify(part.data).length;
    }
  });
  const status = isObject(node.status) ? node.status : undefined;
  return {
    kind,
    taskId: firstText(node, TASK_ID) ?? (kind === 'message' ? undefined : idText(node.id)),
    contextId: firstText(node, CONTEXT_ID),
    state: status && (STATE_BY_WIRE.get(status.state) ?? 'unknown'),
    metadata,
    textLength,
    node,
    path,
  };
}

/** Visits the messages and artifacts that are the agent's own output. */
function visitOutput(
  kind: TaskEvent['kind'],
  node: JsonObject,
  visit: (holder: JsonObject, ...path: Path) => void,
): void {
  if (kind === 'message') return visit(node);
  if (isObject(node.status) && isObject(node.status.message)) visit(node.status.message, 'status', 'message');
  if (isObject(node.artifact)) visit(node.artifact, 'artifact');
  eachObject(node.artifacts, (artifact, index) => visit(artifact, 'artifacts', index));
}

/** Where a report holds ids and file URLs. `own` is false for a URL in the history, which may be the caller's. */
export interface EventRefs {
  readonly ids: readonly FieldRef[];
  readonly files: readonly (FieldRef & { readonly own: boolean })[];
}

export function refsIn({ kind, node, path }: TaskEvent): EventRefs {
  const ids = stringRefs(node, ['id', ...TASK_ID, ...CONTEXT_ID], path);
  const files: (FieldRef & { own: boolean })[] = [];
  const visit = (holder: JsonObject, below: Path, own: boolean): void => {
    const at = [...path, ...below];
    if (holder !== node) ids.push(...stringRefs(holder, [...TASK_ID, ...CONTEXT_ID], at));
    const key = partsKey(holder);
    eachObject(holder[key], (part, index) => {
      const urls = isObject(part.file)
        ? stringRefs(part.file, FILE_URI, [...at, key, index, 'file'])
        : stringRefs(part, ['url'], [...at, key, index]);
      for (const url of urls) files.push({ ...url, own });
    });
  };
  visitOutput(kind, node, (holder, ...below) => visit(holder, below, true));
  eachObject(node.history, (message, index) => visit(message, ['history', index], false));
  return { ids, files };
}

/** The webhook URLs and task ids in one push config or a list of them. */
export function pushConfigRefs(value: unknown, path: Path): { urls: FieldRef[]; ids: FieldRef[] } {
  const found = { urls: [] as FieldRef[], ids: [] as FieldRef[] };
  const visit = (node: unknown, at: Path): void => {
    eachObject(node, (item, index) => visit(item, [...at, index]));
    if (!isObject(node)) return;
    found.urls.push(...stringRefs(node, ['url'], at));
    found.ids.push(...stringRefs(node, ['id', ...TASK_ID], at));
    for (const key of HOOK_HOLDERS) visit(node[key], [...at, key]);
  };
  visit(value, path);
  return found;
}

/** A page of ListTasks. An entry that is no task stands as `undefined`, to keep its place. */
export function readTaskPage(value: JsonObject, path: Path): { tasks: (TaskEvent | undefined)[]; next: string } {
  const tasks: readonly unknown[] = Array.isArray(value.tasks) ? value.tasks : [];
  return {
    tasks: tasks.map((task, index) => (isObject(task) ? report('task', task, [...path, 'tasks', index]) : undefined)),
    next: firstText(value, NEXT_PAGE) ?? '',
  };
}

const partsKey = (holder: JsonObject): string => (holder.parts === undefined ? 'content' : 'parts');
const objects = (list: unknown): readonly JsonObject[] => (Array.isArray(list) ? list.filter(isObject) : []);

function eachObject(list: unknown, visit: (item: JsonObject, index: number) => void): void {
  if (Array.isArray(list)) list.forEach((item: unknown, index) => isObject(item) && visit(item, index));
}

function idText(value: unknown): string | undefined {
  return (typeof value === 'string' && value !== '') || typeof value === 'number' ? String(value) : undefined;
}

function firstText(node: JsonObject, keys: readonly string[]): string | undefined {
  for (const key of keys) {
    const value = idText(node[key]);
    if (value !== undefined) return value;
  }
  return undefined;
}

function stringRefs(node: JsonObject, keys: readonly string[], path: Path): FieldRef[] {
  return keys.flatMap((key) => (typeof node[key] === 'string' ? { value: node[key], path: [...path, key] } : []));
}
