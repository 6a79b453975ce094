import { isObject, type JsonObject, type Path } from '../core/json.ts';
import type { Work } from '../core/work.ts';
import type { FieldRef, TaskState } from './call.ts';
import { snakeCase } from './fields.ts';
import { eachItem, isMap, isText, jsonLength, pick, Unparsed } from './unparsed.ts';

/** A task, a message or an update from the agent, in any version's shape. */
export interface TaskEvent {
  readonly kind: 'task' | 'message' | 'status' | 'artifact';
  readonly taskId: string | undefined;
  readonly contextId: string | undefined;
  readonly state: TaskState | undefined;
  /** Every metadata object in which the agent may have reported its usage. It has at least the `usageFields`. */
  readonly metadata: readonly JsonObject[];
  /** The length of the agent's text and data, not counting history. */
  readonly textLength: number;
  /** Each place that has a wanted task or context id. */
  readonly ids: readonly FieldRef[];
  readonly files: readonly FileRef[];
}

/** A file URL. `own` is false for one in the history, which may be the caller's. */
export interface FileRef extends FieldRef {
  readonly own: boolean;
}

export interface EventOptions {
  /** The paths in metadata at which the agent reports its usage. */
  readonly usageFields: readonly (readonly string[])[];
  readonly wantsId?: ((id: string) => boolean) | undefined;
}

/** Each is kept with its path, which can take far more memory than it takes in the reply. */
const MAX_KEPT = 200_000;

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

const INNER_IDS = [...TASK_ID, ...CONTEXT_ID];
const OUTER_IDS = ['id', ...INNER_IDS];
const CONTAINER_KEYS = [...INNER_IDS, 'parts', 'content', 'metadata'];
const EVENT_KEYS = [
  ...CONTAINER_KEYS,
  ...WRAPPERS.keys(),
  'id',
  'kind',
  'final',
  'status',
  'artifact',
  'artifacts',
  'history',
];
const STATUS_KEYS = ['state', 'message'];
const PART_KEYS = ['text', 'data', 'url', 'file'];
const PUSH_CONFIG_KEYS = ['url', 'id', ...TASK_ID, ...PUSH_CONFIG_WRAPPERS];

/** Returns `undefined` if the value is not a task, a message or an update. */
export function* readTaskEvent(value: unknown, path: Path, options: EventOptions): Work<TaskEvent | undefined> {
  const outer = yield* pick(value, EVENT_KEYS);
  if (!outer) return undefined;
  const kind = inferKind(outer);
  if (kind) return yield* new EventReader(kind, options).read(outer, path);
  for (const key in outer) {
    const wrapped = WRAPPERS.get(key);
    const node = wrapped && (yield* pick(outer[key], EVENT_KEYS));
    if (wrapped && node) return yield* new EventReader(wrapped, options).read(node, [...path, key]);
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

class EventReader implements TaskEvent {
  taskId: string | undefined;
  contextId: string | undefined;
  state: TaskState | undefined;
  textLength = 0;
  readonly metadata: JsonObject[] = [];
  readonly ids: FieldRef[] = [];
  readonly files: FileRef[] = [];

  constructor(
    readonly kind: TaskEvent['kind'],
    private readonly options: EventOptions,
  ) {}

  *read(node: JsonObject, path: Path): Work<TaskEvent> {
    const status = yield* pick(node.status, STATUS_KEYS);
    this.taskId = taskIdOf(this.kind, node);
    this.contextId = firstText(node, CONTEXT_ID);
    this.state = status && (STATE_BY_WIRE.get(status.state) ?? 'unknown');
    this.#addIds(node, OUTER_IDS, path);
    if (node.metadata) yield* this.#addMetadata(node.metadata);

    if (this.kind === 'message') yield* this.#readParts(node, path, true);
    else {
      if (status?.message) yield* this.#readContainer(status.message, [...path, 'status', 'message'], true);
      if (node.artifact) yield* this.#readContainer(node.artifact, [...path, 'artifact'], true);
      yield* eachItem(node.artifacts, (item, index) => this.#readContainer(item, [...path, 'artifacts', index], true));
    }
    yield* eachItem(node.history, (item, index) => this.#readContainer(item, [...path, 'history', index], false));
    return this;
  }

  /** Reads a message or an artifact. `own` says whether it is the agent's own output. */
  *#readContainer(value: unknown, path: Path, own: boolean): Work<void> {
    const container = yield* pick(value, CONTAINER_KEYS);
    if (!container) return;
    this.#addIds(container, INNER_IDS, path);
    if (own && container.metadata) yield* this.#addMetadata(container.metadata);
    yield* this.#readParts(container, path, own);
  }

  #readParts(container: JsonObject, path: Path, own: boolean): Work<void> {
    const key = container.parts === undefined ? 'content' : 'parts';
    return eachItem(container[key], (part, index) => this.#readPart(part, path, key, index, own));
  }

  *#readPart(value: unknown, path: Path, key: string, index: number, own: boolean): Work<void> {
    const part = yield* pick(value, PART_KEYS);
    if (!part) return;
    if (own && isText(part.text)) this.textLength += part.text.length;
    else if (own && part.data != null) this.textLength += jsonLength(part.data);
    if (part.file === undefined && part.url === undefined) return;
    const file = yield* pick(part.file, FILE_URI);
    const at = [...path, key, index];
    for (const url of file ? stringRefs(file, FILE_URI, [...at, 'file']) : stringRefs(part, ['url'], at)) {
      keep(this.files, { ...url, own });
    }
  }

  #addIds(node: JsonObject, keys: readonly string[], path: Path): void {
    const { wantsId } = this.options;
    if (!wantsId) return;
    for (const key of keys) {
      const value = node[key];
      if (typeof value === 'string' && wantsId(value)) keep(this.ids, { value, path: [...path, key] });
    }
  }

  *#addMetadata(value: unknown): Work<void> {
    const fields = yield* select(value, this.options.usageFields);
    if (isObject(fields)) keep(this.metadata, fields);
  }
}

/** Plain data that has at least the values at these paths, or `undefined` if it would be empty. */
function* select(value: unknown, paths: readonly (readonly string[])[]): Work<unknown> {
  if (!(value instanceof Unparsed)) return value;
  const members = yield* pick(
    value,
    paths.flatMap(([first]) => first ?? []),
  );
  let selected: JsonObject | undefined;
  for (const key in members) {
    const below = paths.filter(([first]) => first === key).map((path) => path.slice(1));
    selected = { ...selected, [key]: yield* select(members[key], below) };
  }
  return selected;
}

/** The webhook URLs and task ids in one push config or a list of them. */
export function* pushConfigRefs(value: unknown, path: Path): Work<{ urls: FieldRef[]; ids: FieldRef[] }> {
  const found = { urls: [] as FieldRef[], ids: [] as FieldRef[] };
  function* visit(given: unknown, at: Path): Work<void> {
    yield* eachItem(given, (item, index) => visit(isMap(item) ? item : undefined, [...at, index]));
    const node = yield* pick(given, PUSH_CONFIG_KEYS);
    if (!node) return;
    for (const url of stringRefs(node, ['url'], at)) keep(found.urls, url);
    for (const id of stringRefs(node, ['id', ...TASK_ID], at)) keep(found.ids, id);
    for (const key of PUSH_CONFIG_WRAPPERS) if (node[key]) yield* visit(node[key], [...at, key]);
  }
  yield* visit(value, path);
  return found;
}

/** A task on a page of ListTasks. Only its id has been read, since it may belong to another caller. */
export interface PageEntry {
  readonly id: string;
  readonly index: number;
  readonly read: (options: EventOptions) => Work<TaskEvent>;
}

export interface TaskPage {
  /** Those that have an id. */
  readonly tasks: readonly PageEntry[];
  /** How many entries the agent put on it. */
  readonly size: number;
  readonly next: string;
}

/** Returns `undefined` if the value is not an object. */
export function* readTaskPage(value: unknown, path: Path): Work<TaskPage | undefined> {
  const page = yield* pick(value, ['tasks', ...NEXT_PAGE]);
  if (!page) return undefined;
  const tasks: PageEntry[] = [];
  let size = 0;
  yield* eachItem(page.tasks, function* (item, index) {
    size++;
    const task = yield* pick(item, EVENT_KEYS);
    const id = task && taskIdOf('task', task);
    if (!task || id === undefined) return;
    keep(tasks, {
      id,
      index,
      read: (options) => new EventReader('task', options).read(task, [...path, 'tasks', index]),
    });
  });
  return { tasks, size, next: firstText(page, NEXT_PAGE) ?? '' };
}

function keep<T>(list: T[], item: T): void {
  if (list.push(item) > MAX_KEPT) throw new RangeError(`it has more than ${MAX_KEPT} ids, URLs or usage reports`);
}

function taskIdOf(kind: TaskEvent['kind'], node: JsonObject): string | undefined {
  return firstText(node, TASK_ID) ?? (kind === 'message' ? undefined : idText(node.id));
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
