import type { Skill } from '../../a2a/card.ts';
import { publicBase } from '../../cards/urls.ts';
import { usableSkills } from '../../policy/authorize.ts';
import type { Context } from '../context.ts';
import type { Inbound } from '../http/request.ts';
import type { Agent } from '../snapshot.ts';
import { Visitor } from '../steps/authenticate.ts';

/** `/agents`: the agents and skills that the caller may use. */
export async function serveDirectory(inbound: Inbound, context: Context): Promise<void> {
  const { snapshot } = context;
  const visitor = await Visitor.identify(inbound, snapshot.admission, context);
  const usable = usableAgents(visitor, context);
  if (visitor.isAnonymous && usable.length === 0) throw context.authenticator.challenge(snapshot.admission);

  const query = new URLSearchParams(inbound.query);
  const [ids, tags] = [query.getAll('skill'), query.getAll('tag')];
  const wanted = (skill: Skill): boolean =>
    (ids.length === 0 || ids.includes(skill.id)) && (tags.length === 0 || skill.tags.some((tag) => tags.includes(tag)));
  const agents = usable.flatMap(({ agent: { name, card }, skills }) => {
    const shown = skills.filter(wanted).map(({ id, name, tags }) => ({ id, name, tags }));
    if (shown.length === 0 && ids.length + tags.length > 0) return [];
    const url = `${publicBase({ config: snapshot.config, agent: name }, false)}/`;
    return { name, title: card.name, url, card: `${url}.well-known/agent-card.json`, skills: shown };
  });
  return inbound.reply.sendJson({ agents });
}

/** `/usage`: what the caller has left of each limit. */
export async function serveUsage(inbound: Inbound, context: Context): Promise<void> {
  const { admission } = context.snapshot;
  const visitor = await Visitor.identify(inbound, admission, context);
  if (visitor.isAnonymous) throw context.authenticator.challenge(admission);
  const agents = usableAgents(visitor, context).map(({ agent }) => agent.name);
  return inbound.reply.sendJson({
    caller: visitor.caller.id,
    limits: await context.quotas.remaining(visitor.caller, agents),
  });
}

function usableAgents(visitor: Visitor, { snapshot }: Context): { agent: Agent; skills: readonly Skill[] }[] {
  return [...snapshot.agents.values()].flatMap((agent) => {
    if (!agent || (visitor.isAnonymous && visitor.unmet(agent.card.requirements))) return [];
    const skills = usableSkills(snapshot.policy, visitor, agent.name, agent.card.skills);
    return skills ? { agent, skills } : [];
  });
}
