import { ProtoDocument } from '../a2a/proto-document.ts';
import { encodeMessage } from '../a2a/protobuf.ts';
import { parsed } from '../a2a/unparsed.ts';
import type { JsonObject } from '../core/json.ts';
import { unpaced } from '../core/work.ts';
import { AGENT_CARD, type CardVersion, project } from './messages.ts';

/** A card from gRPC, as ProtoJSON. Unknown fields are dropped, since they cannot be checked for addresses. */
export function decodeCard(bytes: Buffer, version: CardVersion): JsonObject {
  return project(parsed(unpaced(ProtoDocument.parse(bytes, AGENT_CARD[version])).value), AGENT_CARD[version]);
}

/** A published card for gRPC. For 0.3 it must have been published in the shape `proto-0.3`. */
export function encodeCard(json: JsonObject, version: CardVersion): Uint8Array {
  return encodeMessage(project(json, AGENT_CARD[version]), AGENT_CARD[version]);
}
