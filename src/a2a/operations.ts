/** What a policy rule can allow or deny. */
export const ACTIONS = ['send', 'read', 'cancel', 'push', 'card'] as const;
export type Action = (typeof ACTIONS)[number];

export type Binding = 'jsonrpc' | 'rest' | 'grpc';

/** 0.2 and 0.3 are the same on the wire, and both are called 0.3 here. */
export type Version = '0.1' | '0.3' | '1.0';

export interface Dialect {
  readonly binding: Binding;
  readonly version: Version;
}

export interface Operation {
  /** The name in logs and metrics: the 1.0 method name, or the name of a declared method. */
  readonly name: string;
  readonly action: Action;
  readonly streams: boolean;
  /** What the request is about, which says where its ids are. */
  readonly subject:
    | 'message'
    | 'task'
    | 'tasks'
    | 'newPushConfig'
    | 'pushConfig'
    | 'pushConfigs'
    | 'card'
    | 'extension';
  /** What the agent answers with. */
  readonly reply: 'event' | 'task' | 'tasks' | 'pushConfig' | 'pushConfigs' | 'card' | 'opaque';
}

interface Row extends Operation {
  readonly jsonrpc: Partial<Record<Version, string>>;
  /** 1.0 uses `name`. */
  readonly grpc03?: string;
  /** HTTP methods and the 1.0 path. 0.3 puts `/v1` before it, unless `rest03` says otherwise. */
  readonly rest: readonly [methods: readonly string[], path: string];
  readonly rest03?: string;
}

const PUSH_CONFIGS = '/tasks/{task}/pushNotificationConfigs';

/** Every A2A operation, and its name in each binding and version. All routers derive from this table. */
export const OPERATIONS = [
  {
    name: 'SendMessage',
    action: 'send',
    streams: false,
    subject: 'message',
    reply: 'event',
    jsonrpc: { '0.1': 'tasks/send', '0.3': 'message/send' },
    grpc03: 'SendMessage',
    rest: [['POST'], '/message:send'],
  },
  {
    name: 'SendStreamingMessage',
    action: 'send',
    streams: true,
    subject: 'message',
    reply: 'event',
    jsonrpc: { '0.1': 'tasks/sendSubscribe', '0.3': 'message/stream' },
    grpc03: 'SendStreamingMessage',
    rest: [['POST'], '/message:stream'],
  },
  {
    name: 'SubscribeToTask',
    action: 'read',
    streams: true,
    subject: 'task',
    reply: 'event',
    jsonrpc: { '0.3': 'tasks/resubscribe' },
    grpc03: 'TaskSubscription',
    // The proto says GET and the prose says POST, so clients use either.
    rest: [['GET', 'POST'], '/tasks/{task}:subscribe'],
  },
  {
    name: 'CancelTask',
    action: 'cancel',
    streams: false,
    subject: 'task',
    reply: 'task',
    jsonrpc: { '0.3': 'tasks/cancel' },
    grpc03: 'CancelTask',
    rest: [['POST'], '/tasks/{task}:cancel'],
  },
  {
    name: 'GetTask',
    action: 'read',
    streams: false,
    subject: 'task',
    reply: 'task',
    jsonrpc: { '0.3': 'tasks/get' },
    grpc03: 'GetTask',
    rest: [['GET'], '/tasks/{task}'],
  },
  {
    name: 'ListTasks',
    action: 'read',
    streams: false,
    subject: 'tasks',
    reply: 'tasks',
    jsonrpc: {},
    rest: [['GET'], '/tasks'],
  },
  {
    name: 'CreateTaskPushNotificationConfig',
    action: 'push',
    streams: false,
    subject: 'newPushConfig',
    reply: 'pushConfig',
    jsonrpc: { '0.1': 'tasks/pushNotification/set', '0.3': 'tasks/pushNotificationConfig/set' },
    grpc03: 'CreateTaskPushNotificationConfig',
    rest: [['POST'], PUSH_CONFIGS],
  },
  {
    name: 'GetTaskPushNotificationConfig',
    action: 'push',
    streams: false,
    subject: 'pushConfig',
    reply: 'pushConfig',
    jsonrpc: { '0.1': 'tasks/pushNotification/get', '0.3': 'tasks/pushNotificationConfig/get' },
    grpc03: 'GetTaskPushNotificationConfig',
    rest: [['GET'], `${PUSH_CONFIGS}/{config}`],
  },
  {
    name: 'ListTaskPushNotificationConfigs',
    action: 'push',
    streams: false,
    subject: 'pushConfigs',
    reply: 'pushConfigs',
    jsonrpc: { '0.3': 'tasks/pushNotificationConfig/list' },
    grpc03: 'ListTaskPushNotificationConfig',
    rest: [['GET'], PUSH_CONFIGS],
  },
  {
    name: 'DeleteTaskPushNotificationConfig',
    action: 'push',
    streams: false,
    subject: 'pushConfig',
    reply: 'opaque',
    jsonrpc: { '0.3': 'tasks/pushNotificationConfig/delete' },
    grpc03: 'DeleteTaskPushNotificationConfig',
    rest: [['DELETE'], `${PUSH_CONFIGS}/{config}`],
  },
  {
    name: 'GetExtendedAgentCard',
    action: 'card',
    streams: false,
    subject: 'card',
    reply: 'card',
    jsonrpc: { '0.3': 'agent/getAuthenticatedExtendedCard' },
    grpc03: 'GetAgentCard',
    rest: [['GET'], '/extendedAgentCard'],
    rest03: '/v1/card',
  },
] as const satisfies readonly Row[];

export type OperationName = (typeof OPERATIONS)[number]['name'];

/** How an operation is requested in one dialect. */
export interface WireMethod extends Dialect {
  readonly operation: Operation;
  /** A JSON-RPC method, a gRPC path, or a REST path with `{task}` and `{config}` to fill in. */
  readonly method: string;
  readonly httpMethods: readonly string[];
}

function wireMethodsOf(row: Row): WireMethod[] {
  const entry = (binding: Binding, version: Version, method: string | undefined): WireMethod[] =>
    method === undefined
      ? []
      : [{ operation: row, binding, version, method, httpMethods: binding === 'rest' ? row.rest[0] : ['POST'] }];
  const in03 = row.grpc03 !== undefined;
  return [
    ...entry('jsonrpc', '1.0', row.name),
    ...entry('jsonrpc', '0.3', row.jsonrpc['0.3']),
    ...entry('jsonrpc', '0.1', row.jsonrpc['0.1']),
    ...entry('rest', '1.0', row.rest[1]),
    ...entry('rest', '0.3', in03 ? (row.rest03 ?? `/v1${row.rest[1]}`) : undefined),
    ...entry('grpc', '1.0', `/lf.a2a.v1.A2AService/${row.name}`),
    ...entry('grpc', '0.3', in03 ? `/a2a.v1.A2AService/${row.grpc03}` : undefined),
  ];
}

/** 0.1 shares its get, cancel and resubscribe methods with 0.3, so those are listed once, as 0.3. */
export const WIRE_METHODS: readonly WireMethod[] = OPERATIONS.flatMap(wireMethodsOf);

/** Throws if the dialect does not have the operation. */
export function wireMethod(name: OperationName, { binding, version }: Dialect): WireMethod {
  const found = WIRE_METHODS.find(
    (wire) => wire.operation.name === name && wire.binding === binding && wire.version === version,
  );
  if (!found) throw new Error(`${binding} ${version} has no ${name}`);
  return found;
}
