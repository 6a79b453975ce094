import { FieldSet } from './fields.ts';

// Each set has the names of every version, because an agent that serves several versions accepts them all.
const PUSH_CONFIG = 'taskPushNotificationConfig|pushNotificationConfig|pushNotification';
export const SEND = new FieldSet('message|request', 'configuration', 'metadata', 'tenant');
export const SEND_01 = new FieldSet(
  'id',
  'sessionId',
  'message',
  'metadata',
  PUSH_CONFIG,
  'historyLength',
  'acceptedOutputModes',
  'tenant',
);
export const MESSAGE = new FieldSet(
  'parts|content',
  'taskId',
  'contextId',
  'referenceTaskIds',
  'metadata',
  'extensions',
  'messageId',
  'role',
  'kind',
);
export const CONFIGURATION = new FieldSet(
  PUSH_CONFIG,
  'acceptedOutputModes',
  'historyLength',
  'blocking',
  'returnImmediately',
);
export const TASK_REQUEST = new FieldSet('id', 'taskId', 'name', 'parent', 'tenant', 'url', 'config', PUSH_CONFIG);
export const LIST = new FieldSet('contextId', 'pageSize', 'pageToken', 'tenant');
export const ONLY_TENANT = new FieldSet('tenant');
