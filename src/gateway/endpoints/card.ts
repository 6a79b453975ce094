import type { Skill } from '../../a2a/card.ts';
import type { Dialect } from '../../a2a/operations.ts';
import { JSON_TYPE } from '../../bindings/json-body.ts';
import { LegacyCardCodec } from '../../bindings/legacy-card.ts';
import { listedSkills } from '../../cards/parse.ts';
import { encodeCard } from '../../cards/proto.ts';
import { type CardView, cardFormatFor, publishCard } from '../../cards/publish.ts';
import { isObject } from '../../core/json.ts';
import { Refusal } from '../../core/refusal.ts';
import { usableSkills } from '../../policy/authorize.ts';
import type { RequestContext } from '../context.ts';
import type { Agent } from '../snapshot.ts';
import { type AuthenticatedCaller, authenticate } from '../steps/authenticate.ts';
import type { AuthorizedCall } from '../steps/authorize.ts';

const MAX_AGE_SECONDS = 60;

function viewOf(
  { request, snapshot, services }: RequestContext,
  agent: Agent,
  org: string | undefined,
): Omit<CardView, 'skills'> {
  const { config, authenticator } = snapshot;
  return {
    config,
    agent: agent.name,
    card: agent.card,
    issuers: authenticator.publishedIssuers(agent.name, org),
    viaHost: agent.settings.host === request.host,
    legacy: false,
    format: cardFormatFor(request.headers['user-agent']),
    key: config.signCards ? services.keys.current() : undefined,
  };
}

/** Serves the published card. A caller that sends a credential sees the skills that it may use, and its own issuers. */
export async function serveCard(context: RequestContext, agent: Agent, legacy: boolean): Promise<void> {
  const { request } = context;
  request.record.operation = 'GetAgentCard';
  const reader = await readerOf(context, agent);
  const skills = reader?.skills.map(({ id }) => id);
  const view = { ...viewOf(context, agent, reader?.org), legacy, skills: skills && new Set(skills) };
  const cacheKey = JSON.stringify([skills, view.viaHost, legacy, view.format, view.key?.kid, view.issuers]);
  const card = agent.publishedCards.get(cacheKey) ?? (await publishCard(agent.card.source, view));
  agent.publishedCards.set(cacheKey, card);

  const { keyHeaders, credentialCookies } = agent.auth;
  const vary = ['authorization', ...keyHeaders, ...(credentialCookies.size > 0 ? ['cookie'] : []), 'user-agent'];
  const caching = `${skills ? 'private' : 'public'}, max-age=${MAX_AGE_SECONDS}`;
  const headers = ['etag', card.etag, 'vary', [...new Set(vary)].join(', '), 'cache-control', caching];
  const isCached = request.header('if-none-match')?.includes(card.etag.replace(/^W\//, ''));
  if (isCached) return request.response.send(304, headers, '');
  return request.response.send(200, ['content-type', JSON_TYPE, ...headers], card.body);
}

/** Returns `undefined` for the public card, which shows all skills. */
async function readerOf(
  context: RequestContext,
  agent: Agent,
): Promise<{ org: string; skills: readonly Skill[] } | undefined> {
  const { authenticator, policy } = context.snapshot;
  const isPublic = agent.settings.cardAccess === 'public';
  let caller: AuthenticatedCaller;
  try {
    caller = await authenticate(context, isPublic ? agent.optionalAuth : agent.auth);
  } catch (error) {
    // A caller with the wrong kind of credential needs the card, to learn which kind is right.
    if (isPublic && error instanceof Refusal && error.reason === 'insufficient_credential') return undefined;
    throw error;
  }
  if (caller.isAnonymous && isPublic) return undefined;
  if (caller.isAnonymous) throw authenticator.challenge(agent.auth);
  const skills = usableSkills(policy, caller, agent.name, agent.card.skills);
  if (skills || isPublic) return { org: caller.caller.org, skills: skills ?? [] };
  throw new Refusal('not_allowed', `${caller.id} has no access to ${agent.name}`);
}

/** Publishes the agent's extended card in the caller's dialect. It differs by caller, so it is never cached. */
export async function publishExtendedCard(
  { context, agent, caller }: AuthorizedCall,
  source: unknown,
  { binding, version }: Dialect,
): Promise<Uint8Array> {
  if (!isObject(source)) throw new Error('it holds no card');
  const known = new Map(agent.card.skills.map((skill) => [skill.id, skill]));
  const listed = listedSkills(source).map(({ id }) => known.get(id) ?? { id, name: id, tags: [], requirements: [] });
  const skills = new Set(usableSkills(context.snapshot.policy, caller, agent.name, listed)?.map(({ id }) => id));

  const view = viewOf(context, agent, caller.isAnonymous ? undefined : caller.caller.org);
  const legacy = context.request.codec instanceof LegacyCardCodec;
  const inProtoForm = binding === 'grpc' || (binding === 'rest' && version !== '1.0' && !legacy);
  const format = inProtoForm ? (version === '1.0' ? 'json' : 'proto-0.3') : view.format;
  const { json, body } = await publishCard(source, { ...view, legacy, format, skills });
  return binding === 'grpc' ? encodeCard(json, version === '1.0' ? version : '0.3') : body;
}
