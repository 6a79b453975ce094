import { generateKeyPairSync } from 'node:crypto';
import { afterEach, beforeEach, expect, it, onTestFinished, vi } from 'vitest';
import { CardWatcher } from '../../src/cards/watcher.ts';
import { Refusal } from '../../src/core/refusal.ts';
import type { RecordStore } from '../../src/store/store.ts';
import { cardWith, SCHEMES, secured, setUp } from './fixtures.ts';

const STRICT = secured([{ cert: [] }]);
const LAX = cardWith({ version: '2.0.0', skills: [{ id: 'new' }] });
const REFRESH = 60_000;

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** An agent and a store, in front of which any number of gateways can start. */
function world(card: unknown) {
  const state = { card, storeUp: true, fetches: 0, stored: new Map<string, string>() };
  const open = () => {
    if (!state.storeUp) throw new Refusal('store_unavailable', 'the store is unavailable');
    return state.stored;
  };
  const records: RecordStore = {
    get: async (keys) => keys.map((key) => open().get(key)),
    claim: async (key, value) => open().get(key) ?? open().set(key, value).get(key)!,
    apply: async (changes) =>
      changes.forEach((change) => change.kind === 'put' && open().set(change.key, change.value)),
  };
  const get = async () => {
    state.fetches += 1;
    if (!state.card) throw new Refusal('agent_unreachable', 'the agent is unreachable', { detail: 'ECONNREFUSED' });
    return { status: 200, body: Buffer.from(JSON.stringify(state.card)) };
  };
  const start = async (config = setUp().config) => {
    const counts: string[] = [];
    const onChange = vi.fn();
    const log = { info: vi.fn(), warn: vi.fn(), error: vi.fn() };
    const keeper = new CardWatcher('sales', { records, get, log, onChange, count: (change) => counts.push(change) });
    onTestFinished(() => keeper.close());
    await keeper.configure(config);
    return { keeper, counts, onChange, log };
  };
  const serve = async (next: unknown) => {
    state.card = next;
    await vi.advanceTimersByTimeAsync(REFRESH);
  };
  return { state, start, serve };
}

it('keeps the same object until the card changes, and counts skills that change unannounced', async () => {
  const { start, serve } = world(cardWith());
  const { keeper, counts, onChange } = await start();
  const first = keeper.card;
  await serve(cardWith());
  expect(keeper.card).toBe(first);
  await serve(cardWith({ skills: [] }));
  await serve(cardWith({ version: '2' }));
  expect(counts).toEqual(['updated', 'skills_without_version', 'updated']);
  expect(onChange).toHaveBeenCalledTimes(3);
});

it('holds a card that asks for less whole, across restarts, until one replica accepts it', async () => {
  const { start, serve } = world(STRICT);
  const one = await start();
  await serve(LAX);
  await serve(LAX);
  const two = await start();
  expect([one.keeper.card?.source, two.keeper.card?.source]).toEqual([STRICT, STRICT]);
  expect(one.counts).toEqual(['weaker_held']);
  expect(await two.keeper.diff()).toMatchObject({
    held: true,
    weaker: ['the agent asked for a client certificate; now it asks for nothing'],
    changes: ['version "1.0.0" becomes "2.0.0"', 'adds skill "new"', 'removes skill "price"'],
  });

  expect(await two.keeper.accept()).toMatchObject({ held: true });
  expect(two.keeper.card?.source).toEqual(LAX);
  await serve(LAX);
  expect([one.keeper.card?.source, one.keeper.held]).toEqual([LAX, false]);
  expect(await one.keeper.accept()).toMatchObject({ held: false });
});

it('accepts the card that diff showed, not one that came since', async () => {
  const { start, state } = world(STRICT);
  const { keeper } = await start();
  const shown = secured([{ key: [] }]);
  state.card = shown;
  await keeper.diff();
  state.card = LAX;
  await keeper.accept();
  expect(keeper.card?.source).toEqual(shown);
});

it('lets go of a held card when the agent takes it back', async () => {
  const { start, serve } = world(STRICT);
  const { keeper } = await start();
  await serve(LAX);
  await serve(STRICT);
  expect(keeper.held).toBe(false);
});

it("applies the operator's own security at once, in both directions", async () => {
  const { keeper } = await world(secured([{ key: [] }])).start();
  await keeper.configure(setUp({ agent: { security: { securitySchemes: { cert: SCHEMES.cert } } } }).config);
  expect(keeper.card?.requirements).toMatchObject([[{ name: 'cert' }]]);
  await keeper.configure(setUp().config);
  expect([keeper.card?.requirements, keeper.held]).toMatchObject([[[{ name: 'key' }]], false]);
});

it('starts on the stored card while the agent is down, unless a key was pinned since', async () => {
  const { start, serve } = world(STRICT);
  await start();
  await serve(undefined);
  const { keeper } = await start();
  expect([keeper.card?.source, keeper.problem]).toEqual([STRICT, 'the agent is unreachable (ECONNREFUSED)']);

  const key = generateKeyPairSync('ed25519').publicKey.export({ type: 'spki', format: 'pem' });
  await keeper.configure(setUp({ agent: { cardKey: 'key' }, files: { key } }).config);
  expect(keeper.card).toBeUndefined();
});

it('retries quickly while it has no card, logs the fault once, and stops when closed', async () => {
  const { start, state } = world(undefined);
  const { keeper, log } = await start();
  await vi.advanceTimersByTimeAsync(10_000);
  state.card = STRICT;
  await vi.advanceTimersByTimeAsync(2000);
  expect([keeper.card?.name, keeper.problem]).toEqual(['Sales', undefined]);
  expect(log.warn).toHaveBeenCalledOnce();

  keeper.close();
  const { fetches } = state;
  await vi.advanceTimersByTimeAsync(2 * REFRESH);
  expect(state.fetches).toBe(fetches);
});

it('takes no weaker card while the store is down, or after it has lost its records', async () => {
  const { start, serve, state } = world(STRICT);
  const { keeper } = await start();
  state.storeUp = false;
  await serve(LAX);
  const late = await start();
  expect([keeper.card?.source, late.keeper.card]).toEqual([STRICT, undefined]);

  late.keeper.close();
  state.storeUp = true;
  state.stored.clear();
  await serve(LAX);
  expect([keeper.card?.source, keeper.held]).toEqual([STRICT, true]);
});
