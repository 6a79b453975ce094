import { describe, expect, it, onTestFinished } from 'vitest';
import { expectRefusal, ownRig } from '../reliability/rig.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { installed } from '../support/programs.ts';
import { startRedis } from '../support/redis.ts';

const callers = ['acme/prod', 'acme/batch', 'finance/ledger'].map((id) => callerWithKey(id));
const [prod, batch, ledger] = callers.map(({ headers }) => ({ headers }));

async function expectRecordsLimited(store: object) {
  const rig = await ownRig({ config: { ...store, orgs: orgsOf(callers) } });
  const sales = { upstream: rig.agent.url, routes: [{ path: '/files/*', action: 'read' }] };
  await rig.configure({ agents: { sales }, limits: { records: 400 } });
  let files = 0;
  const naming = (count: number) => Array.from({ length: count }, () => `/files/${files++}.pdf`).join(' ');

  const replies = [];
  for (let count = 0; count < 3; count++) replies.push(await rig.send({ ...prod, text: naming(100) }));
  expect(replies.map(({ status }) => status)).toEqual([200, 200, 200]);
  expect(replies[0]!.headers.ratelimit).toBeUndefined();
  const refused = await rig.send(prod);
  expectRefusal(refused, 429, 'limits.records');
  expect(Number(refused.headers['retry-after'])).toBeGreaterThan(3600);
  expect((await rig.gateway.cli('explain', 'acme/prod', 'sales', '--admin', rig.gateway.adminUrl)).stdout).toMatch(
    /refused now[\s\S]*limits.records/,
  );
  expect((await rig.call('GetTask', { id: replies[0]!.json.result.task.id }, prod)).status).toBe(200);

  expect((await rig.send({ ...batch, text: naming(100) })).status).toBe(200);
  expectRefusal(await rig.send(batch), 429, 'limits.records');
  expect((await rig.send({ ...ledger, text: naming(100) })).status).toBe(200);
}

it('limits the records that a caller and its org add to the embedded store', () => expectRecordsLimited({}));

it('counts the file names of a call that the agent never got, because they are stored first', async () => {
  const rig = await ownRig();
  const sales = { upstream: rig.agent.url, routes: [{ path: '/files/*', action: 'read' }] };
  await rig.configure({ agents: { sales }, limits: { records: 8 } });
  await rig.agent.stop();
  const statuses = [];
  for (const text of ['a', 'b', '/files/1', '/files/2', '/files/3', 'c'])
    statuses.push((await rig.send({ text })).status);
  expect(statuses.map((status) => status === 429)).toEqual([false, false, false, false, false, true]);
});

describe.skipIf(!installed('redis-server'))('with Redis', () => {
  it('limits the records that a caller and its org add', async () => {
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    await expectRecordsLimited({ redis: redis.config, timeouts: { store: '20s' } });
  });
});
