import type { Skill } from '../../a2a/card.ts';
import { publicBase } from '../../cards/urls.ts';
import { usableSkills } from '../../policy/authorize.ts';
import type { RequestContext } from '../context.ts';
import type { Agent } from '../snapshot.ts';
import { type AuthenticatedCaller, authenticate } from '../steps/authenticate.ts';

/** `/agents`: the agents and skills that the caller may use. */
export async function serveDirectory(context: RequestContext): Promise<void> {
  const { request, snapshot } = context;
  request.record.operation = 'ListAgents';
  const caller = await authenticate(context, snapshot.auth);
  const usable = usableAgents(caller, context);
  if (caller.isAnonymous && usable.length === 0) throw snapshot.authenticator.challenge(snapshot.auth);

  const query = new URLSearchParams(request.query);
  const [ids, tags] = [query.getAll('skill'), query.getAll('tag')];
  const wanted = (skill: Skill): boolean =>
    (ids.length === 0 || ids.includes(skill.id)) && (tags.length === 0 || skill.tags.some((tag) => tags.includes(tag)));
  const agents = usable.flatMap(({ agent: { name, card }, skills }) => {
    const shown = skills.filter(wanted).map(({ id, name, tags }) => ({ id, name, tags }));
    if (shown.length === 0 && ids.length + tags.length > 0) return [];
    const url = `${publicBase({ config: snapshot.config, agent: name }, false)}/`;
    return { name, title: card.name, url, card: `${url}.well-known/agent-card.json`, skills: shown };
  });
  return request.response.sendJson({ agents });
}

/** `/usage`: what the caller has left of each limit. */
export async function serveUsage(context: RequestContext): Promise<void> {
  const { request, snapshot } = context;
  request.record.operation = 'Usage';
  const caller = await authenticate(context, snapshot.auth);
  if (caller.isAnonymous) throw snapshot.authenticator.challenge(snapshot.auth);
  const agents = usableAgents(caller, context).map(({ agent }) => agent.name);
  return request.response.sendJson({
    caller: caller.id,
    limits: await snapshot.quotas.remaining(caller.id, agents),
  });
}

function usableAgents(
  caller: AuthenticatedCaller,
  { snapshot }: RequestContext,
): { agent: Agent; skills: readonly Skill[] }[] {
  return [...snapshot.agents.values()].flatMap((agent) => {
    if (!agent || (caller.isAnonymous && caller.checkRequirements(agent.card.requirements))) return [];
    const skills = usableSkills(snapshot.policy, caller, agent.name, agent.card.skills);
    return skills ? { agent, skills } : [];
  });
}
