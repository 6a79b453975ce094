import { isObject, type JsonObject, type Path } from '../core/json.ts';
import type { FieldRef, TaskState } from './call.ts';
import { snakeCase } from './fields.ts';

/** A task, a message or an update from the agent, in any version's shape. */
export interface TaskEvent {
  readonly kind: 'task' | 'message' | 'status' | 'artifact';
  readonly taskId: string | undefined;
  readonly contextId: string | undefined;
  readonly state: TaskState | undefined;
  /** Every metadata object in which the agent may have reported its usage. */
  readonly metadata: readonly JsonObject[];
  /** The length of the agent's text and data, not counting history. */
  readonly textLength: number;
  readonly node: JsonObject;
  readonly path: Path;
}

const withSnakeCase = (...names: string[]): readonly string[] => [...new Set([...names, ...names.map(snakeCase)])];
const TASK_ID = withSnakeCase('taskId');
const CONTEXT_ID = withSnakeCase('contextId', 'sessionId');
const FILE_URI = withSnakeCase('uri', 'fileWithUri');
const PUSH_CONFIG_WRAPPERS = withSnakeCase('pushNotificationConfig', 'configs');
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

/** Returns `undefined` if the value is not a task, a message or an update. */
export function readTaskEvent(value: unknown, path: Path): TaskEvent | undefined {
  if (!isObject(value)) return undefined;
  const kind = inferKind(value);
  if (kind) return toEvent(kind, value, path);
  for (const key in value) {
    const wrapped = WRAPPERS.get(key);
    const node = value[key];
    if (wrapped && isObject(node)) return toEvent(wrapped, node, [...path, key]);
  }
  return undefined;
}

/** Infers the kind from the fields, because 0.1 has no `kind`, and get and cancel return a task with no wrapper. */
function inferKind(node: JsonObject): TaskEvent['kind'] | undefined {
  if (node.artifact != null) return 'artifact';
  if (node.parts != null) return 'message';
  if (node.status != null) return node.id == null || (node.final != null && node.kind !== 'task') ? 'status' : 'task';
  return node.id == null ? undefined : 'task';
}

function toEvent(kind: TaskEvent['kind'], node: JsonObject, path: Path): TaskEvent {
  const metadata: JsonObject[] = [];
  let textLength = 0;
  if (kind !== 'message' && isObject(node.metadata)) metadata.push(node.metadata);
  visitOutput(kind, node, (container) => {
    if (isObject(container.metadata)) metadata.push(container.metadata);
    for (const part of objects(container[partsKey(container)])) {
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
  visit: (container: JsonObject, ...path: Path) => void,
): void {
  if (kind === 'message') return visit(node);
  if (isObject(node.status) && isObject(node.status.message)) visit(node.status.message, 'status', 'message');
  if (isObject(node.artifact)) visit(node.artifact, 'artifact');
  eachObject(node.artifacts, (artifact, index) => visit(artifact, 'artifacts', index));
}

/** The ids and file URLs in an event. `own` is false for a URL in the history, which may be the caller's. */
export interface EventRefs {
  readonly ids: readonly FieldRef[];
  readonly files: readonly (FieldRef & { readonly own: boolean })[];
}

export function eventRefs({ kind, node, path }: TaskEvent): EventRefs {
  const ids = stringRefs(node, ['id', ...TASK_ID, ...CONTEXT_ID], path);
  const files: (FieldRef & { own: boolean })[] = [];
  const visit = (container: JsonObject, below: Path, own: boolean): void => {
    const at = [...path, ...below];
    if (container !== node) ids.push(...stringRefs(container, [...TASK_ID, ...CONTEXT_ID], at));
    const key = partsKey(container);
    eachObject(container[key], (part, index) => {
      const urls = isObject(part.file)
        ? stringRefs(part.file, FILE_URI, [...at, key, index, 'file'])
        : stringRefs(part, ['url'], [...at, key, index]);
      for (const url of urls) files.push({ ...url, own });
    });
  };
  visitOutput(kind, node, (container, ...below) => visit(container, below, true));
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
    for (const key of PUSH_CONFIG_WRAPPERS) visit(node[key], [...at, key]);
  };
  visit(value, path);
  return found;
}

/** A page of ListTasks. An entry that is not an object becomes `undefined`, so that indexes stay the same. */
export function readTaskPage(value: JsonObject, path: Path): { tasks: (TaskEvent | undefined)[]; next: string } {
  const tasks: readonly unknown[] = Array.isArray(value.tasks) ? value.tasks : [];
  return {
    tasks: tasks.map((task, index) => (isObject(task) ? toEvent('task', task, [...path, 'tasks', index]) : undefined)),
    next: firstText(value, NEXT_PAGE) ?? '',
  };
}

const partsKey = (container: JsonObject): string => (container.parts === undefined ? 'content' : 'parts');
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
