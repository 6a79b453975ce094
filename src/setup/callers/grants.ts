import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { Action } from '../../a2a/operations.ts';
import type { Config } from '../../config/config.ts';
import { isObject } from '../../core/json.ts';
import { quote } from '../../core/refusal.ts';
import { howToEnforce } from '../../policy/compile.ts';
import { isEnforceable, MODE_CHOICES } from '../../policy/modes.ts';
import type { ConfigEdit } from '../editing/config-edit.ts';
import { requireAgent } from '../input.ts';
import { CALLERS_POLICY, policyTemplate } from '../templates.ts';

export interface AllowOption {
  readonly agent: string;
  /** Empty for the whole agent. */
  readonly skills: readonly string[];
}

/** Reads `agent` and `agent:skill` into one grant for each agent. */
export function parseAllowOptions(config: Config, allowed: readonly string[]): AllowOption[] {
  const byAgent = new Map<string, Set<string | undefined>>();
  for (const text of allowed) {
    const [agent = '', skill] = text.split(/:(.*)/s);
    const { skills } = requireAgent(config, agent);
    if (skill === '') throw new Error(`--allow ${quote(text)}: expected agent or agent:skill`);
    if (skill !== undefined && !isEnforceable(skills, skill)) {
      const remedy =
        skills.enforce === undefined
          ? `${agent} is all or nothing. To grant one skill, first ${howToEnforce(agent, skills, skill)} to ${MODE_CHOICES}`
          : `nothing would hold a call to it. First ${howToEnforce(agent, skills, skill)}`;
      throw new Error(`cannot grant the skill ${quote(skill)}: ${remedy}. To grant every skill, use --allow ${agent}`);
    }
    byAgent.set(agent, (byAgent.get(agent) ?? new Set()).add(skill));
  }
  return [...byAgent].map(([agent, skills]) => {
    const named = [...skills].filter((skill) => skill !== undefined);
    if (named.length > 0 && skills.has(undefined)) {
      throw new Error(`--allow ${agent} grants every skill; give either that or --allow ${agent}:${named[0]}`);
    }
    return { agent, skills: named };
  });
}

/** Writes a caller's rules and its limit, and returns the file that they went into. */
export function addToPolicy(
  change: ConfigEdit,
  caller: string,
  grants: readonly AllowOption[],
  actions: readonly Action[],
  quotas: readonly string[],
): string | undefined {
  if (grants.length === 0 && quotas.length === 0) return undefined;
  const { config } = change;
  const place = config.resolve(config.policies ?? 'policies');
  const file = statSync(place, { throwIfNoEntry: false })?.isFile() ? place : join(place, CALLERS_POLICY);
  const policy = change.edit(file, policyTemplate(file));
  const taken = new Set([...config.rules, ...config.quotas].map(({ name }) => name));
  const uniqueName = (wanted: string): string => {
    let name = wanted.slice(0, 150);
    for (let copy = 2; taken.has(name); copy++) name = `${wanted.slice(0, 150)}-${copy}`;
    taken.add(name);
    return name;
  };

  for (const { agent, skills } of grants) {
    const rule = { name: uniqueName(`${caller}-uses-${agent}`), allow: actions, callers: [caller], agents: [agent] };
    policy.append(['rules'], skills.length > 0 ? { ...rule, skills } : rule);
  }
  if (quotas.length > 0) {
    policy.append(['limits'], { name: uniqueName(`${caller}-quota`), callers: [caller], messages: quotas });
  }
  return file;
}

/** Takes a caller out of every rule and limit that names it, and returns the names of those that named only it. */
export function removeFromPolicies(change: ConfigEdit, caller: string): string[] {
  const { rules, quotas } = change.config;
  const naming = [...rules, ...quotas].filter(({ callers }) => callers.includes(caller));
  const removed: string[] = [];
  for (const file of new Set(naming.map((entry) => entry.at().file))) {
    const policy = change.edit(file);
    for (const section of ['rules', 'limits']) {
      const entries = [policy.get([section])].flat();
      for (const [index, entry] of [...entries.entries()].toReversed()) {
        if (!isObject(entry)) continue;
        const callers = [entry.callers].flat();
        if (callers.every((one) => one === caller)) {
          policy.remove([section, index]);
          removed.push(String(entry.name));
        } else {
          for (let at = callers.length - 1; at >= 0; at--) {
            if (callers[at] === caller) policy.remove([section, index, 'callers', at]);
          }
        }
      }
    }
  }
  return removed;
}
