import type { Config } from '../config/config.ts';
import type { LimitSet } from './limits.ts';
import { ResolvedLimits } from './resolved-limits.ts';

const MAX_PLANS = 50_000;

/** The plans of one config, each made when it is first needed. */
export class LimitResolver {
  readonly config: Config;
  readonly limits: LimitSet;
  /** By agent, skill and caller: the many callers come last, so there are few maps. */
  readonly #plans = new Map<string, Map<string | undefined, Map<string, ResolvedLimits>>>();
  #size = 0;

  constructor(config: Config, limits: LimitSet) {
    this.config = config;
    this.limits = limits;
  }

  get(callerId: string, agent: string, skill: string | undefined): ResolvedLimits {
    return this.#plans.get(agent)?.get(skill)?.get(callerId) ?? this.#add(callerId, agent, skill);
  }

  #add(callerId: string, agent: string, skill: string | undefined): ResolvedLimits {
    if (++this.#size > MAX_PLANS) {
      this.#plans.clear();
      this.#size = 1;
    }
    const plan = new ResolvedLimits(this.limits.forCall(callerId, agent, skill), callerId, agent, skill);
    const bySkill = this.#plans.get(agent) ?? new Map<string | undefined, Map<string, ResolvedLimits>>();
    const byCaller = bySkill.get(skill) ?? new Map<string, ResolvedLimits>();
    this.#plans.set(agent, bySkill.set(skill, byCaller.set(callerId, plan)));
    return plan;
  }
}
