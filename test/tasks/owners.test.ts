import { expect, test, vi } from 'vitest';
import { OwnerStore } from '../../src/tasks/owners.ts';
import { storeFrom } from '../store/fixtures.ts';

const DAY = 86_400_000;
const owner = 'finance/ledger';

async function ownersWithTask() {
  const time = { now: Date.now() };
  const clock = () => time.now;
  const { store } = await storeFrom({}, { clock });
  const owners = new OwnerStore(store, clock, 'sales', 30 * DAY);
  const keys = [owners.key('task', '', 't1'), owners.key('context', '', 'c1')] as const;
  await store.apply([owners.put(keys[0], { owner, context: 'c1' }), owners.put(keys[1], { owner })]);
  return { time, store, owners, keys };
}

test('an owner is remembered for its whole lifetime, and then forgotten', async () => {
  const { time, owners, keys } = await ownersWithTask();
  time.now += 30 * DAY;
  expect(await owners.find(keys)).toMatchObject([{ owner }, { owner }]);
  time.now += DAY;
  expect(await owners.find(keys)).toEqual([undefined, undefined]);
});

test('using a task renews it and its context', async () => {
  const { time, owners, keys } = await ownersWithTask();
  time.now += 29 * DAY;
  owners.touch(keys[0], (await owners.find(keys))[0]!, keys[1]);
  await vi.waitFor(async () => expect((await owners.find(keys))[1]?.savedAt).toBe(time.now));
  time.now += 30 * DAY;
  expect(await owners.find(keys)).toMatchObject([{ owner, context: 'c1' }, { owner }]);
});

test('polling a fresh task writes nothing', async () => {
  const { time, store, owners, keys } = await ownersWithTask();
  const apply = vi.spyOn(store, 'apply');
  time.now += 60_000;
  owners.touch(keys[0], (await owners.find(keys))[0]!);
  await new Promise(setImmediate);
  expect(apply).not.toHaveBeenCalled();
});

test('no tenant and id spell the key of another pair', async () => {
  const { owners } = await ownersWithTask();
  expect(owners.key('task', 'a/b', 'c')).not.toBe(owners.key('task', 'a', 'b/c'));
});
