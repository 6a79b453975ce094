import type { OperationName } from './operations.ts';
import { many, one } from './proto-fields.ts';
import { type ProtoField, type ProtoMessage, STRUCT, VALUE } from './protobuf.ts';

const text = (name: string): ProtoField => ({ name, type: 'string' });
const texts = (name: string): ProtoField => ({ name, type: 'string', repeated: true });
const int = (name: string): ProtoField => ({ name, type: 'int' });
const flag = (name: string): ProtoField => ({ name, type: 'bool' });
const unread = (name: string): ProtoField => ({ name, type: 'bytes' });
const metadata = one('metadata', STRUCT);
const tenant = text('tenant');

/** The messages whose numbers both versions share, around the parts in which they differ. */
function shared(
  parts: ProtoField,
  artifact: ProtoMessage,
  statusMetadata: number,
): Record<'message' | 'task' | 'event', ProtoMessage> {
  const message: ProtoMessage = {
    1: text('messageId'),
    2: text('contextId'),
    3: text('taskId'),
    4: int('role'),
    5: parts,
    6: metadata,
    7: texts('extensions'),
    8: texts('referenceTaskIds'),
  };
  const status = one('status', { 1: int('state'), 2: one('message', message) });
  const task: ProtoMessage = {
    1: text('id'),
    2: text('contextId'),
    3: status,
    4: many('artifacts', artifact),
    5: many('history', message),
    6: metadata,
  };
  const ids = { 1: text('taskId'), 2: text('contextId') };
  const event: ProtoMessage = {
    1: one('task', task),
    2: one('message', message),
    3: one('statusUpdate', { ...ids, 3: status, [statusMetadata]: metadata }),
    4: one('artifactUpdate', { ...ids, 3: one('artifact', artifact), 6: metadata }),
  };
  return { message, task, event };
}

const part10: ProtoMessage = {
  1: text('text'),
  2: unread('raw'),
  3: text('url'),
  4: one('data', VALUE),
  5: metadata,
  6: text('filename'),
  7: text('mediaType'),
};
const v10 = shared(many('parts', part10), { 4: many('parts', part10), 5: metadata }, 4);
const push10: ProtoMessage = {
  1: tenant,
  2: text('id'),
  3: text('taskId'),
  4: text('url'),
  5: unread('token'),
  6: unread('authentication'),
};
const send10: ProtoMessage = {
  1: tenant,
  2: one('message', v10.message),
  3: one('configuration', {
    1: texts('acceptedOutputModes'),
    2: one('taskPushNotificationConfig', push10),
    3: int('historyLength'),
    4: flag('returnImmediately'),
  }),
  4: metadata,
};
const task10: ProtoMessage = { 1: tenant, 2: text('id') };
const config10: ProtoMessage = { 1: tenant, 2: text('taskId'), 3: text('id') };

const part03: ProtoMessage = {
  1: text('text'),
  2: one('file', { 1: text('fileWithUri'), 2: unread('fileWithBytes'), 3: text('mimeType'), 4: text('name') }),
  3: one('data', { 1: one('data', STRUCT) }),
  4: metadata,
};
const v03 = shared(many('content', part03), { 5: many('parts', part03), 6: metadata }, 5);
const hook03: ProtoMessage = { 1: text('id'), 2: text('url'), 3: unread('token'), 4: unread('authentication') };
const push03: ProtoMessage = { 1: text('name'), 2: one('pushNotificationConfig', hook03) };
const send03: ProtoMessage = {
  1: one('message', v03.message),
  2: one('configuration', {
    1: texts('acceptedOutputModes'),
    2: one('pushNotification', hook03),
    3: int('historyLength'),
    4: flag('blocking'),
  }),
  3: metadata,
};
const named: ProtoMessage = { 1: text('name') };

type Messages = Readonly<Record<OperationName, readonly [request: ProtoMessage, reply: ProtoMessage]>>;

/** The fields that the gateway reads in each gRPC request and reply. */
export const PROTO_MESSAGES: { readonly '1.0': Messages; readonly '0.3': Omit<Messages, 'ListTasks'> } = {
  '1.0': {
    SendMessage: [send10, v10.event],
    SendStreamingMessage: [send10, v10.event],
    SubscribeToTask: [task10, v10.event],
    CancelTask: [{ ...task10, 3: metadata }, v10.task],
    GetTask: [{ ...task10, 3: int('historyLength') }, v10.task],
    ListTasks: [
      { 1: tenant, 2: text('contextId'), 4: int('pageSize'), 5: text('pageToken') },
      { 1: many('tasks', v10.task), 2: text('nextPageToken'), 3: int('pageSize'), 4: int('totalSize') },
    ],
    CreateTaskPushNotificationConfig: [push10, push10],
    GetTaskPushNotificationConfig: [config10, push10],
    ListTaskPushNotificationConfigs: [{ 1: text('taskId'), 4: tenant }, { 1: many('configs', push10) }],
    DeleteTaskPushNotificationConfig: [config10, {}],
    GetExtendedAgentCard: [{ 1: tenant }, {}],
  },
  '0.3': {
    SendMessage: [send03, v03.event],
    SendStreamingMessage: [send03, v03.event],
    SubscribeToTask: [named, v03.event],
    CancelTask: [named, v03.task],
    GetTask: [{ ...named, 2: int('historyLength') }, v03.task],
    CreateTaskPushNotificationConfig: [{ 1: text('parent'), 2: text('configId'), 3: one('config', push03) }, push03],
    GetTaskPushNotificationConfig: [named, push03],
    ListTaskPushNotificationConfigs: [{ 1: text('parent') }, { 1: many('configs', push03) }],
    DeleteTaskPushNotificationConfig: [named, {}],
    GetExtendedAgentCard: [{}, {}],
  },
};

/** google.rpc.Status, holding ErrorInfo details. */
export const RPC_STATUS: ProtoMessage = {
  1: int('code'),
  2: text('message'),
  3: many('details', { 1: text('typeUrl'), 2: one('value', { 1: text('reason'), 2: text('domain') }) }),
};
