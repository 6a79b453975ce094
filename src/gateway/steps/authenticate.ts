import type { SecurityRequirements } from '../../a2a/card.ts';
import type { Action } from '../../a2a/operations.ts';
import type { AuthRequirements } from '../../authn/auth-requirements.ts';
import type { Principal } from '../../authn/principal.ts';
import { ANONYMOUS, type Caller } from '../../core/caller.ts';
import type { JsonObject } from '../../core/json.ts';
import { asRefusal, Refusal } from '../../core/refusal.ts';
import type { TaskScope } from '../../core/task-scope.ts';
import { scopeCovers } from '../../core/task-scope.ts';
import { requireAnyGrant, type Subject, taskScopeOf, usableSkills } from '../../policy/authorize.ts';
import type { Context } from '../context.ts';
import type { Inbound } from '../http/request.ts';
import type { Agent, Snapshot } from '../snapshot.ts';

/** What an open stream was allowed on the strength of. */
export interface Grounds {
  readonly action: Action;
  readonly skill: string | undefined;
  /** Left out where a grant on any skill will do. */
  readonly reach: TaskScope | undefined;
}

/** An authenticated caller during one call, as the policy sees it. */
export class Visitor implements Subject {
  readonly caller: Caller;
  readonly scopes: ReadonlySet<string>;
  readonly claims: JsonObject;
  #lapsed: Refusal | undefined;

  private constructor(
    readonly principal: Principal,
    readonly address: string,
    public now: number,
  ) {
    this.caller = principal.caller;
    this.scopes = principal.scopes;
    this.claims = principal.claims;
  }

  static identify(
    inbound: Inbound,
    admission: AuthRequirements,
    { authenticator }: Context,
  ): Visitor | Promise<Visitor> {
    const { record } = inbound;
    const welcome = (principal: Principal): Visitor => {
      record.caller = principal.caller.id;
      record.org = principal.caller.org;
      record.credential = principal.credential;
      return new Visitor(principal, record.address ?? '', record.time);
    };
    return authenticator.authenticate(inbound, admission).then(welcome);
  }

  get isAnonymous(): boolean {
    return this.caller.id === ANONYMOUS.id;
  }

  unmet(requirements: SecurityRequirements): Refusal | undefined {
    return this.principal.unmet(requirements);
  }

  /** Turns a stranger away before its body is read, unless some rule names `anonymous`. */
  requireAccess({ name, admission }: Agent, { snapshot, authenticator }: Context): void {
    if (this.isAnonymous && !usableSkills(snapshot.policy, this, name, [])) throw authenticator.challenge(admission);
  }

  /** Refuses if the action is closed for every skill. A stranger is asked for a credential. */
  requireGrant(agent: Agent, action: Action, { snapshot, authenticator }: Context): void {
    try {
      requireAnyGrant(snapshot.policy, this, agent.name, action);
    } catch (error) {
      throw this.isAnonymous ? authenticator.challenge(agent.admission) : error;
    }
  }

  /** Whose work of this skill the rules let the caller act on. */
  reachOf(
    { name, card }: Agent,
    action: Action,
    skill: string | undefined,
    { policy }: Snapshot,
  ): TaskScope | undefined {
    return taskScopeOf(policy, this, name, action, skill, card.skills);
  }

  /** Why the caller would no longer be let in, under the config and the card as they are now. */
  objection(agentName: string, { action, skill, reach }: Grounds, context: Context): Refusal | undefined {
    const snapshot = context.current();
    const agent = snapshot.agents.get(agentName);
    if (!agent) return new Refusal('agent_unavailable', `${agentName} is no longer served`);
    this.now = context.clock();
    try {
      context
        .currentAuthenticator()
        .recheck(this.principal)
        .catch((error: unknown) => {
          this.#lapsed = asRefusal(error);
        });
      const lapsed = this.#lapsed ?? this.unmet(agent.card.requirements);
      if (lapsed) return lapsed;
      requireAnyGrant(snapshot.policy, this, agentName, action);
      if (!reach || scopeCovers(this.reachOf(agent, action, skill, snapshot), reach)) return undefined;
      return new Refusal('not_allowed', `${this.caller.id} is no longer allowed this call on ${agentName}`);
    } catch (error) {
      return asRefusal(error);
    }
  }
}
