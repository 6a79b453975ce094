import { createServer } from 'node:http';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { Upstream } from '../../src/upstream/upstream.ts';
import { startConsul } from '../support/consul.ts';
import { installed } from '../support/programs.ts';
import { call, callsInTurn, compile, listen, serve, start, upstreamFor } from './harness.ts';

const ids = (upstream: Upstream) => upstream.instances().map(({ id }) => id);
const eventually = (read: () => unknown) => expect.poll(read, { timeout: 10_000, interval: 20 });
const echoHost = () => createServer((request, reply) => reply.end(request.headers.host));

async function pair() {
  const [a, b] = [await serve(), await serve()];
  return { a, b, upstream: await upstreamFor({ upstream: [a.url, b.url] }), idOfA: `127.0.0.1:${a.port}` };
}

describe('several instances', () => {
  test('share calls, except those pinned to one instance', async () => {
    const { a, b, upstream, idOfA } = await pair();
    await callsInTurn(upstream, 4);
    await callsInTurn(upstream, 2, { instance: 'one that is gone' });
    await callsInTurn(upstream, 3, { instance: idOfA });
    expect([a.requests.all.length, b.requests.all.length]).toEqual([6, 3]);
  });

  test('a call to an instance that is down is retried on another, unless it is pinned', async () => {
    const { a, b, upstream, idOfA } = await pair();
    await call(upstream, { instance: `127.0.0.1:${b.port}` });
    await a.stop();
    expect((await callsInTurn(upstream, 4)).map(({ status }) => status)).toEqual([200, 200, 200, 200]);
    const pinned = await call(upstream, { instance: idOfA });
    expect(pinned).toMatchObject({ refusal: { reason: 'agent_unreachable' }, sent: false });
    expect(b.requests.all).toHaveLength(5);
  });

  test('a call that was written is never sent again, even on a reused connection', async () => {
    const flaky = () => serve((request, reply) => (request.url === '/drop' ? reply.destroy() : reply.end()));
    const agents = [await flaky(), await flaky()];
    const upstream = await upstreamFor({ upstream: agents.map(({ url }) => url) });
    await callsInTurn(upstream, 2);
    const { refusal, sent } = await call(upstream, { path: '/drop' });
    expect([sent, refusal?.message]).toEqual([true, expect.stringContaining('unknown')]);
    await callsInTurn(upstream, 2);
    expect(agents.flatMap(({ requests }) => requests.all).filter(({ url }) => url === '/drop')).toHaveLength(1);
  });
});

describe('health and circuits', () => {
  test('an agent that is down gets 502, then 503, and is used again when it is back', async () => {
    const { port, url, stop } = await serve();
    await stop();
    const upstream = await upstreamFor({ upstream: url }, { timeouts: { circuitOpen: '1h', healthCheck: '1h' } });
    const reasons = (await callsInTurn(upstream, 5)).map(({ refusal }) => refusal?.reason);
    expect(reasons).toEqual(Array(5).fill('agent_unreachable'));
    const open = { reason: 'agent_unavailable', options: { retryAfterSeconds: expect.any(Number) } };
    await expect(call(upstream)).rejects.toMatchObject(open);
    await expect(call(upstream, { instance: `127.0.0.1:${port}` })).rejects.toMatchObject(open);
    expect(upstream.instances()).toMatchObject([{ healthy: false, circuit: 'open' }]);

    const agent = await serve(undefined, { port });
    await upstream.logged.waitFor({ message: 'instance is back' });
    expect(agent.requests.all).toEqual([]);
    expect(await call(upstream)).toMatchObject({ status: 200 });
  });

  const from = (id: string, external = true) => ({ caller: { id, org: id.split('/')[0]!, external } });
  const [acme, globex] = [from('acme/prod'), from('globex/prod')];

  async function answeringByPath() {
    const agent = await serve((request, reply) => reply.writeHead(Number(request.url?.slice(1))).end());
    const upstream = await upstreamFor({ upstream: agent.url }, { limits: { circuitFailures: 2 } });
    const now = vi.spyOn(performance, 'now').mockReturnValue(0);
    onTestFinished(() => now.mockRestore());
    return { upstream, now };
  }

  test("503s open the caller's circuit and 500s do not; one trial then closes it", async () => {
    const { upstream, now } = await answeringByPath();
    const good = { ...acme, path: '/200' };
    await callsInTurn(upstream, 3, { ...acme, path: '/500' });
    await callsInTurn(upstream, 2, { ...acme, path: '/503' });
    expect(await call(upstream, { ...globex, path: '/200' })).toMatchObject({ status: 200 });
    await expect(call(upstream, good)).rejects.toMatchObject({ options: { retryAfterSeconds: 5 } });
    expect(upstream.logged.all).toMatchObject([{ message: 'circuit opened', caller: 'acme/prod' }]);
    now.mockReturnValue(5000);
    const trial = call(upstream, good);
    await expect(call(upstream, good)).rejects.toMatchObject({ reason: 'agent_unavailable' });
    await trial;
    expect(await callsInTurn(upstream, 2, good)).toMatchObject([{ status: 200 }, { status: 200 }]);
  });

  test('the circuit opens for everyone when many fail, and a partner counts once for all its callers', async () => {
    const { upstream, now } = await answeringByPath();
    for (const name of 'abcdef') await call(upstream, { ...from(`acme/${name}`), path: '/503' });
    await call(upstream, { ...from('finance/ledger', false), path: '/504' });
    expect(upstream.instances()).toMatchObject([{ circuit: 'closed' }]);
    await call(upstream, { ...from('finance/payroll', false), path: '/502' });
    expect(upstream.instances()).toMatchObject([{ circuit: 'open' }]);
    await expect(call(upstream, globex)).rejects.toMatchObject({ options: { retryAfterSeconds: 5 } });

    // One caller cannot keep it open.
    now.mockReturnValue(5000);
    await callsInTurn(upstream, 2, { ...acme, path: '/503' });
    expect(await call(upstream, { ...globex, path: '/200' })).toMatchObject({ status: 200 });
    expect(upstream.instances()).toMatchObject([{ healthy: true, circuit: 'closed' }]);
  });

  test('a timeout counts against the agent, and a caller leaving does not', async () => {
    const agent = await serve(() => {});
    const upstream = await upstreamFor({ upstream: agent.url }, { limits: { circuitFailures: 1 } });
    for (const timedOut of [false, true]) {
      const arrives = agent.requests.next();
      const { forwarding } = start(upstream, acme);
      await arrives;
      forwarding.abort(timedOut);
    }
    await expect(call(upstream, acme)).rejects.toMatchObject({ reason: 'agent_unavailable' });
  });
});

describe('names', () => {
  test.each(['localhost', 'agent.test'])('%s, with an address in each family, is one instance', async (name) => {
    const port = await listen(echoHost());
    const resolver = name === 'localhost' ? undefined : async () => ['::1', '127.0.0.1'];
    const upstream = await upstreamFor({ upstream: `http://${name}:${port}` }, { resolver });
    expect((await call(upstream)).body).toBe(`${name}:${port}`);
    expect(upstream.instances()).toMatchObject([{ healthy: true }]);
  });

  test('localhost works when the agent is only at its second address', async () => {
    const port = await listen(echoHost(), '127.0.0.2');
    const resolver = async () => ['127.0.0.1', '127.0.0.2'];
    const upstream = await upstreamFor({ upstream: `http://localhost:${port}` }, { resolver });
    expect(await call(upstream)).toMatchObject({ status: 200, instance: `localhost:${port}` });
  });

  test('instances follow DNS, and stay while it is down', async () => {
    const port = await listen(echoHost());
    await listen(echoHost(), '127.0.0.2', port);
    const resolver = vi.fn<() => Promise<string[]>>().mockRejectedValue(new Error('no such name'));
    const name = `agent.test:${port}`;
    const upstream = await upstreamFor({ upstream: `http://${name}` }, { resolver, timeouts: { healthCheck: '20ms' } });
    const unknown = { reason: 'agent_unavailable', options: { detail: expect.stringContaining('no such name') } };
    await expect(call(upstream)).rejects.toMatchObject(unknown);

    resolver.mockResolvedValue(['127.0.0.2', '127.0.0.1']);
    await eventually(() => ids(upstream)).toEqual([`${name}@127.0.0.1`, `${name}@127.0.0.2`]);
    resolver.mockResolvedValue(['127.0.0.2']);
    await eventually(() => ids(upstream)).toEqual([`${name}@127.0.0.2`]);
    resolver.mockRejectedValue(new Error('timed out'));
    await upstream.logged.next({ message: 'discovery failed' });
    expect((await call(upstream)).body).toBe(name);
  });
});

test.skipIf(!installed('consul'))(
  "follows a Consul service's healthy instances, and outlives Consul",
  async (context) => {
    const consul = await startConsul();
    context.onTestFinished(consul.stop);
    const [a, b, untagged] = [await serve(), await serve(), await serve()];
    const upstream = await upstreamFor({ upstream: { consul: 'sales', address: consul.address, tag: 'live' } });
    await expect(call(upstream)).rejects.toMatchObject({ reason: 'agent_unavailable' });

    await consul.register('sales', untagged.port);
    for (const { port } of [a, b]) await consul.register('sales', port, ['live']);
    await eventually(() => ids(upstream)).toEqual([a, b].map(({ port }) => `127.0.0.1:${port}`).toSorted());
    await consul.setHealth(a.port, 'fail');
    await eventually(() => ids(upstream)).toEqual([`127.0.0.1:${b.port}`]);
    await consul.setHealth(a.port, 'pass');
    await consul.deregister(b.port);
    await eventually(() => ids(upstream)).toEqual([`127.0.0.1:${a.port}`]);

    await consul.stop();
    await upstream.logged.waitFor({ message: 'discovery failed' });
    expect(await call(upstream)).toMatchObject({ status: 200, instance: `127.0.0.1:${a.port}` });
  },
);

describe('settings', () => {
  const url = 'https://agent.test/inner/';

  test('the key changes only with what the upstream uses', () => {
    const { key, basePath } = compile({ upstream: url }).settings;
    expect(basePath).toBe('/inner');
    expect(compile({ upstream: url, maxDepth: 2 }).settings.key).toBe(key);
    expect(compile({ upstream: url, upstreamAuth: { header: 'a', value: 'b' } }).settings.key).not.toBe(key);
  });

  test("a skill's upstream does not inherit the agent's gRPC address", () => {
    const skills = { enforce: 'route', upstreams: { price: 'http://price.test' } };
    const { config, problems, settings } = compile({ upstream: url, grpc: { upstream: 'http://grpc.test' }, skills });
    const price = Upstream.compile(config, 'sales', problems, config.agents.sales?.skills.upstreams.price);
    expect([settings.grpcUrl, price.grpcUrl]).toEqual(['http://grpc.test', undefined]);
  });

  test.each([
    [{ upstream: [url, 'https://other.test/'] }, 'different paths'],
    [{ upstream: `${url}?key=1` }, 'no query'],
    [{ upstreamAuth: { header: 'Host', value: 'x' } }, 'framing'],
    [{ upstreamTls: { ca: 'empty.pem' } }, 'empty.pem holds no certificate'],
    [{ upstreamTls: { ca: 'missing.pem' } }, 'no such file'],
    [{ upstreamTls: { cert: 'text.pem', key: 'text.pem' } }, 'not a PEM certificate'],
  ])('%j is a config error', (agent, message) => {
    const { problems } = compile({ upstream: url, ...agent }, { files: { 'empty.pem': '', 'text.pem': 'text' } });
    expect(problems.errors).toMatchObject([{ message: expect.stringContaining(message) }]);
  });
});
