import { afterEach, describe, expect, it } from 'vitest';
import { ALLOW_ALL, orgsOf } from '../support/callers.ts';
import { saying } from '../support/rpc.ts';
import { PATIENTLY, PROTOCOLS, sharedRig } from './rig.ts';

const rig = sharedRig(() => ({ config: { limits: { failedAttempts: 1000 } } }));
const ROUTES = [{ path: '/forms/*', action: 'send', methods: ['POST'] }];
const withRoutes = (routes: object[]) => ({ agents: { sales: { upstream: rig.agent.url, routes } } });

afterEach(() => rig.gateway.reload({ config: rig.config, policy: ALLOW_ALL }));

/** Starts uploads, makes a change while their bodies are held back, and then lets them finish. */
async function across(start: () => ReturnType<typeof rig.upload>, change: () => Promise<unknown>, count = 1) {
  await rig.expectIdle();
  const uploads = Array.from({ length: count }, start);
  await expect.poll(() => rig.gauge('buffered_bytes'), PATIENTLY).toBe(count);
  await change();
  const finishing = async () => Promise.all(uploads.map(({ finish, reply }) => (finish(), reply)));
  let replies: Awaited<ReturnType<typeof finishing>> = [];
  const forwarded = await rig.agent.requests.during(async () => (replies = await finishing()));
  return { replies, statuses: [...new Set(replies.map(({ status }) => status))], forwarded };
}

describe.each(PROTOCOLS)('a reload during an upload over $protocol', ({ http2 }) => {
  const send = () => rig.upload(...rig.prepare('SendMessage', saying('hello'), { http2 }));
  const form = () =>
    rig.upload(`${rig.gateway.agentUrl('sales')}forms/a`, { headers: rig.caller.headers, body: 'a=1', http2 });

  it('refuses every held call of a caller that was revoked with its quota spent', async () => {
    const limits = [{ name: `daily-${http2}`, callers: [rig.caller.id], messages: '1/day' }];
    await rig.gateway.reload({ policy: { ...ALLOW_ALL, limits } });
    expect([(await rig.send()).status, (await rig.send()).status]).toEqual([200, 429]);

    const revoke = () =>
      rig.gateway.reload({ config: { ...rig.config, orgs: orgsOf([rig.other]) }, policy: ALLOW_ALL });
    const { replies, statuses, forwarded } = await across(send, revoke, 20);
    expect([statuses, forwarded]).toEqual([[401], []]);
    expect(replies[0]!.json.id).not.toBeNull();
    expect(await rig.auditOf(replies[0]!)).toMatchObject({ reason: 'bad_credential', caller: rig.caller.id });
  });

  it('applies a new deny, to A2A calls and declared routes alike', async () => {
    const deny = { name: 'stop', deny: ['send'], callers: [rig.caller.id] };
    for (const start of [send, form]) {
      await rig.gateway.reload({ config: { ...rig.config, ...withRoutes(ROUTES) }, policy: ALLOW_ALL });
      const change = () => rig.gateway.reload({ policy: { rules: [...ALLOW_ALL.rules, deny] } });
      expect(await across(start, change)).toMatchObject({ statuses: [403], forwarded: [] });
    }
  });

  it('applies a new limit, and charges a call that still passes only once', async () => {
    const limits = [{ name: `hourly-${http2}`, callers: [rig.caller.id], messages: '2/day' }];
    const { replies, forwarded } = await across(
      send,
      () => rig.gateway.reload({ policy: { ...ALLOW_ALL, limits } }),
      3,
    );
    expect(replies.map(({ status }) => status).toSorted((a, b) => a - b)).toEqual([200, 200, 429]);
    expect(forwarded).toHaveLength(2);
  });

  it('applies a new limit on size', async () => {
    const change = () => rig.configure({ limits: { requestBytes: 20 } });
    expect(await across(send, change)).toMatchObject({ statuses: [413], forwarded: [] });
  });

  it('does not serve a route that has been removed', async () => {
    await rig.configure(withRoutes(ROUTES));
    expect(await across(form, () => rig.configure())).toMatchObject({ statuses: [404], forwarded: [] });
  });
});

it('issues no token for a client secret that was revoked during the upload', async () => {
  const { id, key, entry } = rig.other;
  await rig.configure({ orgs: orgsOf([{ id, entry: { secrets: entry.keys } }]) });
  const body = new URLSearchParams({ grant_type: 'client_credentials', client_id: id, client_secret: key }).toString();
  const headers = { 'content-type': 'application/x-www-form-urlencoded' };
  const start = () => rig.upload(`${rig.gateway.url}/oauth/token`, { headers, body });
  expect((await across(start, async () => {})).statuses).toEqual([200]);
  expect((await across(start, () => rig.configure())).statuses).toEqual([401]);
});

it('refuses a key that expires during the upload', async () => {
  const { id, entry } = rig.caller;
  const expires = Date.now() + 2500;
  await rig.configure({
    orgs: orgsOf([{ id, entry: { keys: { ...entry.keys[0], expires: new Date(expires).toISOString() } } }]),
  });
  const send = () => rig.upload(...rig.prepare('SendMessage', saying('hello'), {}));
  const expiry = () => expect.poll(async () => (await rig.send()).status, { timeout: 10_000, interval: 200 }).toBe(401);
  expect(await across(send, expiry)).toMatchObject({ statuses: [401], forwarded: [] });
});
