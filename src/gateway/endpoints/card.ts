import type { Skill } from '../../a2a/card.ts';
import type { Dialect } from '../../a2a/operations.ts';
import type { DecodedResponse } from '../../bindings/binding.ts';
import { JSON_TYPE } from '../../bindings/json-body.ts';
import { LegacyCardCodec } from '../../bindings/legacy-card.ts';
import { listedSkills } from '../../cards/parse.ts';
import { decodeCard, encodeCard } from '../../cards/proto.ts';
import { type CardView, cardFormatFor, publishCard } from '../../cards/publish.ts';
import { isObject } from '../../core/json.ts';
import { Refusal } from '../../core/refusal.ts';
import { usableSkills } from '../../policy/authorize.ts';
import type { Passage } from '../call/passage.ts';
import type { Context } from '../context.ts';
import type { Inbound } from '../http/request.ts';
import type { Agent } from '../snapshot.ts';
import { Visitor } from '../steps/authenticate.ts';

const MAX_AGE_SECONDS = 60;

function viewOf(inbound: Inbound, { name, card, settings }: Agent, context: Context): Omit<CardView, 'skills'> {
  const { config } = context.snapshot;
  return {
    config,
    agent: name,
    card,
    issuers: context.authenticator.publishedIssuers(name),
    viaHost: settings.host === inbound.host,
    legacy: false,
    format: cardFormatFor(inbound.headers['user-agent']),
    key: config.signCards ? context.keys.current() : undefined,
  };
}

/** Serves the published card. A caller that shows a credential sees only the skills that it may use. */
export async function serveCard(inbound: Inbound, agent: Agent, legacy: boolean, context: Context): Promise<void> {
  const skills = await skillsFor(inbound, agent, context);
  const view = { ...viewOf(inbound, agent, context), legacy, skills: skills && new Set(skills.map(({ id }) => id)) };
  const key = JSON.stringify([
    skills?.map(({ id }) => id),
    view.viaHost,
    legacy,
    view.format,
    view.key?.kid,
    view.issuers,
  ]);
  const card = agent.published.get(key) ?? (await publishCard(agent.card.source, view));
  agent.published.set(key, card);

  const { keyHeaders, credentialCookies } = agent.admission;
  const vary = ['authorization', ...keyHeaders, ...(credentialCookies.size > 0 ? ['cookie'] : []), 'user-agent'];
  const caching = `${skills ? 'private' : 'public'}, max-age=${MAX_AGE_SECONDS}`;
  const headers = ['etag', card.etag, 'vary', [...new Set(vary)].join(', '), 'cache-control', caching];
  if (inbound.header('if-none-match')?.includes(card.etag.replace(/^W\//, '')))
    return inbound.reply.send(304, headers, '');
  return inbound.reply.send(200, ['content-type', JSON_TYPE, ...headers], card.body);
}

/** Nothing, for the public card with all its skills. */
async function skillsFor(inbound: Inbound, agent: Agent, context: Context): Promise<readonly Skill[] | undefined> {
  const isPublic = agent.settings.cardAccess === 'public';
  let visitor: Visitor;
  try {
    visitor = await Visitor.identify(inbound, isPublic ? agent.openAdmission : agent.admission, context);
  } catch (error) {
    // A caller whose credential falls short needs the card in order to learn what would do.
    if (isPublic && error instanceof Refusal && error.reason === 'insufficient_credential') return undefined;
    throw error;
  }
  if (visitor.isAnonymous && isPublic) return undefined;
  if (visitor.isAnonymous) throw context.authenticator.challenge(agent.admission);
  const skills = usableSkills(context.snapshot.policy, visitor, agent.name, agent.card.skills);
  if (skills || isPublic) return skills ?? [];
  throw new Refusal('not_allowed', `${visitor.caller.id} has no access to ${agent.name}`);
}

/** Rewrites the extended card in a reply. It differs by caller, so it is never cached. */
export async function extendedCard(
  { inbound, agent, visitor, context }: Passage,
  { binding, version }: Dialect,
  { document, result, path }: DecodedResponse,
  bytes: Buffer | string,
): Promise<Buffer> {
  const protoVersion = version === '1.0' ? version : '0.3';
  const source = binding === 'grpc' ? decodeCard(bytes as Buffer, protoVersion) : result;
  if (!isObject(source)) throw new Error('it holds no card');
  const known = new Map(agent.card.skills.map((skill) => [skill.id, skill]));
  const listed = listedSkills(source).map(({ id }) => known.get(id) ?? { id, name: id, tags: [], requirements: [] });
  const skills = new Set(usableSkills(context.snapshot.policy, visitor, agent.name, listed)?.map(({ id }) => id));

  const view = viewOf(inbound, agent, context);
  const legacy = inbound.wire instanceof LegacyCardCodec;
  const inProtoForm = binding === 'grpc' || (binding === 'rest' && version !== '1.0' && !legacy);
  const shape = inProtoForm ? (version === '1.0' ? 'json' : 'proto-0.3') : view.format;
  const { json, body } = await publishCard(source, { ...view, legacy, format: shape, skills });
  return document.edit([{ path, value: binding === 'grpc' ? encodeCard(json, protoVersion) : body }]);
}
