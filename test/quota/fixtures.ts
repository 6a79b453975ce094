import { onTestFinished } from 'vitest';
import { orgOf } from '../../src/core/caller.ts';
import type { Refusal } from '../../src/core/refusal.ts';
import { compileLimits } from '../../src/quota/limits.ts';
import { Quotas } from '../../src/quota/quotas.ts';
import type { QuotaRequest, Reservation } from '../../src/quota/reservation.ts';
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

export function caller(id: string) {
  return { id, org: orgOf(id), external: false };
}

type Call = Partial<QuotaRequest> & { from?: string };

/** Quotas over a real embedded store, on a clock that moves only through `time.now`. */
export async function quotasWith(limits: object[], settings: object = {}) {
  const time = { now: Date.parse('2027-01-31T20:48:00Z') };
  const clock = () => time.now;
  const { store, log } = await storeFrom({}, { clock });
  const quotas = new Quotas(store, { clock, log });
  onTestFinished(() => quotas.close());
  const reload = (next: object[]) => {
    const compiled = compile(next, settings);
    compiled.problems.throwIfAny();
    quotas.configure(compiled.config, compiled.limits);
  };
  reload(limits);

  let calls = 0;
  const admit = async ({ from = 'acme/prod', ...demand }: Call = {}) =>
    quotas.reserve({
      id: `call-${++calls}`,
      caller: caller(from),
      agent: 'sales',
      skill: undefined,
      message: true,
      stream: false,
      startsTask: (demand.message ?? true) && demand.taskId === undefined,
      taskId: undefined,
      hasEnded: async () => false,
      ...demand,
    });
  const apply = async <T>(act: (changes: StoreWrite[]) => T) => {
    const changes: StoreWrite[] = [];
    const result = await act(changes);
    await store.apply(changes);
    return result;
  };
  const close = (ticket: Reservation, reachedAgent = true) => apply((changes) => ticket.release(changes, reachedAgent));
  /** A whole call. Returns `ok`, or the refusal's reason. */
  const call = async (demand?: Call, during?: (ticket: Reservation, changes: StoreWrite[]) => unknown) => {
    const ticket = await admit(demand).catch((refusal: Refusal) => refusal.reason);
    if (typeof ticket === 'string') return ticket;
    await apply((changes) => during?.(ticket, changes));
    await close(ticket);
    return 'ok';
  };
  const refusal = (demand?: Call) =>
    admit(demand).then(
      () => Promise.reject(new Error('the call was admitted')),
      (thrown: Refusal) => thrown,
    );
  return { quotas, store, log, time, reload, admit, apply, close, call, refusal };
}
