import type { CountMeter, Meter } from '../store/meters.ts';
import type { Allowance, LimitKind } from './limits.ts';
import { RateHeaders } from './rate-headers.ts';
import { UsageCounter } from './usage.ts';

/** What decides which kinds of limit a call meets. */
export interface CallKind {
  /** A send. */
  readonly message: boolean;
  readonly stream: boolean;
  readonly startsTask: boolean;
}

/** The allowances that one shape of call must fit, and their meters in the same order. */
export interface ApplicableLimits {
  readonly allowances: readonly Allowance[];
  readonly meters: readonly Meter[];
  readonly headers: RateHeaders;
}

/** All that can be worked out ahead for the calls of one caller to one skill of one agent. */
export class ResolvedLimits {
  readonly tokenMeters: readonly CountMeter[];
  readonly runningTaskKeys: readonly string[];
  readonly tally: UsageCounter;
  readonly #allowances: readonly Allowance[];
  readonly #checklists: (ApplicableLimits | undefined)[] = [];

  constructor(allowances: readonly Allowance[], callerId: string, agent: string, skill: string | undefined) {
    this.#allowances = allowances;
    this.tokenMeters = allowances.flatMap(({ kind, meter }) =>
      kind === 'tokens' && meter.kind !== 'leases' ? [meter] : [],
    );
    this.runningTaskKeys = allowances.filter(({ kind }) => kind === 'runningTasks').map(({ meter }) => meter.key);
    this.tally = new UsageCounter(callerId, agent, skill);
  }

  applicableTo(shape: CallKind): ApplicableLimits {
    const index = (shape.message ? 1 : 0) + (shape.stream ? 2 : 0) + (shape.startsTask ? 4 : 0);
    return (this.#checklists[index] ??= this.#compile(shape));
  }

  #compile({ message, stream, startsTask }: CallKind): ApplicableLimits {
    const applies: Record<LimitKind, boolean> = {
      requests: true,
      messages: message,
      tokens: message,
      streams: stream,
      runningTasks: startsTask,
    };
    const allowances = this.#allowances.filter(({ kind }) => applies[kind]);
    return { allowances, meters: allowances.map(({ meter }) => meter), headers: new RateHeaders(allowances) };
  }
}
