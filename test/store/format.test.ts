import { generateKeyPairSync, randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { ClassicLevel } from 'classic-level';
import { describe, expect, it, onTestFinished } from 'vitest';
import { CardWatcher } from '../../src/cards/watcher.ts';
import { DAY } from '../../src/core/clock.ts';
import { SigningKeys } from '../../src/issuer/keys.ts';
import { Quotas } from '../../src/quota/quotas.ts';
import { QuotaState } from '../../src/quota/state.ts';
import { KeyLayout } from '../../src/store/redis/layout.ts';
import { Cursors } from '../../src/tasks/cursor.ts';
import { namespaced, OwnerStore } from '../../src/tasks/owners.ts';
import { unseal } from '../../src/tasks/sealing.ts';
import { Webhooks } from '../../src/tasks/webhooks.ts';
import { compile } from '../quota/fixtures.ts';
import { folderWith } from '../support/config.ts';
import { installed } from '../support/programs.ts';
import { startRedis } from '../support/redis.ts';
import { storeFrom } from './fixtures.ts';

// This is what users' stores hold. A release that fails here needs a new format and a migration, not new literals.

const signingKey = generateKeyPairSync('ec', { namedCurve: 'P-256' });
const cursorKey = randomBytes(32);
const RELAY_ID = 'relay-id-of-format-1-0123456789a';
const UUID = '93f998fc-db57-4f07-a4d8-71bc61a0eea5';
const YEAR_2100 = '4102444800000';

const EXPIRING = {
  'task/sales/eu%2F1/t1': `{"owner":"acme/prod","skill":"price","instance":"10.0.0.5:9999","chosen":"job-1","context":"${UUID}","chosenContext":"session-1","savedAt":1798761600000}`,
  [`context/sales//${UUID}`]: '{"owner":"acme/prod","instance":"10.0.0.5:9999","savedAt":1798761600000}',
  'file/sales///files/a.pdf?v=2': '{"owner":"acme/prod","skill":"price","savedAt":1798761600000}',
  'mention/sales//acme/batch /files/b.pdf': '{"owner":"acme/batch","savedAt":1798761600000}',
  [`alias/sales//${UUID}`]: '{"owner":"acme/prod","chosen":"session-1","savedAt":1798761600000}',
  'tokens/billing/t2':
    '{"send":"7f3a91c2","caller":"acme/prod","skill":"price","month":"2027-01","sent":40,"count":{"received":80,"reported":70,"settled":70,"last":70},"earlier":{"tokens":20,"received":8,"last":20}}',
  'hook:XUZDr4z64pBCkV71vYowcK8wt4l-yuIrSNMznkiOwAA':
    'J7Vy8ZjNQQ5JCBm+psR723vivWy3jp8qP6025e+EE8lRGMAy3c7FBuRVGzyWSvP1tTK9KZZ3MdiWnW8Aly71ufFsODWyVDl2kV+6dyBrFmNWACljDQoGfz2GjjaX0QP5AK/mMp+y8iyVxAGsbZ5RFETh79EyMo98vI03gBfwu3xRvUAq7L+AN5jFWCCFr84b5ci5wyNchC/Zwysxv7n3bWbzQEyGBCkVakKjWt6zUhz44V18jiHM+TywisWXCU/b1VnSFA==',
};
const LASTING = {
  'card:sales': '{"source":{"name":"Sales","version":"3.1.4","url":"http://127.0.0.1:1/a2a","skills":[]}}',
  'signing-key:oldest': '3',
  'signing-key:3': `{"from":1000,"pem":${JSON.stringify(signingKey.privateKey.export({ type: 'pkcs8', format: 'pem' }))}}`,
  'cursor-key': cursorKey.toString('hex'),
};
const COUNTS = {
  'plan|messages/month|org:acme': `7 1798761600000 ${YEAR_2100}`,
  'plan|requests/hour|org:acme': `2.5 4102444000000 ${YEAR_2100}`,
};
const LEASES = 'plan|runningTasks|org:acme';
const ROW = '["acme/prod","sales",null]';

async function embedded() {
  const data = folderWith();
  const db = new ClassicLevel(join(data, 'store'));
  await db.put('format', '|1');
  for (const [key, value] of Object.entries(EXPIRING)) await db.put(`r:${key}`, `${YEAR_2100}|${value}`);
  for (const [key, value] of Object.entries(LASTING)) await db.put(`r:${key}`, `|${value}`);
  for (const [key, value] of Object.entries(COUNTS)) await db.put(`m:${key}`, `${YEAR_2100}|${value}`);
  await db.put(`m:${LEASES}`, `${YEAR_2100}|[["sales/t1",${YEAR_2100}]]`);
  await db.put(`u:2026-12:${ROW}`, '|12 3 900 450');
  await db.close();
  return { data };
}

async function redis() {
  const server = await startRedis();
  onTestFinished(() => server.stop());
  const prefixed = (prefix: string, entries: Record<string, string>) =>
    Object.entries(entries).flatMap(([key, value]) => [prefix + key, value]);
  await server.command('set', 'a2a:{q}format', '1');
  await server.command('mset', ...prefixed('a2a:{q}r:', { ...EXPIRING, ...LASTING }), ...prefixed('a2a:{q}m:', COUNTS));
  await server.command('zadd', `a2a:{q}m:${LEASES}`, YEAR_2100, 'sales/t1');
  await server.command('hset', 'a2a:{q}u:2026-12', ROW, '12 3 900 450');
  return { redis: server.config };
}

describe.each([
  ['the embedded store', embedded, true],
  ['Redis', redis, installed('redis-server')],
])('format 1 in %s', (_, fill, available) => {
  const clock = Date.now;
  const plan = { per: 'org', messages: '10/month', requests: '10/hour', runningTasks: 5 };
  const open = async () => ({ ...(await storeFrom(await fill())), ...compile([plan]) });

  it.skipIf(!available)('gives the owners of tasks, contexts and files', async () => {
    const owners = new OwnerStore((await open()).store, clock, 'sales', DAY);
    const context = namespaced({ id: 'acme/prod', org: 'acme', external: false }, 'session-1');
    const [owner, instance, savedAt] = ['acme/prod', '10.0.0.5:9999', 1798761600000];
    const found = await owners.find([
      owners.key('task', 'eu/1', 't1'),
      owners.key('context', '', context),
      owners.key('file', '', '/files/a.pdf?v=2'),
      owners.key('mention', '', 'acme/batch /files/b.pdf'),
      owners.key('alias', '', context),
    ]);
    expect(found).toEqual([
      { owner, skill: 'price', instance, chosen: 'job-1', context, chosenContext: 'session-1', savedAt },
      { owner, instance, savedAt },
      { owner, skill: 'price', savedAt },
      { owner: 'acme/batch', savedAt },
      { owner, chosen: 'session-1', savedAt },
    ] satisfies typeof found);
  });

  it.skipIf(!available)('gives counts, running tasks, usage and what a task has been charged', async () => {
    const { store, log, limits } = await open();
    const state = new QuotaState(store, clock, log);
    const quotas = new Quotas(limits, state);
    onTestFinished(() => state.close());
    expect(await quotas.remaining('acme/prod')).toMatchObject([
      { kind: 'messages', used: 7 },
      { kind: 'requests', used: 3 },
      { kind: 'runningTasks', used: 1 },
    ]);
    expect(await quotas.usage('2026-12', ['caller', 'agent', 'skill'])).toEqual([
      {
        caller: 'acme/prod',
        agent: 'sales',
        skill: null,
        requests: 12,
        messages: 3,
        reportedTokens: 900,
        estimatedTokens: 450,
      },
    ]);

    const metadata = [{ adk_usage_metadata: { totalTokenCount: 95 } }];
    const refusal = await quotas.observeTask('billing', {
      kind: 'task',
      taskId: 't2',
      state: 'working',
      metadata,
      textLength: 0,
    });
    expect(refusal?.message).toContain('115 tokens of its budget');
    expect(await quotas.usage(undefined, ['caller', 'skill'])).toContainEqual(
      expect.objectContaining({ caller: 'acme/prod', skill: 'price', reportedTokens: 25 }),
    );
  });

  it.skipIf(!available)('gives a webhook and whose it is', async () => {
    const { store, log, config } = await open();
    const webhooks = new Webhooks(config, store, { log, clock, count: () => {} });
    onTestFinished(() => webhooks.close());
    expect(await webhooks.original([`https://gw.example/hooks/${RELAY_ID}`])).toEqual([
      'https://hooks.acme.example/a2a/1',
    ]);

    const asked: unknown[] = [];
    const delivery = webhooks.deliver(
      RELAY_ID,
      { method: 'POST', query: '', headers: {}, body: async () => Buffer.from('{}') },
      {
        checkSigned: () => {},
        restore: async (_owner, body) => body,
        stillAllowed: (owner) => {
          asked.push(owner);
          return false;
        },
      },
    );
    await expect(delivery).rejects.toMatchObject({ reason: 'webhook_not_allowed' });
    expect(asked).toEqual([
      { caller: 'acme/ops', agent: 'sales', skill: 'price', foreignTask: { reach: 'org', owner: 'acme/prod' } },
    ]);
  });

  it.skipIf(!available)('gives the accepted card, the signing key and the key of page tokens', async () => {
    const { store, log, config } = await open();
    const get = () => Promise.reject(new Error('the agent is down'));
    const keeper = new CardWatcher('sales', { records: store, log, get, onChange: () => {}, count: () => {} });
    onTestFinished(() => keeper.close());
    await keeper.configure(config);
    expect(keeper.card?.version).toBe('3.1.4');

    const keys = await SigningKeys.open(store, { clock, log, rotationMs: 0 });
    onTestFinished(() => keys.close());
    expect(keys.current().privateKey.equals(signingKey.privateKey)).toBe(true);

    const cursor = { source: 'a', token: 'b', seen: [], given: 1, total: 2, partial: false };
    const token = await new Cursors(store).seal(cursor, 'reader');
    expect(JSON.parse(unseal(cursorKey, Buffer.from(token, 'base64url'), 'reader'))).toEqual(cursor);
  });
});

it('keeps records in the same slots of a cluster', () => {
  const layout = new KeyLayout('a2a:', true);
  // The published FNV-1a test vectors for these are e40c292c and bf9cf968.
  const keys = ['a', 'foobar'].map((key) => layout.record(layout.tagOf(key), key));
  expect(keys).toEqual(['a2a:{r14}r:a', 'a2a:{r11}r:foobar']);
});
