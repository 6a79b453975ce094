import { once, setMaxListeners } from 'node:events';
import http2 from 'node:http2';
import { connect } from 'node:net';
import { afterAll, afterEach, describe, expect, it } from 'vitest';
import { type Exchange, startScriptedAgent, taskIn } from '../support/agents/scripted.ts';
import { ALLOW_ALL, callerWithKey, orgsOf } from '../support/callers.ts';
import { open } from '../support/http.ts';
import { rpc, saying } from '../support/rpc.ts';
import { type CallOptions, expectRefusal, PATIENTLY, PROTOCOLS, sharedRig, taskSaying, textOf } from './rig.ts';

const MIB = 2 ** 20;
const quiet = callerWithKey('finance/quiet');
const stranger = callerWithKey('outsiders/stranger');
const crowd = Array.from({ length: 11 }, (_, index) => callerWithKey(`acme/noisy-${index}`));
const [noisy, colleague] = [crowd[0]!, callerWithKey('acme/quiet')];
const support = await startScriptedAgent();
afterAll(support.stop);

const rig = sharedRig(() => ({
  tls: true,
  config: { agents: { support: { upstream: support.url } }, orgs: orgsOf([quiet, stranger, colleague, ...crowd]) },
  policy: { rules: [{ ...ALLOW_ALL.rules[0], callers: ['finance/*', 'acme/*'] }] },
}));

const complete = ({ result }: Exchange) => result({ task: taskIn('COMPLETED') });
const times = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, index) => make(index));
const as = ({ headers }: typeof quiet, how: CallOptions = {}) => ({ ...how, headers: { ...headers, ...how.headers } });
const statuses = async (replies: Promise<{ status: number }>[]) => (await Promise.all(replies)).map((r) => r.status);

setMaxListeners(0);
let leave = new AbortController();
afterEach(async () => {
  leave.abort();
  leave = new AbortController();
  rig.agent.onCall = complete;
  await rig.expectIdle();
});

/** Begins a call that is given up when the test ends. Resolves with its headers, or never. */
function begin(method: string, how: CallOptions) {
  const [url, options] = rig.prepare(method, saying('hello'), how);
  const { signal } = leave;
  return new Promise<Awaited<ReturnType<typeof open>>>((resolve) => {
    open(url, { ...options, signal }).then(
      (reply) => {
        signal.addEventListener('abort', reply.close);
        reply.body.on('error', () => {});
        resolve(reply);
      },
      () => {},
    );
  });
}

/** An upload that stops one byte short of its stated length. */
function stall(bytes: number, how: CallOptions) {
  async function* body() {
    yield Buffer.alloc(bytes, ' ');
    await new Promise(() => {});
  }
  const headers = { ...how.headers, 'content-length': String(bytes + 1) };
  return begin('SendMessage', { ...how, headers, body: body() });
}

async function runningTask(how: CallOptions) {
  const { reply, exchange } = await rig.blocked(how);
  const task = taskIn('WORKING');
  exchange.result({ task });
  await reply;
  return task;
}

async function expectCancelled(task: ReturnType<typeof taskIn>, how: CallOptions) {
  const cancelled = { ...task, status: { state: 'TASK_STATE_CANCELED' } };
  const other = rig.agent.onCall;
  rig.agent.onCall = (call) => (call.json.method === 'CancelTask' ? call.result(cancelled) : other(call));
  expect((await rig.call('CancelTask', { id: task.id }, how)).json).toMatchObject({ result: cancelled });
}

describe.each(PROTOCOLS)('with default limits, over $protocol', ({ http2 }) => {
  it('refuses a caller with no grant before its upload has ended, and keeps none of it', async () => {
    const uploads = [8 * MIB, 64 * 1024].flatMap((size) => times(12, () => stall(size, as(stranger, { http2 }))));
    expect(await statuses(uploads)).toEqual(times(24, () => 403));
    expect(await rig.gauge('buffered_bytes')).toBe(0);
  });

  it("lets one caller's stalled uploads take most of the memory, but not another's part", async () => {
    const task = await runningTask(as(noisy));
    for (let count = 1; count <= 23; count++) {
      void stall(8 * MIB, as(noisy, { http2 }));
      await expect.poll(() => rig.gauge('buffered_bytes'), PATIENTLY).toBe(count * 8 * MIB);
    }
    expectRefusal(await rig.send(as(noisy, { text: 'x'.repeat(9 * MIB) })), 503, 'acme/noisy-0 has no room left');
    for (const size of [100_000, 9_000_000]) {
      expect((await rig.send(as(quiet, { http2, text: 'x'.repeat(size) }))).status).toBe(200);
    }
    await expectCancelled(task, as(noisy, { http2 }));
  });

  it('counts a call from its authentication, at its own agent, and always has room to cancel', async () => {
    const task = await runningTask(as(noisy));
    rig.agent.onCall = () => {};
    void times(50, () => stall(10, as(noisy, { http2 })));
    void times(50, () => begin('SendMessage', as(noisy, { http2 })));
    await expect.poll(() => rig.gauge('calls_in_flight'), PATIENTLY).toBe(100);
    await expect.poll(() => rig.gauge('buffered_bytes'), PATIENTLY).toBeGreaterThan(500);

    expectRefusal(await rig.send(as(noisy, { http2 })), 429, 'limits.inFlight');
    expect((await rig.send(as(noisy, { http2, agent: 'support' }))).status).toBe(200);
    await expectCancelled(task, as(noisy, { http2 }));
  });

  it("delivers large replies while another caller leaves its own unread, and delivers that caller's later", async () => {
    const reply = (size: number) => taskSaying('x'.repeat(size));
    rig.agent.onCall = ({ result, headers }) => result(reply(headers['x-a2a-caller'] === noisy.id ? 16e6 : 2e6));
    const unread = times(15, () => begin('SendMessage', as(noisy, { http2 })));
    await expect.poll(() => rig.gauge('buffered_bytes'), PATIENTLY).toBeGreaterThanOrEqual(192 * MIB);

    const replies = await Promise.all(times(20, () => rig.send(as(quiet, { http2 }))));
    expect(replies.map((answer) => textOf(answer).length)).toEqual(times(20, () => 2e6));
    expect(await rig.gauge('buffered_bytes')).toBeLessThan(212 * MIB);
    const sizes = unread.map(async (late) => (await late).body.reduce((sum, chunk) => sum + chunk.length, 0));
    for (const size of await Promise.all(sizes)) expect(size).toBeGreaterThan(16e6);
  }, 120_000);
});

it.each([
  ['with no grant', stranger],
  ['with a grant', noisy],
  ['with no credential', { ...stranger, headers: {} as typeof stranger.headers }],
])('serves others while a caller %s leaves thousands of HTTP/2 requests unfinished', async (_, caller) => {
  const { headers } = rpc('SendMessage', {}, caller.headers);
  const sessions = times(40, () => http2.connect(rig.gateway.url, rig.gateway.tls).on('error', () => {}));
  leave.signal.addEventListener('abort', () => sessions.map((session) => session.destroy()));
  const closed = sessions.flatMap((session) =>
    times(100, () => {
      const stream = session.request({ ':method': 'POST', ':path': '/agents/sales/', ...headers });
      stream.on('error', () => {}).resume();
      return new Promise((resolve) => stream.write('{', () => stream.on('response', resolve).on('close', resolve)));
    }),
  );
  await Promise.any(closed);
  for (let count = 0; count < 10; count++) {
    expect((await rig.send(as(quiet, { http2: count % 2 === 0 }))).status).toBe(200);
    expect(await rig.gauge('calls_in_flight')).toBeLessThan(3000);
  }
});

it("keeps room at an agent for other orgs, and for the org's other callers, beside 1,100 idle streams", async () => {
  const task = await runningTask(as(noisy));
  rig.agent.onCall = (call) =>
    call.json.method === 'SendMessage' ? complete(call) : call.event({ task: taskIn('WORKING') });
  const opened = [];
  for (const { headers } of crowd) {
    const session = http2.connect(rig.gateway.url, rig.gateway.tls).on('error', () => {});
    leave.signal.addEventListener('abort', () => session.destroy());
    const streams = times(100, async () => {
      const call = rpc('SendStreamingMessage', saying('hello'), headers);
      const stream = session.request({ ':method': 'POST', ':path': '/agents/sales/', ...call.headers });
      const [head] = await once(stream.on('error', () => {}).end(call.body), 'response');
      return { status: head[':status'] };
    });
    opened.push(...(await statuses(streams)));
  }
  expect(new Set(opened)).toEqual(new Set([200, 503]));
  expect(await rig.gauge('open_streams')).toBeGreaterThan(768);
  expect(await statuses(times(20, () => rig.send(as(quiet))))).toEqual(times(20, () => 200));
  expect((await rig.send(as(colleague))).status).toBe(200);
  await expectCancelled(task, as(noisy));
}, 40_000);

it('opens only the circuit of a caller whose messages make the agent fail, and lets it cancel', async () => {
  const [, unlucky] = crowd;
  const task = await runningTask(as(unlucky!));
  for (const status of [503, 504, 503, 502, 503]) {
    const { reply, exchange } = await rig.blocked(as(unlucky!));
    exchange.response.writeHead(status).end();
    await reply;
  }
  expectRefusal(await rig.send(as(unlucky!)), 503, 'sales keeps failing for acme/noisy-1');
  expect(await statuses([quiet, colleague].map((caller) => rig.send(as(caller))))).toEqual([200, 200]);
  await expectCancelled(task, as(unlucky!));
});

describe('with few connections', () => {
  it('closes the oldest of those that never finish a handshake, to let callers in', async () => {
    await rig.configure({ limits: { connections: 16 } });
    const held = await rig.blocked(as(quiet));
    const silent = times(100, () => connect(rig.port, '127.0.0.1').on('error', () => {}));
    leave.signal.addEventListener('abort', () => silent.map((socket) => socket.destroy()));
    await expect.poll(() => silent.filter((socket) => socket.resume().closed).length, PATIENTLY).toBe(53);
    expect((await rig.send(as(quiet))).status).toBe(200);
    complete(held.exchange);
    expect((await held.reply).status).toBe(200);
  });

  it('gives one caller three quarters of them, and room to cancel', async () => {
    await rig.configure({ limits: { connections: 16 } });
    const task = await runningTask(as(noisy));
    await rig.expectIdle();
    for (let count = 0; count < 12; count++) await rig.blocked(as(noisy, { signal: leave.signal }));
    expectRefusal(await rig.send(as(noisy)), 503, 'limits.connections');
    expect((await rig.send(as(quiet))).status).toBe(200);
    await expectCancelled(task, as(noisy));
  });
});

it('keeps at most ten cancellations above the limits', async () => {
  await rig.configure({ limits: { inFlight: 1 } });

  const { id } = await runningTask(as(noisy));
  const cancel = () => rig.call('CancelTask', { id }, as(noisy, { signal: leave.signal }));
  for (let count = 0; count < 11; count++) {
    const arrives = rig.agent.nextCall();
    cancel().catch(() => {});
    await arrives;
  }
  expectRefusal(await cancel(), 429, 'limits.inFlight');
});

it('counts a cancellation above the limits until its response has been read', async () => {
  await rig.configure({ limits: { totalInFlight: 16 } });
  const session = http2.connect(rig.gateway.url, { ...rig.gateway.tls, settings: { initialWindowSize: 0 } });
  leave.signal.addEventListener('abort', () => session.destroy());
  await once(
    session.on('error', () => {}),
    'remoteSettings',
  );
  const { headers, body } = rpc('CancelTask', { id: 'unknown' }, noisy.headers);
  const answers = [];
  for (let count = 0; count < 40; count++) {
    const stream = session.request({ ':method': 'POST', ':path': '/agents/sales/', ...headers });
    answers.push((await once(stream.on('error', () => {}).end(body), 'response'))[0][':status']);
  }
  expect(answers.filter((status) => status !== 503)).toHaveLength(12 + 10);
});
