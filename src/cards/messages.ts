import { PROTO_MESSAGES } from '../a2a/proto-messages.ts';
import { type ProtoField, type ProtoMessage, STRUCT } from '../a2a/protobuf.ts';
import { isObject, type JsonObject } from '../core/json.ts';
import { field } from './fields.ts';

export type CardVersion = '0.3' | '1.0';

/** `AgentCard` in each version of a2a.proto. */
export const AGENT_CARD: Readonly<Record<CardVersion, ProtoMessage>> = {
  '0.3': PROTO_MESSAGES['0.3'].GetExtendedAgentCard[1],
  '1.0': PROTO_MESSAGES['1.0'].GetExtendedAgentCard[1],
};

/** The booleans that are declared `optional`, for which false differs from absent. */
const EXPLICIT_FLAGS = new Set(['streaming', 'pushNotifications', 'extendedAgentCard']);

/** Keeps only the fields of `message` that have the right type, and drops a default `false`, as ProtoJSON does. */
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
