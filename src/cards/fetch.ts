import type { KeyObject } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import type { Card } from '../a2a/card.ts';
import type { Config } from '../config/config.ts';
import { describeFileError } from '../config/sources.ts';
import type { FetchResult } from '../core/fetch.ts';
import type { JsonObject } from '../core/json.ts';
import { messageOf } from '../core/refusal.ts';
import { field, without } from './fields.ts';
import { listedSkills, parseCard, parseJson } from './parse.ts';
import { SECURITY_FIELDS } from './requirements.ts';
import { parseCardKey } from './settings.ts';
import { isCardSignedBy, verifyCard } from './signature.ts';
import { agentSettings, type CardContext, isHttpUrl, upstreamPath, withoutTrailingSlash } from './urls.ts';

/** A bounded GET of a URL, or of a path at the upstream's origin, with the gateway's credential for the agent. */
export type HttpGet = (urlOrPath: string, headers: Record<string, string>) => Promise<Reply>;
type Reply = Pick<FetchResult, 'status' | 'body'>;

const WELL_KNOWN = ['/.well-known/agent-card.json', '/.well-known/agent.json'];
const AS_0_3 = { accept: 'application/json' };
const AS_1_0 = { ...AS_0_3, 'a2a-version': '1.0' };

/** Finds an agent's card and reads it. Throws an error that says what was tried, for the operator alone. */
export async function fetchCard(config: Config, agent: string, get: HttpGet): Promise<Card> {
  const context = { config, agent };
  const location = agentSettings(context).card;
  const key = await readCardKey(context);
  if (location === undefined) return discover(context, get, key);
  const card = await load(location, context, get);
  if (key) await verifyCard(card.source, key);
  return card;
}

export async function readCardKey(context: CardContext): Promise<KeyObject | undefined> {
  const { cardKey } = agentSettings(context);
  return cardKey === undefined ? undefined : parseCardKey(await readConfigFile(context.config, cardKey));
}

async function readConfigFile(config: Config, path: string): Promise<Buffer> {
  return readFile(config.resolve(path)).catch((cause: unknown) => {
    throw new Error(`cannot read ${path}: ${describeFileError(cause)}`, { cause });
  });
}

async function load(location: string, context: CardContext, get: HttpGet): Promise<Card> {
  const reply = isHttpUrl(location)
    ? await get(location, AS_1_0)
    : { status: 200, body: await readConfigFile(context.config, location) };
  const card = readReply(reply, context);
  // A query may hold a token.
  if (typeof card === 'string') throw new Error(`${location.replace(/\?.*/, '')}: ${card}`);
  return card;
}

async function discover(context: CardContext, get: HttpGet, key: KeyObject | undefined): Promise<Card> {
  const folders = new Set([withoutTrailingSlash(upstreamPath(context)), '']);
  const failures: string[] = [];
  for (const path of [...folders].flatMap((folder) => WELL_KNOWN.map((name) => folder + name))) {
    const request = async (headers: Record<string, string>): Promise<Card | string> => {
      const reply = await get(path, headers);
      // Stop at a temporary error, because the next path could serve another agent's card at the same origin.
      if (reply.status >= 500 || reply.status === 429) throw new Error(`${path}: HTTP ${reply.status}`);
      return readReply(reply, context);
    };
    const card = await request(AS_1_0);
    if (typeof card === 'string') {
      failures.push(`${path}: ${card}`);
      continue;
    }
    if (key) await verifyCard(card.source, key);
    if (card.source.url !== undefined || field(card.source, 'supportedInterfaces') === undefined) return card;

    // The same URL may serve a 0.3 card to clients that send no version.
    const older = await request(AS_0_3);
    if (typeof older === 'string' || older.source.url === undefined) return card;
    return !key || (await isCardSignedBy(older.source, key)) ? parseCard(merge(card, older), context) : card;
  }
  throw new Error(
    `no Agent Card was found (${failures.join('; ')}); if it is elsewhere, set agents.${context.agent}.card`,
  );
}

/** The card in a reply, or why there is none. */
function readReply({ status, body }: Reply, context: CardContext): Card | string {
  if (status === 401 || status === 403) return `HTTP ${status}, so upstreamAuth is missing or wrong`;
  if (status >= 300 && status < 400) return `HTTP ${status}, and redirects are not followed`;
  if (status !== 200) return `HTTP ${status}`;
  try {
    return parseCard(parseJson(body), context);
  } catch (error) {
    return messageOf(error);
  }
}

/** One card with the endpoints and skills of both. Security comes from the 1.0 card, unless that declares none. */
function merge(current: Card, older: Card): JsonObject {
  const secured = current.requirements.length > 0 || current.skills.some((skill) => skill.requirements.length > 0);
  const [first, second] = secured ? [current, older] : [older, current];
  const known = new Set(first.skills.map(({ id }) => id));
  const skills = [...listedSkills(first.source), ...listedSkills(second.source).filter(({ id }) => !known.has(id))];
  const security = [...SECURITY_FIELDS, 'authentication'];
  return {
    ...without(older.source, secured ? security : []),
    ...without(current.source, secured ? [] : security),
    skills: skills.map(({ entry }) => entry),
  };
}
