import { AgentCard } from '@a2a-js/sdk';
import * as express10 from '@a2a-js/sdk/server/express';
import { A2AService } from '@a2a-js/sdk/server/grpc';
import * as express03 from 'a2a-sdk-03/server/express';
import { A2AService as A2AService03 } from 'a2a-sdk-03/server/grpc';
import fc from 'fast-check';
import { afterAll, describe, expect, it, vi } from 'vitest';
import type { Call } from '../../src/a2a/call.ts';
import { CARD_BASICS, startHost } from '../support/agents/agent.ts';
import {
  envelope,
  field,
  framed,
  GRPC_03,
  GRPC_10,
  member,
  readGrpc,
  readJsonRpc,
  readRest,
  unlessRefused,
} from './fixtures.ts';

/** What an SDK handed to the agent's own code. */
function factsIn(params: any, isGet = false) {
  const { configuration, message = params.request } = params;
  const hook =
    configuration?.taskPushNotificationConfig ??
    configuration?.pushNotificationConfig ??
    configuration?.pushNotification;
  return {
    task: isGet ? params.id : (message ?? params).taskId,
    context: message?.contextId,
    references: message?.referenceTaskIds ?? [],
    label: message?.metadata?.skill,
    webhook: (hook ?? params.pushNotificationConfig ?? params).url,
    tenant: params.tenant,
  };
}

/** An SDK may ignore a form of a key, but every value that it does read must be one that the gateway checked. */
function expectAgreement(call: Call, facts: ReturnType<typeof factsIn>) {
  if (facts.task || (call.isTaskIdPortable && call.content)) expect(facts.task || undefined).toBe(call.taskId);
  if (facts.context) expect(facts.context).toBe(call.context?.value);
  if (facts.references.length > 0) expect(facts.references).toEqual(call.referencedTaskIds);
  if (facts.label) expect([facts.label]).toEqual(call.labels);
  if (facts.webhook) expect([facts.webhook]).toEqual(call.webhooks.map(({ value }) => value));
  if (facts.tenant) expect(facts.tenant).toBe(call.tenant);
}

const mostly = <T>(usual: fc.Arbitrary<T>, odd: fc.Arbitrary<T>) =>
  fc.oneof({ arbitrary: usual, weight: 6 }, { arbitrary: odd, weight: 1 });

describe('over HTTP', async () => {
  let received: ReturnType<typeof factsIn> | undefined;
  const record = (isGet: boolean) => async (params: unknown) => {
    received = factsIn(params, isGet);
    throw new Error('recorded');
  };
  const supportedInterfaces = ['JSONRPC', 'HTTP+JSON'].flatMap((protocolBinding) =>
    ['1.0', '0.3'].map((protocolVersion) => ({ url: 'http://agent/', protocolBinding, protocolVersion })),
  );
  const requestHandler = {
    getAgentCard: async () => AgentCard.fromJSON({ ...CARD_BASICS, supportedInterfaces }),
    sendMessage: record(false),
    getTask: record(true),
    cancelTask: record(true),
    createTaskPushNotificationConfig: record(false),
    setTaskPushNotificationConfig: record(false),
  };
  const served: any = {
    requestHandler,
    userBuilder: express10.UserBuilder.noAuthentication,
    legacyCompat: { enabled: true },
  };
  const host = await startHost({});
  host.app.use('/new/rpc', express10.jsonRpcHandler(served)).use('/new/rest', express10.restHandler(served));
  host.app.use('/old/rpc', express03.jsonRpcHandler(served)).use('/old/rest', express03.restHandler(served));
  afterAll(host.stop);

  const text = mostly(fc.constantFrom('"A"', '"B"', '"\\u0041"', '"é"'), fc.constantFrom('null', '""', '["B"]', '7'));
  const keyVariants = (...names: string[]) =>
    fc.constantFrom(...names).chain((name) => {
      const snake = name.replace(/[A-Z]/g, (upper) => `_${upper.toLowerCase()}`);
      const escaped = `\\u00${name.charCodeAt(0).toString(16)}${name.slice(1)}`;
      return mostly(fc.constantFrom(name, name, snake, escaped), fc.constant(name.toUpperCase()));
    });
  const entry = (names: string, value: fc.Arbitrary<string>) =>
    fc.tuple(keyVariants(...names.split('|')), value).map(([key, json]) => `"${key}":${json}`);
  const object = (always: fc.Arbitrary<string>[], ...some: fc.Arbitrary<string>[]) =>
    fc.tuple(fc.tuple(...always), fc.array(fc.oneof(...some), { maxLength: 2 })).map((all) => `{${all.flat().join()}}`);

  const resource = fc.constantFrom(
    '"tasks/A"',
    '"tasks/B"',
    '"tasks/A/pushNotificationConfigs/c"',
    '"tasks/B/tasks/A"',
  );
  const hook = object([entry('url', text)], entry('id', text), entry('taskId|url|tenant', text));
  const HOOKS = 'taskPushNotificationConfig|pushNotificationConfig|pushNotification';
  const sendOf = (basics: string) => {
    const message = object(
      [fc.constant(basics)],
      entry('taskId', text),
      entry('contextId', text),
      entry(
        'referenceTaskIds',
        mostly(
          text.map((id) => `[${id}]`),
          text,
        ),
      ),
      entry('metadata', object([], entry('skill', text))),
    );
    const more = [
      entry('configuration', object([], entry(HOOKS, hook))),
      entry('tenant', text),
      entry('message|request', message),
    ];
    return object([entry('message', message)], ...more);
  };
  const send10 = sendOf('"messageId":"m","role":"ROLE_USER","parts":[{"text":"hi"}]');
  const send03 = sendOf('"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"hi"}]');
  const sendProto03 = sendOf('"messageId":"m","role":"ROLE_USER","content":[{"text":"hi"}]');
  const get = object([entry('id', text)], entry('id|taskId|tenant', text), entry('name', resource));
  const push10 = object([entry('url', text), entry('taskId', text)], entry('id|taskId|tenant', text));
  const push03 = object([entry('taskId', text), entry('pushNotificationConfig', hook)], entry('id|taskId', text));
  const config = [entry('name', resource), entry('pushNotificationConfig', hook)];
  const pushProto03 = fc.oneof(
    object(config, entry('parent', resource), entry('taskId', text)),
    object([entry('config', object(config, entry('url', text)))], entry('parent', resource), entry('configId', text)),
  );
  const id = mostly(
    fc.constantFrom('A', '%41', '%C3%A9', 'A:b'),
    fc.constantFrom('A%2FB', 'A%3Acancel', 'tasks', '%2541', '..'),
  );
  const query = fc.constantFrom(
    '',
    '',
    '?id=B',
    '?id=A',
    '?tenant=A',
    '?tenant=A&tenant=B',
    '?tenant[]=A',
    '?#&tenant=A',
  );

  const rpc = (method: string, params: fc.Arbitrary<string>) =>
    params.map((json) => ['POST', '', envelope(method, json)] as const);
  const rest = (method: string, path: string, body: fc.Arbitrary<string> = fc.constant('')) =>
    fc.tuple(id, query, body).map(([task, search, json]) => [method, path.replace('{}', task) + search, json] as const);
  const restOf = (prefix: string, send: fc.Arbitrary<string>, push: fc.Arbitrary<string>) => [
    rest('POST', `${prefix}/message:send`, send),
    rest('GET', `${prefix}/tasks/{}`),
    rest('POST', `${prefix}/tasks/{}:cancel`, get),
    rest('POST', `${prefix}/tasks/{}/pushNotificationConfigs`, push),
  ];
  const rpc03 = [rpc('message/send', send03), rpc('tasks/get', get), rpc('tasks/pushNotificationConfig/set', push03)];

  it.each([
    [
      '1.3',
      '1.0',
      '/new/rpc',
      [rpc('SendMessage', send10), rpc('GetTask', get), rpc('CreateTaskPushNotificationConfig', push10)],
    ],
    ['1.3', '1.0', '/new/rest', restOf('', send10, push10)],
    ['1.3', '0.3', '/new/rpc', rpc03],
    ['1.3', '0.3', '/new/rest', restOf('/v1', sendProto03, pushProto03)],
    ['0.3', '0.3', '/old/rpc', rpc03],
    ['0.3', '0.3', '/old/rest', restOf('/v1', sendProto03, pushProto03)],
  ] as const)('SDK %s reads A2A %s at %s as the gateway does', async (_, version, base, requests) => {
    vi.spyOn(console, 'error').mockReturnValue();
    let compared = 0;
    const property = fc.asyncProperty(
      fc.oneof(...(requests as readonly fc.Arbitrary<readonly [string, string, string]>[])),
      async ([verb, target, json]) => {
        const read = unlessRefused(() => (target ? readRest(verb, target, json) : readJsonRpc(json)));
        if (!read) return;
        const { method, path, body } = read.decoded.encode({ ...read.call.dialect, path: base }, []);
        received = undefined;
        const headers = { 'content-type': 'application/json', 'a2a-version': version };
        await (await fetch(host.url + path, { method, headers, body })).arrayBuffer();
        if (!received) return;
        compared++;
        expectAgreement(read.call, received);
      },
    );
    await fc.assert(property, { seed: 3, numRuns: 400 });
    expect(compared).toBeGreaterThan(40);
  });
});

describe('over gRPC', () => {
  const word = fc.constantFrom('A', 'B', '', 'é', '\ufeffA');
  const text = (number: number) =>
    mostly(
      word.map((value) => field(number, value)),
      fc.constant(field(number, 7)),
    );
  const nested = (number: number, ...inner: fc.Arbitrary<Buffer>[]) =>
    fc.array(fc.oneof(...inner), { maxLength: 3 }).map((fields) => field(number, ...fields));
  const metadata = nested(
    6,
    word.map((value) => member('skill', value)),
  );

  it.each([
    ['1.3', A2AService, GRPC_10, 2, 4],
    ['0.3', A2AService03, GRPC_03, 1, 2],
  ])('SDK %s reads a send as the gateway does', (_, service, prefix, first, url) => {
    const message = nested(first, text(2), text(3), text(8), text(50), metadata);
    const more = fc.oneof(message, nested(first + 1, nested(2, text(url), text(3))), text(1), text(50));
    let compared = 0;
    const property = fc.property(message, fc.array(more, { maxLength: 2 }), (one, others) => {
      const bytes = Buffer.concat([one, ...others]);
      const read = unlessRefused(() => readGrpc(`${prefix}SendMessage`, framed(bytes)));
      if (!read) return;
      compared++;
      expectAgreement(read.call, factsIn(service.sendMessage.requestDeserialize(bytes)));
    });
    fc.assert(property, { seed: 4, numRuns: 1500 });
    expect(compared).toBeGreaterThan(200);
  });
});
