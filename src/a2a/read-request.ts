import querystring from 'node:querystring';
import { isObject, type JsonObject, type Path } from '../core/json.ts';
import { quote, Refusal } from '../core/refusal.ts';
import type { Call, FieldRef, MessageContent } from './call.ts';
import type { Document } from './document.ts';
import { checkId, FieldReader, FieldSet, invalidParams } from './fields.ts';
import type { Dialect, Operation } from './operations.ts';
import { type LabelKeys, readParts } from './read-message.ts';
import { partsWithRepeatedKeys, refuseRepeatedKeys } from './repeated-keys.ts';
import { ABOUT_TASK, CONFIGURATION, LIST, MESSAGE, ONLY_TENANT, SEND, SEND_01 } from './request-shapes.ts';
import { unknownFieldsIn } from './unknown-fields.ts';

/** A request with its framing taken off. */
export interface Envelope {
  readonly operation: Operation;
  readonly dialect: Dialect;
  readonly document: Document;
  /** The parameters, and where in the document they are. */
  readonly params: unknown;
  readonly paramsPath: Path;
  /** What the URL says, with which the parameters must agree. */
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
  else if (subject === 'card') call.open(ONLY_TENANT);
  else if (subject === 'extension') call.readExtension();
  else call.readAboutTask();
  refuseRepeatedKeys(envelope.document, call.partsPath, options.labelKeys);
  call.refuseStrayTenant();
  return call;
}

class CallReader implements Call {
  readonly operation: Operation;
  readonly dialect: Dialect;
  tenant = '';
  taskId: string | undefined;
  continuesForCertain = true;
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
    for (const tenant of envelope.url.tenants) this.#agreeOnTenant(tenant, ['tenant']);
    this.taskId = envelope.url.taskId;
    this.labels = options.labels.map((label) => (label.includes('%') ? querystring.unescape(label) : label));
  }

  open(shape: FieldSet): FieldReader {
    const params = new FieldReader(this.envelope.params ?? {}, shape, this.envelope.paramsPath);
    this.#tenantInParams = this.#sawTenant(params);
    return params;
  }

  readSend(): void {
    const old = this.dialect.version === '0.1';
    const params = this.open(old ? SEND_01 : SEND);
    const message = params.object('message', MESSAGE);
    if (!message) throw invalidParams(params.pathTo('message'), 'is missing');
    const configuration = old ? undefined : params.object('configuration', CONFIGURATION);

    if (old) this.#sawTask(params.id('id') ?? missing(params, 'id'));
    this.#sawTask(message.id('taskId'));
    this.continuesForCertain = old || message.key('taskId') === 'taskId';
    this.context = old ? params.id('sessionId') : message.id('contextId');
    if (old && message.id('contextId'))
      throw invalidParams(message.pathTo('contextId'), 'is not part of 0.1; use sessionId');

    const hook = (old ? params : configuration)?.object('taskPushNotificationConfig', ABOUT_TASK);
    if (hook) {
      const continued = this.taskId;
      this.#readHook(hook);
      if (this.taskId !== continued) throw invalidParams(hook.path, 'names a task that the message does not continue');
    }

    const references = message.list('referenceTaskIds');
    this.#bound(references.length, 'referenced tasks');
    for (const [index, value] of references.entries()) {
      const path = [...message.pathTo('referenceTaskIds'), index];
      if (typeof value !== 'string') throw invalidParams(path, 'must be a string');
      this.referencedTaskIds.push(checkId({ value, path }).value);
    }
    this.content = this.#readContent(params, message, configuration);
  }

  #readContent(params: FieldReader, message: FieldReader, configuration: FieldReader | undefined): MessageContent {
    const metadata: JsonObject[] = [];
    for (const holder of [message, params]) {
      const found = holder.map('metadata');
      if (!found) continue;
      metadata.push(found);
      this.options.labelKeys.collect(found, holder.pathTo('metadata'), this.labels);
    }

    this.partsPath = message.pathTo('parts');
    const parts = readParts(message, {
      wrapsData: this.dialect.version === '0.3' && this.dialect.binding !== 'jsonrpc',
      withRepeatedKeys: partsWithRepeatedKeys(this.envelope.document, this.partsPath),
      fileUrls: this.fileUrls,
    });
    this.#bound(this.fileUrls.length, 'file URLs');

    const extras = [...unknownFieldsIn(params, 'settings'), ...unknownFieldsIn(message, 'message')];
    for (const name of configuration ? unknownFieldsIn(configuration, 'settings') : []) extras.push(name);
    if (message.list('extensions').length > 0) extras.push('extensions');
    return {
      parts,
      metadata,
      unknownFields: extras,
      messagePath: message.path,
      waits: waits(configuration, this.dialect),
    };
  }

  readAboutTask(): void {
    const params = this.open(ABOUT_TASK);
    const { subject } = this.operation;
    const { version, binding } = this.dialect;
    // `id` is the task in older JSON-RPC, but in the proto forms of push calls it is the config.
    if (subject === 'task' || (binding === 'jsonrpc' && version !== '1.0')) this.#sawTask(params.id('id'));
    if (subject === 'newPushConfig') {
      this.#readHook(params);
      if (this.webhooks.length === 0) throw invalidParams(params.path, 'holds no webhook URL');
    } else {
      this.#sawNames(params);
    }
    if (this.taskId === undefined) throw invalidParams(params.path, 'names no task');
  }

  /** A push config holds its URL itself, or up to two wrappers down. */
  #readHook(config: FieldReader): void {
    this.#sawTenant(config);
    this.#sawNames(config);
    const url = config.ref('url');
    if (url && this.webhooks.push(url) > 1) throw invalidParams(url.path, 'is a second webhook URL; send one');
    for (const wrapper of ['config', 'taskPushNotificationConfig']) {
      const inner = config.object(wrapper, ABOUT_TASK);
      if (inner) this.#readHook(inner);
    }
  }

  #sawNames(fields: FieldReader): void {
    this.#sawTask(fields.id('taskId'));
    for (const key of ['name', 'parent']) {
      const name = fields.id(key);
      if (!name) continue;
      const id = RESOURCE_NAME.exec(name.value)?.[1];
      if (id === undefined)
        throw invalidParams(name.path, 'must be tasks/{id} or tasks/{id}/pushNotificationConfigs/{id}');
      this.#agreeOnTask({ value: id, path: name.path });
    }
  }

  readList(): void {
    const params = this.open(LIST);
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
      if (isObject(this.envelope.params)) this.open(ONLY_TENANT);
      return;
    }
    const params = this.open(new FieldSet('tenant', taskParam));
    this.#sawTask(params.id(taskParam) ?? missing(params, taskParam));
  }

  /** Outside HTTP+JSON, whose path the gateway writes, most agents look for the tenant in the parameters alone. */
  refuseStrayTenant(): void {
    if (this.tenant === '' || this.#tenantInParams || this.dialect.binding === 'rest') return;
    throw invalidParams(
      [...this.envelope.paramsPath, 'tenant'],
      `is missing, but the call names ${quote(this.tenant)} elsewhere`,
    );
  }

  #sawTask(site: FieldRef | undefined): void {
    if (!site) return;
    this.#agreeOnTask(site);
    this.taskIdRefs.push(site);
  }

  #agreeOnTask({ value, path }: FieldRef): void {
    this.taskId ??= value;
    if (this.taskId !== value)
      throw invalidParams(path, `names task ${quote(value)}, but the call is about ${quote(this.taskId)}`);
  }

  #sawTenant(fields: FieldReader): boolean {
    const tenant = fields.text('tenant');
    if (tenant) this.#agreeOnTenant(tenant, fields.pathTo('tenant'));
    return Boolean(tenant);
  }

  #agreeOnTenant(tenant: string, path: Path): void {
    this.tenant ||= tenant;
    if (this.tenant !== tenant)
      throw invalidParams(path, `is ${quote(tenant)}, but the call is for ${quote(this.tenant)}`);
  }

  #bound(count: number, things: string): void {
    const most = this.options.maxReferences;
    if (count > most) throw new Refusal('too_large', `the message has more than ${most} ${things} (limits.references)`);
  }
}

/** Each version ignores the other's flag. In the proto of 0.3, a `blocking` that is left out is false. */
function waits(configuration: FieldReader | undefined, { version, binding }: Dialect): boolean {
  if (!configuration) return true;
  if (version === '1.0') return configuration.get('returnImmediately') !== true;
  return (configuration.get('blocking') ?? binding === 'jsonrpc') !== false;
}

function missing(fields: FieldReader, name: string): never {
  throw invalidParams(fields.pathTo(name), 'is missing');
}
