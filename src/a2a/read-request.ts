import querystring from 'node:querystring';
import { type JsonObject, type Path } from '../core/json.ts';
import { quote, Refusal } from '../core/refusal.ts';
import type { Call, FieldRef, MessageContent } from './call.ts';
import type { Document } from './document.ts';
import { checkId, FieldReader, FieldSet, invalidParams } from './fields.ts';
import type { Dialect, Operation } from './operations.ts';
import { type LabelKeys, readParts } from './read-message.ts';
import { partsWithRepeatedKeys, refuseRepeatedKeys } from './repeated-keys.ts';
import { CONFIGURATION, LIST, MESSAGE, ONLY_TENANT, SEND, SEND_01, TASK_REQUEST } from './request-shapes.ts';
import { unknownFieldsIn } from './unknown-fields.ts';
import { isMap, withText } from './unparsed.ts';

/** A request that its binding has decoded. */
export interface Envelope {
  readonly operation: Operation;
  readonly dialect: Dialect;
  readonly document: Document;
  /** The parameters, and where in the document they are. */
  readonly params: unknown;
  readonly paramsPath: Path;
  /** The task and tenants that the URL names. The parameters must agree with them. */
  readonly url: { readonly taskId?: string; readonly tenants: readonly string[] };
}

export interface ReadOptions {
  readonly labelKeys: LabelKeys;
  /** The labels in the request's headers, where they are percent-encoded. */
  readonly labels: readonly string[];
  readonly maxReferences: number;
  /** For a declared method: the parameter that names a task. */
  readonly taskParam?: string;
}

const RESOURCE_NAME = /^tasks\/([^/]+)(?:\/pushNotificationConfigs(?:\/[^/]*)?)?$/;

/** Reads a request of any dialect into a `Call`, and refuses one that an agent might read in another way. */
export function readCall(envelope: Envelope, options: ReadOptions): Call {
  const call = new CallReader(envelope, options);
  const { subject } = envelope.operation;
  if (subject === 'message') call.readSend();
  else if (subject === 'tasks') call.readList();
  else if (subject === 'card') call.readParams(ONLY_TENANT);
  else if (subject === 'extension') call.readExtension();
  else call.readTaskRequest();
  refuseRepeatedKeys(envelope.document, call.partsPath, options.labelKeys);
  call.requireTenantInParams();
  return call;
}

class CallReader implements Call {
  readonly operation: Operation;
  readonly dialect: Dialect;
  tenant = '';
  taskId: string | undefined;
  isTaskIdPortable = true;
  readonly taskIdRefs: FieldRef[] = [];
  readonly referencedTaskIds: string[] = [];
  context: FieldRef | undefined = undefined;
  readonly labels: string[];
  content: MessageContent | undefined = undefined;
  page: Call['page'] = undefined;
  readonly webhooks: FieldRef[] = [];
  readonly fileUrls: FieldRef[] = [];
  /** Present on sends. */
  partsPath: Path | undefined = undefined;
  #tenantInParams = false;

  constructor(
    private readonly envelope: Envelope,
    private readonly options: ReadOptions,
  ) {
    this.operation = envelope.operation;
    this.dialect = envelope.dialect;
    for (const tenant of envelope.url.tenants) this.#setTenant(tenant, ['tenant']);
    this.taskId = envelope.url.taskId;
    this.labels = options.labels.map((label) => querystring.unescape(label));
  }

  readParams(shape: FieldSet): FieldReader {
    const params = new FieldReader(this.envelope.params ?? {}, shape, this.envelope.paramsPath);
    this.#tenantInParams = this.#readTenant(params);
    return params;
  }

  readSend(): void {
    const isV01 = this.dialect.version === '0.1';
    const params = this.readParams(isV01 ? SEND_01 : SEND);
    const message = params.object('message', MESSAGE);
    if (!message) throw invalidParams(params.pathTo('message'), 'is missing');
    const configuration = isV01 ? undefined : params.object('configuration', CONFIGURATION);

    if (isV01) this.#addTaskRef(params.id('id') ?? missing(params, 'id'));
    this.#addTaskRef(message.id('taskId'));
    this.isTaskIdPortable = isV01 || message.key('taskId') === 'taskId';
    this.context = isV01 ? params.id('sessionId') : message.id('contextId');
    if (isV01 && message.id('contextId'))
      throw invalidParams(message.pathTo('contextId'), 'is not part of 0.1; use sessionId');

    const pushConfig = (isV01 ? params : configuration)?.object('taskPushNotificationConfig', TASK_REQUEST);
    if (pushConfig) {
      const continued = this.taskId;
      this.#readPushConfig(pushConfig);
      if (this.taskId !== continued)
        throw invalidParams(pushConfig.path, 'names a task that the message does not continue');
    }

    const references = message.list('referenceTaskIds');
    this.#checkCount(references.length, 'referenced tasks');
    for (const [index, item] of references.entries()) {
      const value = withText(item);
      const path = [...message.pathTo('referenceTaskIds'), index];
      if (typeof value !== 'string') throw invalidParams(path, 'must be a string');
      this.referencedTaskIds.push(checkId({ value, path }).value);
    }
    this.content = this.#readContent(params, message, configuration);
  }

  #readContent(params: FieldReader, message: FieldReader, configuration: FieldReader | undefined): MessageContent {
    const metadata: JsonObject[] = [];
    for (const parent of [message, params]) {
      const found = parent.map('metadata');
      if (!found) continue;
      metadata.push(found);
      this.options.labelKeys.collect(found, parent.pathTo('metadata'), this.labels);
    }

    this.partsPath = message.pathTo('parts');
    const parts = readParts(message, {
      wrapsData: this.dialect.version === '0.3' && this.dialect.binding !== 'jsonrpc',
      withRepeatedKeys: partsWithRepeatedKeys(this.envelope.document, this.partsPath),
      fileUrls: this.fileUrls,
    });
    this.#checkCount(this.fileUrls.length, 'file URLs');

    const unknownFields = [
      ...unknownFieldsIn(params, 'settings'),
      ...unknownFieldsIn(message, 'message'),
      ...(configuration ? unknownFieldsIn(configuration, 'settings') : []),
    ];
    if (message.list('extensions').length > 0) unknownFields.push('extensions');
    return { parts, metadata, unknownFields, messagePath: message.path, waits: waits(configuration, this.dialect) };
  }

  readTaskRequest(): void {
    const params = this.readParams(TASK_REQUEST);
    const { subject } = this.operation;
    const { version, binding } = this.dialect;
    // `id` is the task in older JSON-RPC, but in the proto forms of push calls it is the config.
    if (subject === 'task' || (binding === 'jsonrpc' && version !== '1.0')) this.#addTaskRef(params.id('id'));
    if (subject === 'newPushConfig') {
      this.#readPushConfig(params);
      if (this.webhooks.length === 0) throw invalidParams(params.path, 'holds no webhook URL');
    } else {
      this.#readTaskIds(params);
    }
    if (this.taskId === undefined) throw invalidParams(params.path, 'names no task');
  }

  /** The URL is in the push config itself, or inside up to two wrapper objects. */
  #readPushConfig(config: FieldReader): void {
    this.#readTenant(config);
    this.#readTaskIds(config);
    const url = config.ref('url');
    if (url && this.webhooks.push(url) > 1) throw invalidParams(url.path, 'is a second webhook URL; send one');
    for (const wrapper of ['config', 'taskPushNotificationConfig']) {
      const inner = config.object(wrapper, TASK_REQUEST);
      if (inner) this.#readPushConfig(inner);
    }
  }

  #readTaskIds(fields: FieldReader): void {
    this.#addTaskRef(fields.id('taskId'));
    for (const key of ['name', 'parent']) {
      const name = fields.id(key);
      if (!name) continue;
      const id = RESOURCE_NAME.exec(name.value)?.[1];
      if (id === undefined)
        throw invalidParams(name.path, 'must be tasks/{id} or tasks/{id}/pushNotificationConfigs/{id}');
      this.#setTaskId({ value: id, path: name.path });
    }
  }

  readList(): void {
    const params = this.readParams(LIST);
    this.context = params.id('contextId');
    const given = params.get('pageSize') ?? 50;
    const size = typeof given === 'string' || typeof given === 'number' ? Number(given) : Number.NaN;
    if (!Number.isInteger(size) || size < 1 || size > 100) {
      throw invalidParams(params.pathTo('pageSize'), 'must be a whole number from 1 to 100');
    }
    const token = params.text('pageToken') ?? '';
    this.page = { size, token, sizePath: params.pathTo('pageSize'), tokenPath: params.pathTo('pageToken') };
  }

  readExtension(): void {
    const { taskParam } = this.options;
    if (taskParam === undefined) {
      if (isMap(this.envelope.params)) this.readParams(ONLY_TENANT);
      return;
    }
    const params = this.readParams(new FieldSet('tenant', taskParam));
    this.#addTaskRef(params.id(taskParam) ?? missing(params, taskParam));
  }

  /** In JSON-RPC and gRPC most agents read the tenant only from the parameters, so it must be given there. */
  requireTenantInParams(): void {
    if (this.tenant === '' || this.#tenantInParams || this.dialect.binding === 'rest') return;
    throw invalidParams(
      [...this.envelope.paramsPath, 'tenant'],
      `is missing, but the call names ${quote(this.tenant)} elsewhere`,
    );
  }

  #addTaskRef(ref: FieldRef | undefined): void {
    if (!ref) return;
    this.#setTaskId(ref);
    this.taskIdRefs.push(ref);
  }

  #setTaskId({ value, path }: FieldRef): void {
    this.taskId ??= value;
    if (this.taskId !== value)
      throw invalidParams(path, `names task ${quote(value)}, but the call is about ${quote(this.taskId)}`);
  }

  #readTenant(fields: FieldReader): boolean {
    const tenant = fields.text('tenant');
    if (tenant) this.#setTenant(tenant, fields.pathTo('tenant'));
    return Boolean(tenant);
  }

  #setTenant(tenant: string, path: Path): void {
    this.tenant ||= tenant;
    if (this.tenant !== tenant)
      throw invalidParams(path, `is ${quote(tenant)}, but the call is for ${quote(this.tenant)}`);
  }

  #checkCount(count: number, things: string): void {
    const max = this.options.maxReferences;
    if (count > max) throw new Refusal('too_large', `the message has more than ${max} ${things} (limits.references)`);
  }
}

/** 1.0 reads only `returnImmediately`, and 0.3 only `blocking`, which defaults to false in its proto form. */
function waits(configuration: FieldReader | undefined, { version, binding }: Dialect): boolean {
  if (!configuration) return true;
  if (version === '1.0') return configuration.get('returnImmediately') !== true;
  return (configuration.get('blocking') ?? binding === 'jsonrpc') !== false;
}

function missing(fields: FieldReader, name: string): never {
  throw invalidParams(fields.pathTo(name), 'is missing');
}
