import type { SecurityRequirements } from '../../a2a/card.ts';
import type { Action } from '../../a2a/operations.ts';
import type { AuthRequirements } from '../../authn/auth-requirements.ts';
import { ANONYMOUS_PRINCIPAL, type Principal } from '../../authn/principal.ts';
import { ANONYMOUS, type Caller } from '../../core/caller.ts';
import type { JsonObject } from '../../core/json.ts';
import type { Refusal } from '../../core/refusal.ts';
import type { TaskScope } from '../../core/task-scope.ts';
import { type Subject, taskScopeOf } from '../../policy/authorize.ts';
import type { RequestContext } from '../context.ts';
import type { Agent, Snapshot } from '../snapshot.ts';

/** A caller whose credentials have been verified, with the address and the time that rules may test. */
export class AuthenticatedCaller implements Subject {
  readonly id: string;
  readonly caller: Caller;
  readonly scopes: ReadonlySet<string>;
  readonly claims: JsonObject;

  constructor(
    readonly principal: Principal,
    readonly address: string,
    readonly now: number,
  ) {
    this.id = principal.caller.id;
    this.caller = principal.caller;
    this.scopes = principal.scopes;
    this.claims = principal.claims;
  }

  get isAnonymous(): boolean {
    return this.id === ANONYMOUS.id;
  }

  checkRequirements(requirements: SecurityRequirements): Refusal | undefined {
    return this.principal.checkRequirements(requirements);
  }

  /** Whose tasks of this skill the rules let the caller act on. */
  taskScope({ policy }: Snapshot, agent: Agent, action: Action, skill: string | undefined): TaskScope | undefined {
    return taskScopeOf(policy, this, agent.name, action, skill, agent.card.skills);
  }
}

/** Verifies the request's credentials, and notes the caller for the audit line. With no credential it is anonymous. */
export async function authenticate(
  context: RequestContext,
  auth: AuthRequirements | undefined,
): Promise<AuthenticatedCaller> {
  const { request, services } = context;
  const { authenticator } = context.snapshot;
  const principal = auth ? await authenticator.authenticate(request, auth) : ANONYMOUS_PRINCIPAL;
  context.requireLatest();
  if (auth) {
    request.record.caller = principal.caller.id;
    request.record.org = principal.caller.org;
    request.record.credential = principal.credential;
    request.record.credentialIds = principal.credentialIds;
  }
  return new AuthenticatedCaller(principal, authenticator.addressOf(request), services.clock());
}
