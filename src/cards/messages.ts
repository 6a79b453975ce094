import { many, map, one } from '../a2a/proto-fields.ts';
import { type ProtoField, type ProtoMessage, STRUCT } from '../a2a/protobuf.ts';
import { isObject, type JsonObject } from '../core/json.ts';
import { field } from './fields.ts';

export type CardVersion = '0.3' | '1.0';

/** A message whose fields are numbered from 1. A bare name is a string. */
function inOrder(...fields: readonly (ProtoField | string)[]): ProtoMessage {
  return Object.fromEntries(fields.map((entry, index) => [index + 1, typeof entry === 'string' ? one(entry) : entry]));
}

/** The booleans that are declared `optional`, for which false differs from absent. */
const EXPLICIT_FLAGS = new Set(['streaming', 'pushNotifications', 'extendedAgentCard']);

const SCOPES = map('scopes');

const FLOWS = inOrder(
  one('authorizationCode', inOrder('authorizationUrl', 'tokenUrl', 'refreshUrl', SCOPES, one('pkceRequired', 'bool'))),
  one('clientCredentials', inOrder('tokenUrl', 'refreshUrl', SCOPES)),
  one('implicit', inOrder('authorizationUrl', 'refreshUrl', SCOPES)),
  one('password', inOrder('tokenUrl', 'refreshUrl', SCOPES)),
  one('deviceCode', inOrder('deviceAuthorizationUrl', 'tokenUrl', 'refreshUrl', SCOPES)),
);

const SCHEME = inOrder(
  one('apiKeySecurityScheme', inOrder('description', 'location', 'name')),
  one('httpAuthSecurityScheme', inOrder('description', 'scheme', 'bearerFormat')),
  one('oauth2SecurityScheme', inOrder('description', one('flows', FLOWS), 'oauth2MetadataUrl')),
  one('openIdConnectSecurityScheme', inOrder('description', 'openIdConnectUrl')),
  one('mtlsSecurityScheme', inOrder('description')),
);

const REQUIREMENT = inOrder(map('schemes', inOrder(many('list'))));
const SIGNATURES = many('signatures', inOrder('protected', 'signature', one('header', STRUCT)));
const EXTENSIONS = many('extensions', inOrder('uri', 'description', one('required', 'bool'), one('params', STRUCT)));
const CAPABILITIES = inOrder(one('streaming', 'bool'), one('pushNotifications', 'bool'), EXTENSIONS);
const SKILL = inOrder(
  'id',
  'name',
  'description',
  ...['tags', 'examples', 'inputModes', 'outputModes'].map((name) => many(name)),
);

const SHARED: ProtoMessage = {
  1: one('name'),
  2: one('description'),
  4: one('provider', inOrder('url', 'organization')),
  5: one('version'),
  6: one('documentationUrl'),
  8: map('securitySchemes', SCHEME),
  10: many('defaultInputModes'),
  11: many('defaultOutputModes'),
};

/** `AgentCard` in each version of a2a.proto. */
export const AGENT_CARD: Readonly<Record<CardVersion, ProtoMessage>> = {
  '0.3': {
    ...SHARED,
    3: one('url'),
    7: one('capabilities', CAPABILITIES),
    9: many('security', REQUIREMENT),
    12: many('skills', { ...SKILL, 8: many('security', REQUIREMENT) }),
    13: one('supportsAuthenticatedExtendedCard', 'bool'),
    14: one('preferredTransport'),
    15: many('additionalInterfaces', inOrder('url', 'transport')),
    16: one('protocolVersion'),
    17: SIGNATURES,
  },
  '1.0': {
    ...SHARED,
    3: many('supportedInterfaces', inOrder('url', 'protocolBinding', 'tenant', 'protocolVersion')),
    7: one('capabilities', { ...CAPABILITIES, 4: one('extendedAgentCard', 'bool') }),
    9: many('securityRequirements', REQUIREMENT),
    12: many('skills', { ...SKILL, 8: many('securityRequirements', REQUIREMENT) }),
    13: SIGNATURES,
    14: one('iconUrl'),
  },
};

/** What a ProtoJSON reader keeps of `json`: the fields of `message` that have the right type, less an implied false. */
export function project(json: unknown, message: ProtoMessage): JsonObject {
  return Object.fromEntries(
    (Object.values(message) as ProtoField[]).flatMap((declared) => {
      const value = projectField(field(json, declared.name), declared);
      return value === undefined ? [] : [[declared.name, value]];
    }),
  );
}

function projectField(value: unknown, { name, type, repeated, map: keyed }: ProtoField): unknown {
  if (repeated) return Array.isArray(value) ? value.flatMap((item) => projectValue(item, type) ?? []) : undefined;
  if (keyed) {
    if (!isObject(value)) return undefined;
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, projectValue(item, type) ?? null]));
  }
  return value === false && !EXPLICIT_FLAGS.has(name) ? undefined : projectValue(value, type);
}

function projectValue(value: unknown, type: ProtoField['type']): unknown {
  if (typeof type !== 'object') return typeof value === (type === 'bool' ? 'boolean' : type) ? value : undefined;
  if (!isObject(value)) return undefined;
  return type === STRUCT ? value : project(value, type);
}
