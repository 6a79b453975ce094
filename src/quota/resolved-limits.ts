import type { CountMeter, Meter } from '../store/meters.ts';
import type { Allowance, LimitKind } from './limits.ts';
import { RateHeaders } from './rate-headers.ts';
import type { UsageCounter } from './usage.ts';

/** The facts about a call that decide which kinds of limit apply to it. */
export interface CallKind {
  readonly isSend: boolean;
  readonly isStream: boolean;
  readonly startsTask: boolean;
}

/** The allowances that one kind of call must fit, and their meters in the same order. */
export interface ApplicableLimits {
  readonly allowances: readonly Allowance[];
  readonly meters: readonly Meter[];
  readonly headers: RateHeaders;
}

/** The limits of one caller on one skill of one agent, computed once and reused by its calls. */
export class ResolvedLimits {
  readonly tokenMeters: readonly CountMeter[];
  readonly runningTaskKeys: readonly string[];
  readonly #byCallKind: (ApplicableLimits | undefined)[] = [];

  constructor(
    private readonly allowances: readonly Allowance[],
    readonly usage: UsageCounter,
  ) {
    this.tokenMeters = allowances.flatMap(({ kind, meter }) =>
      kind === 'tokens' && meter.kind !== 'leases' ? [meter] : [],
    );
    this.runningTaskKeys = allowances.filter(({ kind }) => kind === 'runningTasks').map(({ meter }) => meter.key);
  }

  applicableTo(call: CallKind): ApplicableLimits {
    const index = (call.isSend ? 1 : 0) + (call.isStream ? 2 : 0) + (call.startsTask ? 4 : 0);
    return (this.#byCallKind[index] ??= this.#select(call));
  }

  #select({ isSend, isStream, startsTask }: CallKind): ApplicableLimits {
    const applies: Record<LimitKind, boolean> = {
      requests: true,
      messages: isSend,
      tokens: isSend,
      streams: isStream,
      runningTasks: startsTask,
    };
    const allowances = this.allowances.filter(({ kind }) => applies[kind]);
    return { allowances, meters: allowances.map(({ meter }) => meter), headers: new RateHeaders(allowances) };
  }
}
