import { isObject, type JsonObject } from '../core/json.ts';
import type { AddressFilter } from './addresses.ts';
import { field, listOf, textField, textsOf, without } from './fields.ts';
import { SECURITY_FIELDS } from './requirements.ts';

/** The fields that the gateway replaces with its own: endpoints, security and signatures. */
const REPLACED = [
  'url',
  'preferredTransport',
  'additionalInterfaces',
  'supportedInterfaces',
  'protocolVersion',
  ...SECURITY_FIELDS,
  'authentication',
  'signatures',
];
const LINKS = ['documentationUrl', 'iconUrl'];
const MODES = ['defaultInputModes', 'defaultOutputModes'];
const SKILL_LISTS = ['examples', 'inputModes', 'outputModes'];
const FLAGS = ['streaming', 'pushNotifications', 'stateTransitionHistory'];

/**
 * A card without its skills and addresses. Vendor fields are kept. Fields that A2A defines get their standard name and
 * type, and a default if they are required, because typed clients reject a whole card for one invalid field.
 */
export function describeAgent(source: JsonObject, filter: AddressFilter, base: string): JsonObject {
  const card = filter.apply(without(source, [...REPLACED, 'skills']));
  const extended = [field(card, 'supportsAuthenticatedExtendedCard'), field(card.capabilities, 'extendedAgentCard')];
  const hasExtended = extended.includes(true);
  const modes = (name: string): string[] => textsOf(field(card, name) ?? 'text/plain');
  return {
    name: textField(card, 'name') ?? base,
    description: textField(card, 'description') ?? '',
    ...without(card, ['name', 'description', 'provider', 'supportsAuthenticatedExtendedCard', ...LINKS, ...MODES]),
    ...pick(LINKS, (name) => textField(card, name)),
    ...(card.provider != null && { provider: describeProvider(card.provider, base) }),
    ...pick(MODES, modes),
    capabilities: {
      ...describeCapabilities(card.capabilities),
      ...describeExtensions(field(source.capabilities, 'extensions'), filter),
      ...(hasExtended && { extendedAgentCard: true }),
    },
    ...(hasExtended && { supportsAuthenticatedExtendedCard: true }),
  };
}

export function describeSkill(id: string, entry: JsonObject, filter: AddressFilter): JsonObject {
  const skill = filter.apply(without(entry, SECURITY_FIELDS));
  return {
    ...without(skill, SKILL_LISTS),
    id,
    name: textField(skill, 'name') ?? id,
    description: textField(skill, 'description') ?? '',
    tags: textsOf(skill.tags),
    ...pick(SKILL_LISTS, (name) => (field(skill, name) === undefined ? undefined : textsOf(field(skill, name)))),
  };
}

function describeProvider(provider: unknown, base: string): JsonObject {
  const organization = typeof provider === 'string' ? provider : (textField(provider, 'organization', 'name') ?? '');
  return { ...without(provider, []), organization, url: textField(provider, 'url') ?? base };
}

function describeCapabilities(declared: unknown): JsonObject {
  const capabilities = isObject(declared)
    ? declared
    : Object.fromEntries(textsOf(declared).map((name) => [name, true]));
  return {
    ...without(capabilities, [...FLAGS, 'extendedAgentCard', 'extensions']),
    ...pick(FLAGS, (name) => {
      const flag = field(capabilities, name);
      return flag === undefined ? undefined : flag === true || flag === 'true';
    }),
  };
}

function describeExtensions(declared: unknown, filter: AddressFilter): JsonObject {
  const extensions = listOf(declared).flatMap((entry) => {
    const uri = typeof entry === 'string' ? entry : textField(entry, 'uri');
    if (uri === undefined || !filter.isPublicName(uri)) return [];
    const members = Object.entries(filter.apply(without(entry, ['uri']))).filter(([, value]) => value !== null);
    return [{ uri, ...Object.fromEntries(members) }];
  });
  return extensions.length > 0 ? { extensions } : {};
}

/** The members for which `read` finds a value. */
function pick(names: readonly string[], read: (name: string) => unknown): JsonObject {
  return Object.fromEntries(names.map((name) => [name, read(name)]).filter(([, value]) => value !== undefined));
}
