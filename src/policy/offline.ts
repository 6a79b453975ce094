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

/** A simulated call, as in `explain` and `policy test`. */
export interface Scenario {
  readonly caller: string;
  /** By default those that the config gives the caller. */
  readonly scopes?: readonly string[] | undefined;
  readonly claims?: JsonObject | undefined;
  readonly address?: string | undefined;
  readonly time: number;
}

/** Reserved for documentation (RFC 5737), so no condition trusts it by accident. */
const DEFAULT_ADDRESS = '192.0.2.1';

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
    address: scenario.address ?? DEFAULT_ADDRESS,
    now: scenario.time,
    checkRequirements: (requirements) => unmetOffline(caller, scopes, requirements),
  };
}

/** There is no credential to check, so a known caller is assumed to have the right kind. Only scopes are checked. */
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
    alternative.flatMap((requirement) => requirement.scopes).filter((scope) => !scopes.has(scope)),
  );
  if (missing.some((lacking) => lacking.length === 0)) return undefined;
  const names = missing.map((lacking) => lacking.join(' ')).join(' or ');
  return new Refusal('missing_scope', `the scope ${names} is missing`, { fix: `give ${caller.id} the scope ${names}` });
}

/** The skills on the agent's card. Without a card, the skills that the config and `alsoNamed` name. */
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

/** The decision for a well-formed call: one that names its skill and satisfies its contract. */
export function simulateAccess(context: PolicyContext, action: Action, skill: string | undefined): Grant {
  if (action === 'card') return decideAnySkill(context.policy.index, context.subject, context.agent, action);
  return grantOf(context, action, skillNeeded(context, action, skill));
}
