import { onTestFinished } from 'vitest';
import type { Refusal } from '../../src/core/refusal.ts';
import { compileLimits } from '../../src/quota/limits.ts';
import { Quotas } from '../../src/quota/quotas.ts';
import type { QuotaRequest, Reservation } from '../../src/quota/reservation.ts';
import { QuotaState } from '../../src/quota/state.ts';
import type { StoreWrite } from '../../src/store/store.ts';
import { storeFrom } from '../store/fixtures.ts';
import { configFrom } from '../support/config.ts';

const upstream = 'http://127.0.0.1:1';

export function compile(limits: object[], settings: object = {}) {
  const { config, problems } = configFrom(
    {
      agents: { sales: { upstream }, billing: { upstream, taskTokens: 100 } },
      orgs: { acme: { callers: { prod: {}, batch: {} } }, finance: { callers: { ledger: {} } } },
      ...settings,
    },
    { limits: limits.map((limit) => ({ name: 'plan', callers: 'all', ...limit })) },
  );
  return { config, problems, limits: compileLimits(config, problems) };
}

type Call = Partial<QuotaRequest> & { from?: string };

/** Quotas over a real embedded store, on a clock that moves only through `time.now`. */
export async function quotasWith(limits: object[], settings: object = {}) {
  const time = { now: Date.parse('2027-01-31T20:48:00Z') };
  const clock = () => time.now;
  const { store, log } = await storeFrom({}, { clock });
  const state = new QuotaState(store, clock, log);
  onTestFinished(() => state.close());
  const quotasFor = (next: object[]) => {
    const compiled = compile(next, settings);
    compiled.problems.throwIfAny();
    return new Quotas(compiled.limits, state);
  };
  const quotas = quotasFor(limits);
  let current = quotas;
  const reload = (next: object[]) => void (current = quotasFor(next));

  let calls = 0;
  const admit = async ({ from = 'acme/prod', ...request }: Call = {}) =>
    current.reserve({
      id: `call-${++calls}`,
      caller: from,
      agent: 'sales',
      skill: undefined,
      isSend: true,
      isStream: false,
      startsTask: (request.isSend ?? true) && request.taskId === undefined,
      records: 0,
      taskId: undefined,
      message: undefined,
      hasEnded: async () => false,
      ...request,
    });
  const apply = async <T>(act: (changes: StoreWrite[]) => T) => {
    const changes: StoreWrite[] = [];
    const result = await act(changes);
    await store.apply(changes);
    return result;
  };
  const close = (reservation: Reservation, reachedAgent = true) => reservation.release(reachedAgent);
  /** A whole call. Returns `ok`, or the refusal's reason. */
  const call = async (request?: Call, during?: (reservation: Reservation, changes: StoreWrite[]) => unknown) => {
    const reservation = await admit(request).catch((refusal: Refusal) => refusal.reason);
    if (typeof reservation === 'string') return reservation;
    await apply((changes) => during?.(reservation, changes));
    await close(reservation);
    return 'ok';
  };
  const refusal = (request?: Call) =>
    admit(request).then(
      () => Promise.reject(new Error('the call was admitted')),
      (thrown: Refusal) => thrown,
    );
  return { quotas, state, store, log, time, reload, admit, apply, close, call, refusal };
}
