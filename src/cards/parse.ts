import { isDeepStrictEqual } from 'node:util';
import type { Card, SecurityRequirements, Skill } from '../a2a/card.ts';
import { isObject, type JsonObject } from '../core/json.ts';
import { parseUntrustedJson } from '../core/parse-json.ts';
import { messageOf, quote } from '../core/refusal.ts';
import { listedInterfaces, parseEndpoints } from './endpoints.ts';
import { listOf, textField, textsOf } from './fields.ts';
import { parseRequirements, schemesOf } from './requirements.ts';
import type { Schemes } from './schemes.ts';
import { agentSettings, type CardContext } from './urls.ts';

/** Reads a card of any version, under the operator's `security:` if there is one. Throws an error naming the cause. */
export function parseCard(json: unknown, context: CardContext): Card {
  if (!isObject(json)) throw new Error('not an A2A Agent Card: expected a JSON object');
  if (json.skills == null && listedInterfaces(json).length === 0) {
    throw new Error('not an A2A Agent Card: it has none of url, supportedInterfaces and skills');
  }
  const name = textField(json, 'name');
  if (name === undefined) throw new Error('not an A2A Agent Card: it has no name');

  const { security } = agentSettings(context);
  const declared = schemesOf(json);
  // `security:` does not replace a skill's requirements, but it can redefine the schemes that they name.
  const skills = parseSkills(json, new Map([...declared, ...schemesOf(security)]));
  return {
    name,
    version: typeof json.version === 'number' ? String(json.version) : (textField(json, 'version') ?? ''),
    endpoints: parseEndpoints(json, context),
    requirements: security ? parseSecurity(security, []) : parseSecurity(json, skills),
    skills,
    source: json,
  };
}

/** The requirements for every call. If none is stated, even on a skill, any one declared scheme is enough. */
export function parseSecurity(holder: JsonObject, skills: readonly Skill[]): SecurityRequirements {
  const schemes = schemesOf(holder);
  const requirements = parseRequirements(holder, schemes);
  const anyStated = requirements.length > 0 || skills.some((skill) => skill.requirements.length > 0);
  return anyStated ? requirements : parseRequirements({ security: [...schemes.keys()] }, schemes);
}

/** A card's skills as objects. A skill without an id is identified by its name. */
export function listedSkills(card: JsonObject): { readonly id: string; readonly entry: JsonObject }[] {
  const { skills } = card;
  const byId = isObject(skills) && Object.values(skills).every(isObject);
  const listed = byId ? Object.entries(skills).map(([id, entry]) => Object.assign({ id }, entry)) : listOf(skills);
  return listed.map((item, index) => {
    const entry = isObject(item) ? item : { name: item };
    const id = typeof entry.id === 'number' ? String(entry.id) : textField(entry, 'id', 'name');
    if (id === undefined) throw new Error(`skills[${index}] on the card has neither an id nor a name`);
    return { id, entry };
  });
}

function parseSkills(card: JsonObject, schemes: Schemes): Skill[] {
  const skills = new Map<string, Skill>();
  for (const { id, entry } of listedSkills(card)) {
    const requirements = parseRequirements(entry, schemes);
    const duplicate = skills.get(id);
    if (!duplicate)
      skills.set(id, { id, name: textField(entry, 'name') ?? id, tags: textsOf(entry.tags), requirements });
    else if (!isDeepStrictEqual(duplicate.requirements, requirements)) {
      throw new Error(`the card lists the skill ${quote(id)} twice, with different security`);
    }
  }
  return [...skills.values()];
}

/** A card's bytes as JSON. TextDecoder drops the byte order mark that Windows editors write. */
export function parseJson(bytes: Uint8Array): unknown {
  try {
    return parseUntrustedJson(new TextDecoder().decode(bytes));
  } catch (cause) {
    // The parser's own message quotes the text, which may be anything the agent serves, or a private key.
    const place = / at position \d+/.exec(messageOf(cause))?.[0] ?? '';
    throw new Error(bytes.length === 0 ? 'it is empty' : `it is not valid JSON${place}`, { cause });
  }
}
