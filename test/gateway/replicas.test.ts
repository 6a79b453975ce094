import { Redis } from 'ioredis';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { startScriptedAgent, taskIn } from '../support/agents/scripted.ts';
import { folderWith } from '../support/config.ts';
import { type Gateway, runCli, startGateway } from '../support/gateway.ts';
import { openStream, request } from '../support/http.ts';
import { installed } from '../support/programs.ts';
import { Accounts, type Caller, eventually, reasonOf, send, usedBy, using } from '../support/quotas.ts';
import { type RedisServer, startCluster, startRedis, startSentinels } from '../support/redis.ts';
import { rpc, saying } from '../support/rpc.ts';
import { startReceiver } from '../support/servers.ts';

const keyed = { key: { apiKeySecurityScheme: { location: 'header', name: 'X-API-Key' } } };
const [agent, guarded, receiver] = await Promise.all([
  startScriptedAgent(),
  startScriptedAgent({
    card: { securitySchemes: keyed, securityRequirements: [{ schemes: { key: { list: ['sales.read'] } } }] },
  }),
  startReceiver(),
]);
const accounts = new Accounts();
const crowd = accounts.add('crowd', { messages: '100/month' });
const metered = accounts.add('metered', { messages: '1000000/month', tokens: '1000000/month', runningTasks: 100 });
const poller = accounts.add('poller', { tokens: '1000/month' });
const streamer = accounts.add('streamer', { streams: 1 });
const steady = accounts.add('steady', { messages: '1000000/month' });
const few = accounts.add('few', { messages: '3/month' });
const anyone = accounts.add('anyone');
afterAll(() => Promise.all([agent.stop(), guarded.stop(), receiver.stop()]));

function startReplicas(count: number, redis: object, settings: object = {}) {
  const config = {
    redis,
    agents: { sales: { upstream: agent.url }, guarded: { upstream: guarded.url } },
    orgs: { acme: { ...accounts.orgs.acme, webhooks: [`${receiver.url}/`] } },
    limits: { inFlight: 1000 },
    timeouts: { store: '20s', lease: '1500ms' },
    ...settings,
  };
  return Promise.all(Array.from({ length: count }, () => startGateway({ config, policy: accounts.policy })));
}

const stopAll = (gateways: Gateway[]) => Promise.all(gateways.map((each) => each.kill('SIGKILL')));
const afterwards = (cleanUp: () => Promise<unknown>) => onTestFinished(() => cleanUp().then(() => {}));
const sales = (gateway: Gateway) => gateway.agentUrl('sales');
const statusOf = async (gateway: Gateway, caller: Caller) => (await send(sales(gateway), caller)).status;

function exchange(gateway: Gateway, caller: Caller, method: string, params: object, result: object) {
  void agent.nextCall().then((call) => call.result(result));
  return request(sales(gateway), rpc(method, params, caller.headers));
}

async function openTask(gateway: Gateway, caller: Caller) {
  const call = agent.nextCall();
  const opening = openStream(sales(gateway), rpc('SendStreamingMessage', saying('hello'), caller.headers));
  const { event } = await call;
  const task = taskIn('WORKING');
  event({ task });
  const stream = await opening;
  onTestFinished(stream.close);
  await stream.next();
  return { ...stream, task, event };
}

async function expectExactly100(replicas: Gateway[]) {
  const received = await agent.requests.during(async () => {
    const statuses = await Promise.all(Array.from({ length: 1000 }, (_, at) => statusOf(replicas[at % 3]!, crowd)));
    expect([200, 429].map((status) => statuses.filter((each) => each === status).length)).toEqual([100, 900]);
  });
  expect(received).toHaveLength(100);
  await eventually(async () => (await replicas[0]!.admin('/usage?by=caller')).json).toContainEqual(
    expect.objectContaining({ caller: crowd.id, requests: 100, messages: 100 }),
  );
}

test('`check` reads the TLS files of Redis', async () => {
  const redis = { url: 'rediss://127.0.0.1:1', tls: { ca: 'ca.pem', cert: 'missing.pem', key: 'missing.pem' } };
  const cwd = folderWith({ 'gateway.yaml': { agents: { sales: { upstream: agent.url } }, redis }, 'ca.pem': 'text' });
  const { code, stdout, stderr } = await runCli(['check'], { cwd });
  expect(code).not.toBe(0);
  expect(stdout + stderr).toMatch(/ca\.pem holds no certificate.*cannot read .*missing\.pem/s);
});

describe.skipIf(!installed('redis-server'))('with Redis', () => {
  describe('three replicas', () => {
    let redis: RedisServer;
    let replicas: Gateway[] = [];
    let [first, second, third] = replicas as [Gateway, Gateway, Gateway];
    beforeAll(async () => {
      redis = await startRedis();
      replicas = await startReplicas(3, redis.config);
      [first, second, third] = replicas as [Gateway, Gateway, Gateway];
    });
    afterAll(() => Promise.all([stopAll(replicas), redis.stop()]));

    test('admit exactly 100 of 1,000 parallel sends', () => expectExactly100(replicas));

    test('take one round trip to admit a plain send, and one to record it', async () => {
      const client = new Redis(redis.port, '127.0.0.1', { protocol: 2, lazyConnect: true });
      const monitor = await client.monitor();
      onTestFinished(() => monitor.disconnect());
      const commands: string[] = [];
      monitor.on('monitor', (_, args: string[], source) => source !== 'lua' && commands.push(args.join(' ')));
      const { json } = await exchange(first, metered, 'SendMessage', saying('hello'), {
        task: taskIn('COMPLETED', using(5)),
      });
      await first.audit.waitFor({ caller: metered.id });
      await redis.command('echo', 'the end');
      await eventually(() => commands).toContain('echo the end');

      // Usage is added once a second, for all calls together.
      const own = commands.filter((command) => /^eval/i.test(command) && /\{q\}[mr]:/.test(command));
      expect(own).toEqual([expect.stringMatching(/ admit \d/), expect.stringContaining(json.result.task.id)]);
    });

    test('share owners', async () => {
      const { task } = (await send(sales(first), anyone)).json.result;
      const foreign = await request(sales(second), rpc('GetTask', { id: task.id }, poller.headers));
      expect(await reasonOf(second, foreign)).toBe('task_not_found');
      expect((await exchange(second, anyone, 'GetTask', { id: task.id }, task)).json.result).toEqual(task);
    });

    test('charge the tokens of a task once, however many poll it at the same time', async () => {
      const task = taskIn('WORKING');
      await exchange(first, poller, 'SendMessage', saying('hello'), { task });
      const polls = Array.from({ length: 30 }, (_, at) =>
        exchange(replicas[at % 3]!, poller, 'GetTask', { id: task.id }, { ...task, ...using(50 * (at + 1)) }),
      );
      await Promise.all(polls);
      expect([await usedBy(second, poller, 'tokens'), await statusOf(third, poller)]).toEqual([1500, 429]);
      await eventually(async () => (await first.admin('/usage?by=caller')).json).toContainEqual(
        expect.objectContaining({ caller: poller.id, reportedTokens: 1500, estimatedTokens: 0 }),
      );
    });

    test('share webhook relays', async () => {
      const configuration = { taskPushNotificationConfig: { url: `${receiver.url}/done` } };
      const received = agent.requests.next();
      await request(sales(first), rpc('SendMessage', { ...saying('hello'), configuration }, anyone.headers));
      const relay = new URL(
        JSON.parse((await received).body.toString()).params.configuration.taskPushNotificationConfig.url,
      );
      expect((await request(second.url + relay.pathname, { body: 'news' })).status).toBe(200);
      expect(receiver.requests.all.map(({ url, body }) => [url, body.toString()])).toEqual([['/done', 'news']]);
    });

    test('share accepted cards', async () => {
      const status = async (gateway: Gateway) => (await send(gateway.agentUrl('guarded'), anyone)).status;
      guarded.card.securityRequirements = [{ schemes: { key: { list: [] } } }];
      await second.reload();
      expect(await status(second)).toBe(403);
      expect((await first.cli('card', 'diff', 'guarded')).code).toBe(0);
      expect((await first.cli('card', 'accept', 'guarded')).code).toBe(0);
      await second.reload();
      await eventually(() => status(second)).toBe(200);
    });

    test("give back a dead replica's streams", async () => {
      await openTask(third, streamer);
      const refused = await request(sales(first), rpc('SendStreamingMessage', saying('hello'), streamer.headers));
      expect(await reasonOf(first, refused)).toBe('quota_exceeded');
      await third.kill('SIGKILL');
      await eventually(() => usedBy(first, streamer, 'streams')).toBe(0);
      expect((await openTask(first, streamer)).status).toBe(200);
    });
  });

  test('three replicas on a cluster admit exactly 100 of 1,000 parallel sends', { timeout: 60_000 }, async () => {
    const cluster = await startCluster();
    afterwards(cluster.stop);
    const replicas = await startReplicas(3, cluster.config);
    afterwards(() => stopAll(replicas));
    await expectExactly100(replicas);
  });

  describe('in an outage', () => {
    let redis: RedisServer;
    let strict: Gateway;
    let lenient: Gateway;
    beforeAll(async () => {
      redis = await startRedis({ lines: ['appendfsync always'] });
      const start = (onStoreFailure?: string) =>
        startReplicas(1, redis.config, { onStoreFailure, timeouts: { store: '750ms' } });
      [strict, lenient] = (await Promise.all([start(), start('local')])).flat() as [Gateway, Gateway];
    });
    afterAll(() => Promise.all([stopAll([strict, lenient]), redis.stop()]));

    const recovery = () =>
      Promise.all([strict, lenient].map((each) => eventually(() => statusOf(each, anyone)).toBe(200)));

    test.for([
      ['down', 'stop', 'start'],
      ['frozen', 'freeze', 'thaw'],
    ] as const)('calls get 503 while it is %s, streams go on, and service resumes', async ([, fail, mend]) => {
      const stream = await openTask(strict, metered);
      const [messages, tokens] = [await usedBy(strict, metered, 'messages'), await usedBy(strict, metered, 'tokens')];
      await redis[fail]();
      const received = await agent.requests.during(async () => {
        const refused = await send(sales(strict), metered);
        expect([refused.status, refused.headers['retry-after']]).toEqual([503, '1']);
        expect(await reasonOf(strict, refused)).toBe('store_unavailable');
      });
      expect(received).toEqual([]);
      const { id: taskId, contextId, status } = stream.task;
      stream.event({ statusUpdate: { taskId, contextId, status, ...using(502) } });
      expect((await stream.next())?.json.result.statusUpdate.taskId).toBe(taskId);
      expect((await request(`${strict.adminUrl}/healthz`)).status).toBe(200);

      await redis[mend]();
      await recovery();
      expect(await usedBy(strict, metered, 'messages')).toBe(messages);
      await eventually(() => usedBy(strict, metered, 'tokens')).toBe(tokens + 500);
    });

    test('an owner that cannot be stored withholds the id and cancels the task', async () => {
      const call = agent.nextCall();
      const sending = send(sales(strict), anyone);
      const { result } = await call;
      await redis.stop();
      const cancelling = agent.nextCall();
      const task = taskIn('WORKING');
      result({ task });
      const refused = await sending;
      expect([refused.status, refused.text.includes(task.id)]).toEqual([503, false]);
      const cancel = await cancelling;
      expect(cancel.json).toMatchObject({ method: 'CancelTask', params: { id: task.id } });
      cancel.result({ ...task, status: { state: 'TASK_STATE_CANCELED' } });
      await redis.start();
      await recovery();
    });

    test('`onStoreFailure: local` goes on counting, but never covers ownership', async () => {
      const { task } = (await send(sales(lenient), few)).json.result;
      await redis.stop();
      const received = await agent.requests.during(async () => {
        const refused = await request(sales(lenient), rpc('GetTask', { id: task.id }, few.headers));
        expect(await reasonOf(lenient, refused)).toBe('store_unavailable');
      });
      expect(received).toEqual([]);

      const message = { messageId: 'm1', role: 'ROLE_AGENT', parts: [{ text: 'hello' }] };
      expect((await exchange(lenient, few, 'SendMessage', saying('hello'), { message })).status).toBe(200);
      expect([await statusOf(lenient, few), await statusOf(lenient, few)]).toEqual([503, 429]);
    });
  });

  test('a Sentinel failover under load recovers by itself', { timeout: 60_000 }, async ({ annotate }) => {
    const sentinels = await startSentinels();
    afterwards(sentinels.stop);
    const replicas = await startReplicas(2, sentinels.config, { timeouts: { store: '1s' } });
    afterwards(() => stopAll(replicas));
    // A replica that has just synced is sent nothing new until its first acknowledgement.
    const master = await sentinels.master();
    const offsets = async () =>
      /offset=(\d+).*master_repl_offset:(\d+)/s.exec(await master.command('info', 'replication'))!;
    await eventually(async () => new Set((await offsets()).slice(1)).size).toBe(1);

    const from = agent.requests.all.length;
    const answered = [0, 0];
    const statuses = new Set<number>();
    const stop = new AbortController();
    const load = Array.from({ length: 8 }, async (_, at) => {
      while (!stop.signal.aborted) {
        const status = await statusOf(replicas[at % 2]!, steady);
        statuses.add(status);
        if (status === 200) answered[at % 2]!++;
        else await new Promise((resolve) => setTimeout(resolve, 50));
      }
    });
    try {
      await eventually(() => Math.min(...answered)).toBeGreaterThan(100);
      await sentinels.failover();
      answered.fill(0);
      await eventually(() => Math.min(...answered)).toBeGreaterThan(20);
    } finally {
      stop.abort();
      await Promise.all(load);
    }

    const admitted = agent.requests.all.length - from;
    const counted = await usedBy(replicas[0]!, steady, 'messages');
    await annotate(`${admitted} sends reached the agent, and ${counted} were counted`);
    expect(statuses).toEqual(new Set([200, 503]));
    expect(Math.abs(admitted - counted)).toBeLessThanOrEqual(load.length);
  });
});
