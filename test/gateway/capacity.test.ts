import fc from 'fast-check';
import { expect, test } from 'vitest';
import { limits as limitsSchema } from '../../src/config/schema/limits.ts';
import { Capacity } from '../../src/gateway/capacity/capacity.ts';
import { EvictionQueue } from '../../src/gateway/capacity/eviction-queue.ts';
import { FairShare } from '../../src/gateway/capacity/fair-share.ts';
import { Holdings } from '../../src/gateway/capacity/holdings.ts';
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

const MIB = 2 ** 20;
const limits = limitsSchema.parse({});

function replies(capacity: Capacity, who: ReturnType<typeof party>, count: number) {
  return Array.from({ length: count }, () => {
    const holdings = new Holdings(capacity, who);
    holdings.admit();
    let bytes = 0;
    /** Reads one chunk if it may, and returns the size so far. */
    const read = () => {
      if (holdings.mayReadReply(limits)) holdings.holdReply((bytes += 64 * 1024), limits);
      return bytes;
    };
    return { holdings, read };
  });
}

test('a caller that reads its replies loses none, though together they are many times its share', () => {
  const capacity = new Capacity();
  const open = new Set(['sales', 'support'].flatMap((agent) => replies(capacity, party('acme/prod', agent), 30)));
  let most = 0;
  for (let round = 0; round < 20_000 && open.size > 0; round++) {
    for (const reply of open) if (reply.read() >= 10 * MIB && open.delete(reply)) reply.holdings.close();
    most = Math.max(most, capacity.bufferedBytes);
  }
  expect([open.size, capacity.bufferedBytes, capacity.overdrafts.size]).toEqual([0, 0, 0]);
  expect(most).toBeLessThan(limits.bufferedBytes);
});

test("the small replies that an org leaves unread above its share take no room from another's", () => {
  const capacity = new Capacity();
  const unread = 'abcdefg'.split('').flatMap((name) => replies(capacity, party(`acme/${name}`), 100));
  for (const [index, { read }] of unread.entries()) for (let left = index < 21 ? 144 : 2; left > 0; left--) read();
  expect(new Holdings(capacity, party('acme/a')).checkRoom(limits, 1000)).toBeUndefined();
  for (const { holdings } of unread.slice(21)) holdings.finish();
  expect(new Holdings(capacity, party('acme/a')).checkRoom(limits, 1000)?.message).toContain('limits.bufferedBytes');

  const other = new Holdings(capacity, party('finance/ledger'));
  expect(other.checkRoom(limits, 1)).toBeUndefined();
  other.admit();
  expect(() => other.holdRequest(10 * MIB, limits)).not.toThrow();
});

test("a caller's long queue delays neither another org nor its org's other callers by more than a few turns", async () => {
  const turns = new TurnQueue();
  const order: string[] = [];
  const waiting = [...Array<string>(500).fill('a/noisy'), 'a/quiet', 'b/quiet'];
  await Promise.all(waiting.map((id) => turns.wait(party(id)).then(() => order.push(id))));
  expect(order.indexOf('a/quiet')).toBeLessThan(20);
  expect(order.indexOf('b/quiet')).toBeLessThan(20);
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
