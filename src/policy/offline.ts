import type { SecurityRequirements, Skill } from '../a2a/card.ts';
import type { Action } from '../a2a/operations.ts';
import type { Config } from '../config/config.ts';
import { ANONYMOUS, type Caller } from '../core/caller.ts';
import type { JsonObject } from '../core/json.ts';
import { Refusal } from '../core/refusal.ts';
import { type Policy, skillReferences } from './compile.ts';
import { decideAnySkill, type Subject } from './decide.ts';
import { type Grant, grantOf, type PolicyContext, skillNeeded } from './grants.ts';

/** The skills of each agent whose card could be read. */
export type CardSkills = ReadonlyMap<string, readonly Skill[]>;

/** A call that is only imagined, as in `explain` and `policy test`. */
export interface Scenario {
  readonly caller: string;
  /** By default those that the config gives the caller. */
  readonly scopes?: readonly string[] | undefined;
  readonly claims?: JsonObject | undefined;
  readonly address?: string | undefined;
  readonly time: number;
}

/** Reserved for documentation (RFC 5737), so no condition trusts it by accident. */
const NOWHERE = '192.0.2.1';

/** Throws an Error if the config has no such caller. */
export function offlineSubject(config: Config, scenario: Scenario): Subject {
  const { caller: id } = scenario;
  const entry = id === ANONYMOUS.id ? undefined : config.registry.requireCaller(id, ANONYMOUS.id);
  const caller = entry ?? ANONYMOUS;
  const scopes = new Set(scenario.scopes ?? entry?.scopes);
  return {
    caller,
    scopes,
    claims: scenario.claims ?? {},
    address: scenario.address ?? NOWHERE,
    now: scenario.time,
    unmet: (requirements) => unmetOffline(caller, scopes, requirements),
  };
}

/** With no credential to look at, a known caller is taken to present the right kind, and only scopes can be missing. */
function unmetOffline(
  caller: Caller,
  scopes: ReadonlySet<string>,
  requirements: SecurityRequirements,
): Refusal | undefined {
  if (caller === ANONYMOUS) {
    const isOpen = requirements.some((alternative) => alternative.length === 0);
    return isOpen ? undefined : new Refusal('no_credential', 'a credential is needed');
  }
  const missing = requirements.map((alternative) =>
    alternative.flatMap((demand) => demand.scopes).filter((scope) => !scopes.has(scope)),
  );
  if (missing.some((lacking) => lacking.length === 0)) return undefined;
  const names = missing.map((lacking) => lacking.join(' ')).join(' or ');
  return new Refusal('missing_scope', `the scope ${names} is missing`, { fix: `give ${caller.id} the scope ${names}` });
}

/** The skills on the agent's card or, with no card to hand, those that the config and `alsoNamed` speak of. */
export function skillsOf(
  policy: Policy,
  cards: CardSkills,
  agent: string,
  alsoNamed: readonly string[],
): readonly Skill[] {
  const onCard = cards.get(agent);
  if (onCard) return onCard;
  const ids = new Set([...skillReferences(policy, agent).map(({ skill }) => skill), ...alsoNamed]);
  return [...ids].map((id) => ({ id, name: id, tags: [], requirements: [] }));
}

/** What the gateway would say to the best call of this kind: one that is labelled, and fits its contract. */
export function accessOf(standing: PolicyContext, action: Action, skill: string | undefined): Grant {
  if (action === 'card') return decideAnySkill(standing.policy.index, standing.subject, standing.agent, action);
  return grantOf(standing, action, skillNeeded(standing, action, skill));
}
