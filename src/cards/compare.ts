import { isDeepStrictEqual } from 'node:util';
import type {
  Card,
  Endpoint,
  SchemeRequirement,
  SecurityRequirement,
  SecurityRequirements,
  SecurityScheme,
} from '../a2a/card.ts';
import { canBeMet, describeRequirements } from '../a2a/security.ts';
import { quote } from '../core/refusal.ts';

/** Describes each change by which `next` allows a call that `accepted` refuses. */
export function weakenings(accepted: Card, next: Card): string[] {
  const found: string[] = [];
  if (!asksAsMuch(next.requirements, accepted.requirements)) {
    found.push(describeChange('the agent', accepted.requirements, next.requirements));
  }
  const nextSkills = new Map(next.skills.map((skill) => [skill.id, skill]));
  for (const { id, requirements } of accepted.skills) {
    // Removing a skill also removes its requirements, although the agent may still perform it.
    const own = nextSkills.get(id)?.requirements ?? [];
    if (asksAsMuch(own, requirements) || asksAsMuch(both(next.requirements, own), requirements)) continue;
    found.push(describeChange(`the skill ${quote(id)}`, requirements, own));
  }
  return found;
}

/** Describes the changes to the version, skills and endpoints. */
export function otherChanges(before: Card, after: Card): string[] {
  const [had, has] = [contentsOf(before), contentsOf(after)];
  return [
    ...(before.version === after.version ? [] : [`version ${quote(before.version)} becomes ${quote(after.version)}`]),
    ...[...has].filter((item) => !had.has(item)).map((item) => `adds ${item}`),
    ...[...had].filter((item) => !has.has(item)).map((item) => `removes ${item}`),
  ];
}

/** Clients cache a card by its version, so they will not notice such a change. */
export function skillsChangedUnannounced(before: Card, after: Card): boolean {
  return before.version === after.version && !isDeepStrictEqual(before.source.skills, after.source.skills);
}

function contentsOf({ skills, endpoints }: Card): Set<string> {
  return new Set([...skills.map(({ id }) => `skill ${quote(id)}`), ...endpoints.map(describeEndpoint)]);
}

function describeEndpoint({ binding, version, path, port, tenant }: Endpoint): string {
  const place = binding === 'grpc' ? `port ${port ?? 'of the upstream'}` : quote(path || '/');
  return `${binding} ${version} at ${place}${tenant === undefined ? '' : ` for tenant ${quote(tenant)}`}`;
}

function describeChange(subject: string, before: SecurityRequirements, after: SecurityRequirements): string {
  const [was, now] = [before, after].map((requirements) => describeRequirements(requirements, 'operator'));
  return `${subject} asked for ${was}; now it asks for ${now}`;
}

function alternativesOf(requirements: SecurityRequirements): SecurityRequirements {
  return requirements.length > 0 ? requirements : [[]];
}

function both(first: SecurityRequirements, second: SecurityRequirements): SecurityRequirements {
  return alternativesOf(first).flatMap((one) => alternativesOf(second).map((other) => [...one, ...other]));
}

/** Whether every way to meet `next` also meets `accepted`. */
function asksAsMuch(next: SecurityRequirements, accepted: SecurityRequirements): boolean {
  return alternativesOf(next)
    .filter(canBeMet)
    .every((alternative) => alternativesOf(accepted).some((old) => covers(alternative, old)));
}

/** Each old scheme must match a different new one. Otherwise one key could replace two. */
function covers(next: SecurityRequirement, old: SecurityRequirement): boolean {
  const unused = new Set(next);
  return old.every((required) => {
    const match = [...unused].find((candidate) => implies(candidate, required));
    return match !== undefined && unused.delete(match);
  });
}

function implies(next: SchemeRequirement, old: SchemeRequirement): boolean {
  if (!isAsStrict(next.scheme, old.scheme)) return false;
  const asked = new Set(next.scopes);
  return old.scopes.every((scope) => asked.has(scope));
}

function isAsStrict(next: SecurityScheme, old: SecurityScheme): boolean {
  // Queries end up in logs and browsers send cookies automatically, so a key may move only into a header.
  if (next.kind === 'apiKey' && old.kind === 'apiKey') return next.in === old.in || next.in === 'header';
  if (old.kind === 'bearer' && next.kind === 'apiKey') return next.in === 'header';
  return next.kind === old.kind || (old.kind === 'bearer' && next.kind === 'oauth2');
}
