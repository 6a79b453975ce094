import type { CountMeter, Meter, RateMeter } from '../store/meters.ts';
import type { Allowance, LimitKind } from './limits.ts';
import { RateHeaders } from './rate-headers.ts';
import type { UsageCounter } from './usage.ts';

/** The facts about a call that decide which kinds of limit apply to it. */
export interface CallKind {
  readonly isSend: boolean;
  readonly isStream: boolean;
  readonly startsTask: boolean;
  /** How many tasks, webhooks and named files it adds to the store. */
  readonly records: number;
}

const APPLIES: Readonly<Record<LimitKind, (call: CallKind) => boolean>> = {
  requests: () => true,
  messages: (call) => call.isSend,
  tokens: (call) => call.isSend,
  streams: (call) => call.isStream,
  runningTasks: (call) => call.startsTask,
};
const TESTS = Object.values(APPLIES);

/** The allowances that one kind of call must fit, and their meters in the same order. Record meters follow. */
export interface ApplicableLimits {
  readonly allowances: readonly Allowance[];
  readonly meters: readonly Meter[];
  readonly headers: RateHeaders;
}

/** The limits of one caller on one skill of one agent, computed once and reused by its calls. */
export class ResolvedLimits {
  readonly tokenMeters: readonly CountMeter[];
  readonly runningTaskKeys: readonly string[];
  readonly #byCallKind = new Map<number, ApplicableLimits>();

  constructor(
    private readonly allowances: readonly Allowance[],
    readonly usage: UsageCounter,
    readonly recordMeters: readonly RateMeter[],
  ) {
    this.tokenMeters = allowances.flatMap(({ kind, meter }) =>
      kind === 'tokens' && meter.kind !== 'leases' ? [meter] : [],
    );
    this.runningTaskKeys = allowances.filter(({ kind }) => kind === 'runningTasks').map(({ meter }) => meter.key);
  }

  applicableTo(call: CallKind): ApplicableLimits {
    const key = TESTS.reduce((bits, applies) => 2 * bits + Number(applies(call)), Number(call.records > 0));
    const known = this.#byCallKind.get(key);
    if (known) return known;
    const allowances = this.allowances.filter(({ kind }) => APPLIES[kind](call));
    const applicable = {
      allowances,
      meters: [...allowances.map(({ meter }) => meter), ...(call.records > 0 ? this.recordMeters : [])],
      headers: new RateHeaders(allowances),
    };
    this.#byCallKind.set(key, applicable);
    return applicable;
  }
}
