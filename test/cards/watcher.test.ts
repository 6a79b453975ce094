import { generateKeyPairSync } from 'node:crypto';
import { afterEach, beforeEach, expect, it, onTestFinished, vi } from 'vitest';
import { CardWatcher } from '../../src/cards/watcher.ts';
import { Refusal } from '../../src/core/refusal.ts';
import type { RecordStore } from '../../src/store/store.ts';
import { cardWith, SCHEMES, secured, setUp } from './fixtures.ts';

const STRICT = secured([{ cert: [] }]);
const WEAK = cardWith({ version: '2.0.0', skills: [{ id: 'new' }] });
const REFRESH = 60_000;

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** An agent and a store that any number of watchers share. */
function agentAndStore(card: unknown) {
  const state = { card, storeUp: true, fetches: 0, stored: new Map<string, string>() };
  const open = () => {
    if (!state.storeUp) throw new Refusal('store_unavailable', 'the store is unavailable');
    return state.stored;
  };
  const records: RecordStore = {
    get: async (keys) => keys.map((key) => open().get(key)),
    claim: async (key, value) => open().get(key) ?? open().set(key, value).get(key)!,
    apply: async (changes) =>
      changes.forEach((change) => {
        if (change.kind === 'put') open().set(change.key, change.value);
        if (change.kind === 'delete') open().delete(change.key);
      }),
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
    const watcher = new CardWatcher('sales', { records, get, log, onChange, count: (change) => counts.push(change) });
    onTestFinished(() => watcher.close());
    await watcher.configure(config);
    return { watcher, counts, onChange, log };
  };
  const serve = async (next: unknown) => {
    state.card = next;
    await vi.advanceTimersByTimeAsync(REFRESH);
  };
  return { state, start, serve };
}

it('keeps the same object until the card changes, and counts skills that change without a new version', async () => {
  const { start, serve } = agentAndStore(cardWith());
  const { watcher, counts, onChange } = await start();
  const first = watcher.card;
  await serve(cardWith());
  expect(watcher.card).toBe(first);
  await serve(cardWith({ skills: [] }));
  await serve(cardWith({ version: '2' }));
  expect(counts).toEqual(['updated', 'skills_without_version', 'updated']);
  expect(onChange).toHaveBeenCalledTimes(3);
});

it('holds all of a weaker card, across restarts, until one replica accepts it', async () => {
  const { start, serve } = agentAndStore(STRICT);
  const one = await start();
  await serve(WEAK);
  await serve(WEAK);
  const two = await start();
  expect([one.watcher.card?.source, two.watcher.card?.source]).toEqual([STRICT, STRICT]);
  expect(one.counts).toEqual(['weaker_held']);
  expect(await two.watcher.diff()).toMatchObject({
    held: true,
    weaker: ['the agent asked for a client certificate; now it asks for nothing'],
    changes: ['version "1.0.0" becomes "2.0.0"', 'adds skill "new"', 'removes skill "price"'],
  });

  expect(await two.watcher.accept()).toMatchObject({ held: true });
  expect(two.watcher.card?.source).toEqual(WEAK);
  await serve(WEAK);
  expect([one.watcher.card?.source, one.watcher.held]).toEqual([WEAK, false]);
  expect(await one.watcher.accept()).toMatchObject({ held: false });
});

it('accepts nothing if the card has changed since the diff, even before the next refresh', async () => {
  const { start, state } = agentAndStore(STRICT);
  const { watcher } = await start();
  state.card = secured([{ key: [] }]);
  await watcher.diff();
  state.card = WEAK;
  await expect(watcher.accept()).rejects.toThrow('has changed since it was reviewed');
  expect(watcher.card?.source).toEqual(STRICT);
});

it('accepts on one replica what another showed, although the card was signed again', async () => {
  const { start, state } = agentAndStore(STRICT);
  const [one, two] = [await start(), await start()];
  state.card = { ...WEAK, signatures: [{ protected: 'e30', signature: 'AA' }] };
  await one.watcher.diff();
  state.card = { ...WEAK, signatures: [{ protected: 'e30', signature: 'AQ' }] };
  await two.watcher.accept();
  expect(two.watcher.card?.source).toEqual(state.card);
  expect([...state.stored.keys()]).toEqual(['card:sales']);
});

it('drops a held card when the agent serves the accepted one again', async () => {
  const { start, serve } = agentAndStore(STRICT);
  const { watcher } = await start();
  await serve(WEAK);
  await serve(STRICT);
  expect(watcher.held).toBe(false);
});

it("applies the operator's own security at once, in both directions", async () => {
  const { watcher } = await agentAndStore(secured([{ key: [] }])).start();
  await watcher.configure(setUp({ agent: { security: { securitySchemes: { cert: SCHEMES.cert } } } }).config);
  expect(watcher.card?.requirements).toMatchObject([[{ name: 'cert' }]]);
  await watcher.configure(setUp().config);
  expect([watcher.card?.requirements, watcher.held]).toMatchObject([[[{ name: 'key' }]], false]);
});

it('starts on the stored card while the agent is down, unless a key was pinned since', async () => {
  const { start, serve } = agentAndStore(STRICT);
  await start();
  await serve(undefined);
  const { watcher } = await start();
  expect([watcher.card?.source, watcher.problem]).toEqual([STRICT, 'the agent is unreachable (ECONNREFUSED)']);

  const key = generateKeyPairSync('ed25519').publicKey.export({ type: 'spki', format: 'pem' });
  await watcher.configure(setUp({ agent: { cardKey: 'key' }, files: { key } }).config);
  expect(watcher.card).toBeUndefined();
});

it('retries quickly while it has no card, logs the error once, and stops when closed', async () => {
  const { start, state } = agentAndStore(undefined);
  const { watcher, log } = await start();
  await vi.advanceTimersByTimeAsync(10_000);
  state.card = STRICT;
  await vi.advanceTimersByTimeAsync(2000);
  expect([watcher.card?.name, watcher.problem]).toEqual(['Sales', undefined]);
  expect(log.warn).toHaveBeenCalledOnce();

  watcher.close();
  const { fetches } = state;
  await vi.advanceTimersByTimeAsync(2 * REFRESH);
  expect(state.fetches).toBe(fetches);
});

it('takes no weaker card while the store is down, or after it has lost its records', async () => {
  const { start, serve, state } = agentAndStore(STRICT);
  const { watcher } = await start();
  state.storeUp = false;
  await serve(WEAK);
  const late = await start();
  expect([watcher.card?.source, late.watcher.card]).toEqual([STRICT, undefined]);

  late.watcher.close();
  state.storeUp = true;
  state.stored.clear();
  await serve(WEAK);
  expect([watcher.card?.source, watcher.held]).toEqual([STRICT, true]);
});
