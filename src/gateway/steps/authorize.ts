import { setImmediate } from 'node:timers/promises';
import type { Call } from '../../a2a/call.ts';
import type { Action } from '../../a2a/operations.ts';
import { asRefusal, Refusal } from '../../core/refusal.ts';
import { scopeCovers } from '../../core/task-scope.ts';
import { type Authorization, authorizing, requireAnyGrant, usableSkills } from '../../policy/authorize.ts';
import { runCheck } from '../../policy/run-check.ts';
import type { RequestContext } from '../context.ts';
import type { Agent } from '../snapshot.ts';
import type { AgentSide, Target } from '../targets/target.ts';
import { AuthenticatedCaller } from './authenticate.ts';
import type { Ownership } from './look-up-owners.ts';

/** What is known about a call that the rules allow. It holds no message content, so a stream can keep it. */
export interface AuthorizedCall {
  readonly context: RequestContext;
  readonly agent: Agent;
  readonly caller: AuthenticatedCaller;
  readonly agentSide: AgentSide | undefined;
  readonly ownership: Ownership;
  /** `undefined` if the call is not restricted to one skill. */
  readonly skill: string | undefined;
}

/**
 * A quick check, made before any work is done for the caller: some rule must allow the action on some skill. While the
 * action is not known, any action will do.
 */
export function checkGrant(
  { snapshot: { policy, authenticator } }: RequestContext,
  { agent, isPublic }: Target,
  caller: AuthenticatedCaller,
  action: Action | undefined,
): Refusal | undefined {
  if (isPublic || (!action && usableSkills(policy, caller, agent.name, []))) return undefined;
  try {
    requireAnyGrant(policy, caller, agent.name, action ?? 'send');
    return undefined;
  } catch (error) {
    return caller.isAnonymous ? authenticator.challenge(agent.auth) : asRefusal(error);
  }
}

/** Decides which skill the call counts as, and which rule allows it. A public route has neither. */
export async function authorizeCall(
  { snapshot, request }: RequestContext,
  { agent, isPublic }: Target,
  caller: AuthenticatedCaller,
  call: Call,
  ownership: Ownership,
): Promise<Partial<Authorization> & Pick<Authorization, 'shadowed'>> {
  if (isPublic) return { shadowed: [] };
  const resource = ownership.task ?? ownership.file;
  const task = resource && { skill: resource.record?.skill, scope: resource.scope };
  const { action } = call.operation;
  const check = authorizing(snapshot.policy, caller, {
    agent: agent.name,
    skills: agent.card.skills,
    action,
    call,
    task,
  });
  return runCheck(check, caller.id, request);
}

/** For a call that stays open: rejects with a refusal if the latest config and card would no longer allow it. */
export async function reauthorize(call: AuthorizedCall, action: Action): Promise<void> {
  const { context, ownership, skill } = call;
  const { principal, address, id } = call.caller;
  const { name } = call.agent;
  const snapshot = context.latest();
  const agent = snapshot.agents.get(name);
  if (!agent) throw new Refusal('agent_unavailable', `${name} is no longer served`);

  // A revoked credential is the better explanation, so it goes first. But a slow issuer must not delay the rules.
  const rechecked = snapshot.authenticator.recheck(principal);
  await Promise.race([rechecked, setImmediate()]);
  const caller = new AuthenticatedCaller(principal, address, context.services.clock());
  const unmet = caller.checkRequirements(agent.card.requirements);
  if (unmet) throw unmet;
  requireAnyGrant(snapshot.policy, caller, name, action);
  const needed = (ownership.task ?? ownership.file)?.scope ?? (action === 'send' ? 'own' : undefined);
  if (needed && !scopeCovers(caller.taskScope(snapshot, agent, action, skill), needed)) {
    throw new Refusal('not_allowed', `${id} is no longer allowed this call on ${name}`);
  }
  await rechecked;
}
