import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { OPERATIONS, type OperationName, WIRE_METHODS } from '../../src/a2a/operations.ts';
import type { Agent } from '../support/agents/agent.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { type Client, failureOf, nextOf } from '../support/clients/client.ts';
import { DIALECTS, startAgents, VARIANTS } from '../support/clients/dialects.ts';
import { type Gateway, startGateway } from '../support/gateway.ts';
import { collect } from '../support/http.ts';
import { startReceiver } from '../support/servers.ts';

const dialects = [...DIALECTS, ...VARIANTS];
const ledger = callerWithKey('finance/ledger');
const agents = await startAgents(dialects);
const receiver = await startReceiver();
const webhook = { url: `${receiver.url}/hooks/ledger?attempt=1`, id: 'hook-1', token: 'webhook-token' };
let gateway: Gateway;

beforeAll(async () => {
  const orgs = orgsOf([ledger], { finance: { webhooks: [`${receiver.url}/`] } });
  gateway = await startGateway({ config: { agents: agents.config, orgs } });
});

afterAll(() => Promise.all([gateway?.stop(), agents.stop(), receiver.stop()]));

/** Runs once against the agent and once through the gateway. Its own checks keep the two from agreeing on a fault. */
type Scenario = (client: Client, agent: Agent) => Promise<unknown>;

const SCENARIOS: Record<OperationName, Record<string, Scenario>> = {
  SendMessage: {
    'a completed task': (client) => like(client.send('grüße 👋'), { state: 'completed', text: 'echo: grüße 👋' }),
    'a message alone': (client) => like(client.send('reply'), { text: 'echo: reply' }),
    'a failed task': (client) => like(client.send('fail'), { state: 'failed' }),
    'a file': (client) => like(client.send('file https://files.example/a'), { fileUrl: 'https://files.example/a' }),
    'reported usage': (client) => like(client.send('tokens 120'), { state: 'completed' }),
    'a context that the caller chose': (client) =>
      like(client.send('hi', { contextId: 'mine' }), { contextId: 'mine' }),
    'a webhook': (client) => like(client.send('hi', { webhook }), { state: 'completed' }),
    async metadata(client, agent) {
      const reply = await client.send('hi', { metadata: { order: { lines: [1, 2.5, true], note: 'naïve' } } });
      return [reply, agent.heard.all.at(-1)?.metadata];
    },
    async 'a follow-up'(client) {
      const asked = await like(client.send('ask'), { state: 'input-required' });
      const { taskId, contextId } = asked;
      return [asked, await like(client.send('the red one', { taskId, contextId }), { taskId, state: 'completed' })];
    },
    async 'a second task in a context'(client) {
      const { taskId, contextId } = await client.send('hi');
      return like(client.send('again', { contextId, referenceTaskIds: [taskId] }), { contextId });
    },
    'a follow-up to an ended task': async (client) => refused(client.send('more', { taskId: await ended(client) })),
  },
  SendStreamingMessage: {
    async 'events as they happen'(client, agent) {
      const stream = client.stream('work');
      const events = [await nextOf(stream)];
      while (events.at(-1)?.state !== 'working') events.push(await nextOf(stream));
      agent.progress('halfway');
      events.push(await like(nextOf(stream), { text: 'halfway' }));
      agent.release();
      return [events, await like(collect(stream), [{ text: 'echo: work' }, { state: 'completed' }])];
    },
    'a message alone': (client) => like(collect(client.stream('reply')), [{ text: 'echo: reply' }]),
    'a question': (client) => endingIn('input-required', client.stream('ask')),
    'reported usage': (client) => endingIn('completed', client.stream('tokens 120')),
    'a context that the caller chose': (client) => endingIn('completed', client.stream('hi', { contextId: 'mine' })),
    'a follow-up to an ended task': async (client) => refused(client.stream('more', { taskId: await ended(client) })),
  },
  SubscribeToTask: {
    async 'a running task'(client, agent) {
      const stream = client.subscribe(await running(client));
      const first = await like(nextOf(stream), { state: 'working' });
      agent.release();
      return [first, await endingIn('completed', stream)];
    },
    // 1.0 refuses, and earlier versions show the task.
    'an ended task': async (client) => either(collect(client.subscribe(await ended(client)))),
    'an unknown task': (client) => notFound(client.subscribe(randomUUID())),
  },
  CancelTask: {
    'a running task': async (client) => like(client.cancel(await running(client)), { state: 'canceled' }),
    'an ended task': async (client) => like(refused(client.cancel(await ended(client))), { kind: 'TaskNotCancelable' }),
    'an unknown task': (client) => notFound(client.cancel(randomUUID())),
  },
  GetTask: {
    'an ended task': async (client) => like(client.get(await ended(client)), { state: 'completed', text: 'echo: hi' }),
    'an unknown task': (client) => notFound(client.get(randomUUID())),
  },
  // Each looks within one context, since the agent also holds tasks that never passed the gateway.
  ListTasks: {
    async 'page by page'(client) {
      const contextId = await contextWith(client, 'one', 'two', 'three');
      const first = await like(client.list({ contextId, pageSize: 2 }), { totalSize: 3, tasks: [{}, {}] });
      const rest = client.list({ contextId, pageSize: 2, pageToken: first.nextPageToken });
      return [{ ...first, nextPageToken: 'opaque' }, await like(rest, { tasks: [{}], nextPageToken: '' })];
    },
    async 'by state'(client) {
      const contextId = await contextWith(client, 'hi', 'fail');
      return like(client.list({ contextId, state: 'failed' }), { totalSize: 1, tasks: [{ state: 'failed' }] });
    },
    'an unknown context': (client) => like(client.list({ contextId: randomUUID() }), { totalSize: 0, tasks: [] }),
    'too large a page': async (client) => (await refused(client.list({ pageSize: 101 }))).kind,
  },
  CreateTaskPushNotificationConfig: {
    'a new webhook': async (client) => like(client.createPush(await ended(client), webhook), { url: webhook.url }),
    'an unknown task': (client) => notFound(client.createPush(randomUUID(), webhook)),
  },
  GetTaskPushNotificationConfig: {
    'a webhook': async (client) =>
      like(client.getPush(await watched(client), webhook.id), { url: webhook.url, token: webhook.token }),
    'a task that has none': async (client) => either(client.getPush(await ended(client), webhook.id)),
    'an unknown task': (client) => notFound(client.getPush(randomUUID(), webhook.id)),
  },
  ListTaskPushNotificationConfigs: {
    async 'two webhooks'(client) {
      const taskId = await watched(client);
      const second = { url: `${receiver.url}/second`, id: 'hook-2' };
      await client.createPush(taskId, second);
      return like(client.listPush(taskId), [webhook, second]);
    },
    'a task that has none': async (client) => like(client.listPush(await ended(client)), []),
    'an unknown task': (client) => notFound(client.listPush(randomUUID())),
  },
  DeleteTaskPushNotificationConfig: {
    async 'a webhook'(client) {
      const taskId = await watched(client);
      return [await client.deletePush(taskId, webhook.id), await like(client.listPush(taskId), [])];
    },
    'an unknown task': (client) => notFound(client.deletePush(randomUUID(), webhook.id)),
  },
  GetExtendedAgentCard: {
    // Addresses and security are the gateway's own, and are meant to differ.
    async 'all that describes the agent'(client) {
      const { name, description, version, skills, defaultInputModes, defaultOutputModes } = await client.extendedCard();
      expect(skills.map(({ id }: { id: string }) => id)).toContain('audit');
      return { name, description, version, skills, defaultInputModes, defaultOutputModes };
    },
  },
};

test('every spelling of every operation has a dialect that tests it', () => {
  const untested = WIRE_METHODS.filter(
    ({ binding, version, operation }) =>
      !DIALECTS.some(
        (dialect) =>
          dialect.binding === binding &&
          dialect.version === version &&
          dialect.operations.some((name) => name === operation.name),
      ),
  );
  expect(untested).toEqual([]);
});

describe.each(dialects)('$name', (dialect) => {
  const agent = agents.of(dialect);
  let direct: Client;
  let proxied: Client;

  beforeAll(async () => {
    direct = await dialect.connect(agent.url);
    proxied = await dialect.connect(gateway.agentUrl(dialect.name), { headers: ledger.headers });
  });

  afterAll(() => Promise.all([direct?.close(), proxied?.close()]));

  test('discovery leads to the gateway, which names the caller and keeps its key', async () => {
    const received = await agent.requests.during(() => proxied.send('hi'));
    expect(received.map(({ headers }) => [headers['x-a2a-caller'], headers['x-api-key']])).toEqual([
      [ledger.id, undefined],
    ]);
  });

  test('no card holds an address of the agent', async () => {
    const extended = dialect.operations.includes('GetExtendedAgentCard') ? await proxied.extendedCard() : {};
    expect(JSON.stringify([proxied.card, extended])).not.toMatch(new RegExp(`:(${agent.port}|${agent.grpcPort})\\b`));
  });

  describe.each(OPERATIONS.filter(({ name }) => dialect.operations.includes(name)))('$name', ({ name }) => {
    for (const [title, run] of Object.entries(SCENARIOS[name])) {
      // SDK 0.3 turns any error at the start of a REST stream into an internal one, so there is nothing to match.
      if (dialect.name === 'rest-0.3' && name === 'SubscribeToTask' && title === 'an unknown task') {
        test(`gives the prescribed error: ${title}`, async () =>
          expect(await run(proxied, agent)).toBe('TaskNotFound'));
        continue;
      }
      test(`gives the same with and without the gateway: ${title}`, async () => {
        const expected = normalised(await run(direct, agent));
        expect(normalised(await run(proxied, agent))).toEqual(expected);
      });
    }
  });
});

/** Blanks times, and numbers generated ids in order of appearance, so that equal ids stay equal. */
function normalised(result: unknown) {
  const ids = new Map<string, string>();
  const numbered = (id: string) => ids.get(id) ?? ids.set(id, `<id ${ids.size + 1}>`).get(id)!;
  return JSON.parse(
    JSON.stringify(result)
      .replace(/[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g, numbered)
      .replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, '<time>'),
  );
}

async function like<T>(call: Promise<T>, expected: object) {
  const result = await call;
  expect(result).toMatchObject(expected);
  return result;
}

async function endingIn(state: string, stream: ReturnType<Client['stream']>) {
  const events = await collect(stream);
  expect(events.at(-1)?.state).toBe(state);
  return events;
}

/** An error of the agent's own, which must arrive word for word. */
async function refused(call: Parameters<typeof failureOf>[0]) {
  const { kind, message } = await failureOf(call);
  return { kind, message };
}

/** The gateway answers for an unknown task itself, in its own words. */
async function notFound(call: Parameters<typeof failureOf>[0]) {
  return (await like(failureOf(call), { kind: 'TaskNotFound' })).kind;
}

/** For what some agents answer and others refuse. */
function either(call: Promise<unknown>) {
  return call.catch(() => refused(call));
}

async function ended(client: Client) {
  return (await client.send('hi')).taskId;
}

async function running(client: Client) {
  return (await client.send('work', { wait: false })).taskId;
}

async function watched(client: Client) {
  const taskId = await ended(client);
  await client.createPush(taskId, webhook);
  return taskId;
}

async function contextWith(client: Client, first: string, ...others: string[]) {
  const { contextId } = await client.send(first);
  for (const text of others) await client.send(text, { contextId });
  return contextId;
}
