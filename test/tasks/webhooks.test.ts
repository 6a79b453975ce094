import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { DAY } from '../../src/core/clock.ts';
import { openStore } from '../../src/store/open.ts';
import type { StoreWrite } from '../../src/store/store.ts';
import { checkRelay, type Notification, Webhooks } from '../../src/tasks/webhooks.ts';
import { configFrom } from '../support/config.ts';
import { Authority } from '../support/pki.ts';
import { serve } from '../upstream/harness.ts';

const caller = { id: 'acme/prod', org: 'acme', external: true };
const NOT_ALLOWED = { reason: 'webhook_not_allowed' };

function configWith(webhooks: string[], settings: object = {}, files = {}) {
  const upstream = 'http://agent.test';
  const agents = { sales: { upstream }, far: { upstream, delivery: 'direct' } };
  return configFrom(
    { publicUrl: 'https://gateway.test', agents, orgs: { acme: { webhooks } }, ...settings },
    {},
    files,
  );
}

async function relayFor(...settings: Parameters<typeof configWith>) {
  const { config } = configWith(...settings);
  const time = { now: Date.now() };
  const [clock, write, count] = [() => time.now, vi.fn(), vi.fn()];
  const log = { info: write, warn: write, error: write };
  // A public answer is only ever used to register, which dials nothing.
  const resolver = vi.fn(async (_host: string) => ['93.184.216.34']);
  const store = await openStore(config, { log, clock, observe() {} });
  const options = { log, clock, resolver, count };
  let webhooks = new Webhooks(config, store, options);
  const reload = (...next: Parameters<typeof configWith>) =>
    void (webhooks = new Webhooks(configWith(...next).config, store, options, webhooks));
  onTestFinished(() => webhooks.close().then(() => store.close()));

  const stored: StoreWrite[] = [];
  const hooks = {
    checkSigned: vi.fn(),
    stillAllowed: vi.fn(() => true),
    restore: vi.fn(async (_: object, body: Buffer) => body),
  };
  const register = async (url: string, agent = 'sales', from = caller) => {
    const given = await webhooks.register(url, { caller: from.id, agent, skill: 'price' });
    if (given.write) stored.push(given.write);
    await store.apply(stored);
    return given.url;
  };
  const deliver = (url: string, notification: Partial<Notification> = {}) => {
    const sent = { method: 'POST', query: '', headers: {}, body: async () => Buffer.from('{}'), ...notification };
    return webhooks.deliver(url.split('/').at(-1)!, sent, hooks);
  };
  return { webhooks, reload, register, deliver, hooks, resolver, stored, count, write, time };
}

/** A relay with one registered webhook, at a loopback receiver. */
async function registered(handler?: Parameters<typeof serve>[0], settings = {}) {
  const receiver = await serve(handler);
  const relay = await relayFor([receiver.url], settings);
  return { ...relay, receiver, url: await relay.register(`${receiver.url}/in?key=marker`) };
}

describe('registering', () => {
  test('says which part of an unlisted URL is wrong', async () => {
    const { register } = await relayFor(['http://hooks.test/acme/', 'https://secure.test/']);
    await expect(register('http://hooks.test/globex/')).rejects.toThrow(/but not this path or query$/);
    await expect(register('http://secure.test/')).rejects.toThrow(/use https$/);
  });

  test('takes no wildcard in the list, where it would match nothing', () => {
    const entries = ['https://*.hooks.test/', 'https://hooks.test/a2a/*', 'https://hooks.test/in?events=*'];
    const { config, problems } = configWith(entries);
    checkRelay(config, problems);
    const refused = { message: expect.stringContaining('takes no *') };
    expect(problems.errors).toMatchObject([refused, refused]);
  });

  test("takes only URLs on the org's own list, by origin and whole path segments", async () => {
    const { register } = await relayFor(['https://hooks.test/a2a/', 'https://shared.test/in?tenant=acme']);
    const good = ['hooks.test/a2a', 'HOOKS.test:443/a2a/x?y=1', 'shared.test/in?x=1&tenant=acme'];
    for (const url of good)
      expect(await register(`https://${url}`)).toMatch(/^https:\/\/gateway.test\/hooks\/[\w-]{32}$/);

    const bad = String.raw`hooks.test/a2a-other hooks.test/a2a/../x hooks.test/a2a/%2e%2e/x hooks.test/a2a/..%2fx
      hooks.test/a2a/..;/x hooks.test/a2a\..\x hooks.test:8443/a2a hooks.test.other.test/a2a user@hooks.test/a2a
      shared.test/in?tenant=other shared.test/in?tenant=acme&tenant=other`.split(/\s+/);
    for (const url of [
      ...bad.map((rest) => `https://${rest}`),
      'http://hooks.test/a2a',
      'blob:https://hooks.test/a2a',
      '',
    ]) {
      await expect(register(url), url).rejects.toMatchObject(NOT_ALLOWED);
    }
    const stranger = { id: 'other/prod', org: 'other', external: true };
    await expect(register('https://hooks.test/a2a', 'sales', stranger)).rejects.toMatchObject(NOT_ALLOWED);
  });

  test.each(['sales', 'far'])('for %s, a listed name must have only public addresses', async (agent) => {
    const { register, resolver } = await relayFor(['https://hooks.test']);
    for (const answer of [['10.0.0.1'], ['93.184.216.34', 'fe80::1'], ['::ffff:127.0.0.1'], []]) {
      resolver.mockResolvedValue(answer);
      await expect(register('https://hooks.test/', agent)).rejects.toMatchObject(NOT_ALLOWED);
    }
  });

  test('direct delivery gives the agent the normalised URL, and stores nothing', async () => {
    const { register, stored } = await relayFor(['https://hooks.test']);
    expect(await register('HTTPS://Hooks.Test:443/a/../b#c', 'far')).toBe('https://hooks.test/b');
    expect(stored).toEqual([]);
  });

  test('callers read back what they gave, though the store holds neither it nor the id', async () => {
    const { register, webhooks, stored } = await relayFor(['https://hooks.test']);
    const url = await register('https://Hooks.test/marker');
    const expired = `https://gateway.test/hooks/${'a'.repeat(32)}`;
    const others = 'https://hooks.test/hooks/own';
    expect(await webhooks.original([url, others, expired])).toEqual(['https://Hooks.test/marker', others, '']);
    const [{ key, value }] = stored as [StoreWrite & { key: string; value: string }];
    expect(key + value + atob(value)).not.toMatch(new RegExp(`marker|${url.slice(-32)}`));
  });
});

describe('delivering', () => {
  test("passes the agent's token, and nothing about its network", async () => {
    const { deliver, url, receiver, hooks, count } = await registered();
    const kept = {
      'x-a2a-notification-token': 'token',
      authorization: 'Bearer a.b.c',
      'content-type': 'application/json',
    };
    const dropped = { host: 'internal', 'x-forwarded-for': 'internal', connection: 'X-Hop', 'x-hop': 'internal' };
    hooks.restore.mockResolvedValue(Buffer.from('restored'));
    const reply = await deliver(url, { query: 'extra=1', headers: { ...kept, ...dropped, 'content-length': '2' } });
    expect([reply.status, String(reply.body), count.mock.calls]).toEqual([200, 'ok', [['delivered']]]);
    const received = await receiver.requests.waitFor();
    expect(received).toMatchObject({ url: '/in?key=marker', headers: kept, body: Buffer.from('restored') });
    expect(received.rawHeaders).not.toContain('internal');
    expect(hooks.stillAllowed).toHaveBeenCalledWith({ caller: 'acme/prod', agent: 'sales', skill: 'price' });
  });

  test.each([
    { 'x-hub-signature-256': 'sha256=00' },
    { authorization: `Bearer e30.${Buffer.from('{"request_body_sha256":"00"}').toString('base64url')}.c2ln` },
  ])('leaves a body that is signed by %j alone', async (headers) => {
    const { deliver, url, receiver, hooks } = await registered();
    await deliver(url, { headers });
    expect(await receiver.requests.waitFor()).toMatchObject({ headers, body: Buffer.from('{}') });
    expect(hooks.restore).not.toHaveBeenCalled();
  });

  test('passes a validation GET, and no other', async () => {
    const { deliver, url } = await registered((request, reply) => reply.end(request.url));
    const { body } = await deliver(url, { method: 'GET', query: 'validationToken=a%26b&more=1' });
    expect(String(body)).toBe('/in?key=marker&validationToken=a%26b');
    for (const method of ['GET', 'DELETE']) {
      await expect(deliver(url, { method })).rejects.toMatchObject({ reason: 'unknown_route' });
    }
  });

  test('stops when the caller is revoked or the URL leaves the list, and logs no secret', async () => {
    const { deliver, url, receiver, hooks, reload, write } = await registered();
    await expect(deliver('b'.repeat(32))).rejects.toMatchObject({ reason: 'unknown_route' });
    hooks.stillAllowed.mockReturnValueOnce(false);
    await expect(deliver(url)).rejects.toMatchObject(NOT_ALLOWED);
    expect(await deliver(url)).toMatchObject({ status: 200 });
    reload([]);
    await expect(deliver(url)).rejects.toMatchObject(NOT_ALLOWED);
    expect(receiver.requests.all).toHaveLength(1);
    expect(JSON.stringify(write.mock.calls)).not.toMatch(new RegExp(`marker|${url.slice(-32)}`));
  });

  test('a name that turns private after it was registered is not dialled, unless the operator lists it', async () => {
    const receiver = await serve();
    const list = [`http://hooks.test:${receiver.port}`];
    const { register, deliver, resolver, reload } = await relayFor(list);
    const url = await register(list[0]!);
    resolver.mockResolvedValue(['127.0.0.1']);
    await expect(deliver(url)).rejects.toMatchObject(NOT_ALLOWED);
    for (const privateHosts of ['hooks.test', '127.0.0.0/8']) {
      reload(list, { relay: { privateHosts } });
      expect(await deliver(url)).toMatchObject({ status: 200 });
    }
    reload(list);
    await expect(deliver(url)).rejects.toMatchObject(NOT_ALLOWED);
    expect(receiver.requests.all).toHaveLength(2);
  });

  test("verifies the receiver's certificate, with relay.ca", async () => {
    const ca = await Authority.create();
    const { cert, key } = await ca.server();
    const receiver = await serve(undefined, { tls: { cert, key } });
    const { register, deliver, reload } = await relayFor([receiver.url]);
    const url = await register(receiver.url);
    await expect(deliver(url)).rejects.toMatchObject({ options: { detail: expect.stringContaining('certificate') } });
    reload([receiver.url], { relay: { ca: 'ca.pem' } }, { 'ca.pem': ca.pem });
    expect(await deliver(url)).toMatchObject({ status: 200 });

    const { config, problems } = configWith([], { relay: { ca: 'ca.pem' } }, { 'ca.pem': '' });
    checkRelay(config, problems);
    expect(problems.errors).toMatchObject([{ message: expect.stringContaining('holds no certificate') }]);
  });

  test('follows no redirect, and shows none to the agent', async () => {
    const { deliver, url, receiver } = await registered((_, reply) => reply.writeHead(307, { location: '/x' }).end());
    await expect(deliver(url)).rejects.toThrow('redirect');
    expect(receiver.requests.all).toHaveLength(1);
  });

  test('cuts an endless reply short, and serves it as text', async () => {
    const { deliver, url } = await registered((_, reply) => {
      reply.writeHead(200, { 'content-type': 'text/html', 'set-cookie': 'a=b' }).write(Buffer.alloc(2 ** 20));
    });
    const { body, headers } = await deliver(url);
    expect(body).toHaveLength(64 * 1024);
    expect(headers).toEqual({ 'content-type': 'text/plain; charset=utf-8', 'x-content-type-options': 'nosniff' });
  });

  test('gives up on a silent receiver, and caps what waits for it', async () => {
    const { deliver, url } = await registered(() => {}, {
      timeouts: { webhook: '300ms' },
      limits: { agentInFlight: 1 },
    });
    const reasons = await Promise.all([1, 2].map(() => deliver(url).catch((error) => error.reason)));
    expect(reasons).toEqual(['agent_timeout', 'overloaded']);
  });

  test('a webhook in use stays, and an unused one expires', async () => {
    const { deliver, url, time, webhooks } = await registered();
    for (const _ of [1, 2]) {
      time.now += 20 * DAY;
      expect(await deliver(url)).toMatchObject({ status: 200 });
    }
    time.now += 31 * DAY;
    expect(await webhooks.original([url])).toEqual(['']);
  });
});
