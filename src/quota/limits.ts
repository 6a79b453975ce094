import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import { checkReferences } from '../config/references.ts';
import type { LimitConfig } from '../config/schema/policy.ts';
import type { Period } from '../config/schema/values.ts';
import { orgOf, patternsMatching } from '../core/caller.ts';
import type { Meter } from '../store/meters.ts';
import { Calendar, PERIOD_MS } from './calendar.ts';
import { recordMeters } from './records.ts';
import { ResolvedLimits } from './resolved-limits.ts';
import { UsageCounter } from './usage.ts';

const MAX_RESOLVED = 50_000;
const RATES = ['messages', 'requests', 'tokens'] as const;
const LEASES = ['streams', 'runningTasks'] as const;
export type LimitKind = (typeof RATES)[number] | (typeof LEASES)[number];

/** One figure of a limit, such as `60/minute`, as it applies to one caller, org or agent. */
export interface Allowance {
  readonly limit: LimitConfig;
  readonly kind: LimitKind;
  readonly period: Period | undefined;
  readonly subject: string;
  readonly meter: Meter;
}

/** The limits of one config. */
export class LimitSet {
  readonly calendars: Readonly<Record<'day' | 'month', Calendar>>;
  readonly #byPattern = new Map<string, LimitConfig[]>();
  /** By agent, then skill, then caller. */
  readonly #resolved = new Map<string, Map<string | undefined, Map<string, ResolvedLimits>>>();
  #resolvedCount = 0;

  constructor(readonly config: Config) {
    this.calendars = { day: new Calendar('day', config.timeZone), month: new Calendar('month', config.timeZone) };
    for (const limit of config.quotas) {
      for (const pattern of limit.callers) {
        const limits = this.#byPattern.get(pattern) ?? [];
        limits.push(limit);
        this.#byPattern.set(pattern, limits);
      }
    }
  }

  /** The limits on a call. One that is not restricted to a skill may use any, so the limits of all skills apply. */
  resolve(callerId: string, agent: string, skill: string | undefined): ResolvedLimits {
    const known = this.#resolved.get(agent)?.get(skill)?.get(callerId);
    if (known) return known;
    if (++this.#resolvedCount % MAX_RESOLVED === 0) this.#resolved.clear();
    const allowances = this.#limitsOf(callerId)
      .filter((limit) => covers(limit.agents, agent) && (skill === undefined || covers(limit.skills, skill)))
      .flatMap((limit) => this.#allowances(limit, limit.per === 'agent' ? agent : subjectOf(limit, callerId)));
    const usage = new UsageCounter(callerId, agent, skill, this.calendars.month);
    const resolved = new ResolvedLimits(allowances, usage, recordMeters(this.config, callerId));
    const bySkill = this.#resolved.get(agent) ?? new Map<string | undefined, Map<string, ResolvedLimits>>();
    this.#resolved.set(agent, bySkill.set(skill, (bySkill.get(skill) ?? new Map()).set(callerId, resolved)));
    return resolved;
  }

  /** The allowances that a caller uses. Those with `per: agent` are included only for `agents`. */
  forCaller(callerId: string, agents: readonly string[]): Allowance[] {
    return this.#limitsOf(callerId).flatMap((limit) => {
      const subjects =
        limit.per === 'agent' ? agents.filter((agent) => covers(limit.agents, agent)) : [subjectOf(limit, callerId)];
      return subjects.flatMap((subject) => this.#allowances(limit, subject));
    });
  }

  /** Every allowance in the config, those of orgs and agents first. */
  *all(): Generator<Allowance> {
    const { quotas, agents } = this.config;
    for (const limit of quotas.toSorted((a, b) => Number(a.per === 'caller') - Number(b.per === 'caller'))) {
      const subjects =
        limit.per === 'agent'
          ? (limit.agents ?? Object.keys(agents))
          : limit.callers.flatMap((pattern) => this.#callersIn(pattern)).map((id) => subjectOf(limit, id));
      for (const subject of new Set(subjects)) yield* this.#allowances(limit, subject);
    }
  }

  #callersIn(pattern: string): string[] {
    const { registry } = this.config;
    if (pattern !== 'all' && !pattern.endsWith('/*')) return [pattern];
    const callers = pattern === 'all' ? registry.callers : (registry.org(orgOf(pattern))?.callers ?? []);
    return callers.map(({ id }) => id);
  }

  #limitsOf(callerId: string): LimitConfig[] {
    return [...new Set(patternsMatching(callerId).flatMap((pattern) => this.#byPattern.get(pattern) ?? []))];
  }

  #allowances(limit: LimitConfig, subject: string): Allowance[] {
    const { name, per, shadow } = limit;
    const rates = RATES.flatMap((kind) =>
      (limit[kind] ?? []).map(({ limit: allowed, period }): Allowance => {
        const key = `${name}|${kind}/${period}|${per}:${subject}`;
        const cost = kind === 'tokens' ? 0 : 1;
        const meter: Meter =
          period === 'day' || period === 'month'
            ? { kind: 'window', key, limit: allowed, shadow, cost, calendar: this.calendars[period] }
            : { kind: 'rate', key, limit: allowed, shadow, cost, periodMs: PERIOD_MS[period] };
        return { limit, kind, period, subject, meter };
      }),
    );
    const leases = LEASES.flatMap((kind): Allowance[] => {
      const allowed = limit[kind];
      if (allowed === undefined) return [];
      const key = `${name}|${kind}|${per}:${subject}`;
      const meter: Meter = { kind: 'leases', key, limit: allowed, shadow, ttlMs: this.config.timeouts.lease };
      return [{ limit, kind, period: undefined, subject, meter }];
    });
    return [...rates, ...leases];
  }
}

function covers(names: readonly string[] | undefined, name: string): boolean {
  return names === undefined || names.includes(name);
}

function subjectOf(limit: LimitConfig, callerId: string): string {
  return limit.per === 'org' ? orgOf(callerId) : callerId;
}

export function compileLimits(config: Config, problems: Problems): LimitSet {
  const names = new Set<string>();
  for (const limit of config.quotas) {
    if (names.has(limit.name)) {
      problems.add(limit.at('name'), `another limit is named ${limit.name}; counts are kept by name, so rename one`);
    }
    names.add(limit.name);
    checkReferences(limit, config, problems);
    for (const kind of RATES) {
      limit[kind]?.forEach(({ period }, at, rates) => {
        if (rates.findIndex((rate) => rate.period === period) === at) return;
        problems.add(limit.at(kind, at), `${kind} has two limits per ${period}; keep one`);
      });
    }
  }
  return new LimitSet(config);
}
