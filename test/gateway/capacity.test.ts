import fc from 'fast-check';
import { expect, test } from 'vitest';
import { EvictionQueue } from '../../src/gateway/capacity/eviction-queue.ts';
import { FairShare } from '../../src/gateway/capacity/fair-share.ts';
import { partyOf } from '../../src/gateway/capacity/party.ts';
import { TurnQueue } from '../../src/gateway/capacity/turn-queue.ts';

const party = (id: string, agent = 'sales') => partyOf({ id, org: id.split('/')[0]! }, '', agent);

function takeAll(share: FairShare, who: ReturnType<typeof party>, capacity = 1024) {
  let taken = 0;
  for (; share.fits(who, 1, capacity); taken++) share.add(who, 1);
  return taken;
}

test('one caller alone gets three quarters', () => {
  expect(takeAll(new FairShare(), party('acme/prod'))).toBe(768);
});

test('whatever the callers of one org take, at any agents, another org has room', () => {
  const step = fc.record({ caller: fc.nat(200), agent: fc.nat(3), amount: fc.integer({ min: 1, max: 300 }) });
  const property = fc.property(fc.array(step, { minLength: 50, maxLength: 400 }), (steps) => {
    const share = new FairShare();
    for (const { caller, agent, amount } of steps) {
      const who = party(`acme/${caller}`, `agent-${agent}`);
      if (share.fits(who, amount, 1024)) share.add(who, amount);
    }
    expect(share.used).toBeLessThanOrEqual(896);
    expect(takeAll(share, party('finance/ledger', 'agent-0'))).toBeGreaterThanOrEqual(32);
  });
  fc.assert(property, { seed: 1 });
});

test('whatever is stuck at one agent, its callers have room at another', () => {
  const share = new FairShare();
  const callers = Array.from({ length: 50 }, (_, index) => `org-${index}/prod`);
  for (const id of callers) takeAll(share, party(id, 'hung'));
  expect(share.used).toBe(960);
  expect(takeAll(share, party(callers[0]!, 'healthy'))).toBe(32);
});

test('orgs take turns, and so do the callers of an org, however much each has waiting', async () => {
  const turns = new TurnQueue();
  const order: string[] = [];
  const waiting = ['a/1', 'a/1', 'a/1', 'a/2', 'a/2', 'b/1', 'b/1'];
  await Promise.all(waiting.map((id) => turns.wait(party(id)).then(() => order.push(id))));
  expect(order).toEqual(['a/1', 'b/1', 'a/2', 'b/1', 'a/1', 'a/2', 'a/1']);
});

test('a long queue for turns lets the event loop run in between', async () => {
  const turns = new TurnQueue();
  let done = 0;
  const all = Array.from({ length: 1000 }, () => turns.wait(party('a/1')).then(() => done++));
  await new Promise(setImmediate);
  expect(done).toBeLessThanOrEqual(32);
  await Promise.all(all);
  expect(done).toBe(1000);
});

test('the largest group loses its oldest item', () => {
  const queue = new EvictionQueue<string>();
  for (const item of ['a1', 'b1', 'b2', 'b3']) queue.add(item, item[0]!);
  expect([queue.evict(), queue.evict(), queue.size]).toEqual(['b1', 'b2', 2]);
});
