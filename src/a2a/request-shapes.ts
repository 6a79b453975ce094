import { FieldSet } from './fields.ts';

// Each shape takes the names of every version, because agents that speak several take them too.
const HOOK_NAMES = 'taskPushNotificationConfig|pushNotificationConfig|pushNotification';
export const SEND = new FieldSet('message|request', 'configuration', 'metadata', 'tenant');
export const SEND_01 = new FieldSet(
  'id',
  'sessionId',
  'message',
  'metadata',
  HOOK_NAMES,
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
  HOOK_NAMES,
  'acceptedOutputModes',
  'historyLength',
  'blocking',
  'returnImmediately',
);
export const ABOUT_TASK = new FieldSet('id', 'taskId', 'name', 'parent', 'tenant', 'url', 'config', HOOK_NAMES);
export const LIST = new FieldSet('contextId', 'pageSize', 'pageToken', 'tenant');
export const ONLY_TENANT = new FieldSet('tenant');
