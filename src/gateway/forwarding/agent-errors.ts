import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import type { Document, Edit } from '../../a2a/document.ts';
import { findStrings } from '../../a2a/find-strings.ts';
import type { Work } from '../../core/work.ts';
import type { Aliases } from '../../tasks/ownership.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';

const DETAILS = 'grpc-status-details-bin';
/** The number of `message` in google.rpc.Status. */
const STATUS_MESSAGE = 2;
/** A chosen id can be far longer than the id that it replaces. So it goes into only this many strings, of this length. */
const MAX_RESTORED = 100;
const MAX_RESTORED_LENGTH = 16 * 1024;

/** Puts the ids that the caller chose back into an agent's JSON error. Returns `undefined` if it names none. */
export function* restoreInError(document: Document, aliases: Aliases | undefined): Work<Buffer | undefined> {
  if (!aliases) return undefined;
  const edits: Edit[] = [];
  yield* findStrings(document.value, [...aliases.keys()], (text, path) => {
    if (path && edits.length < MAX_RESTORED && text.length <= MAX_RESTORED_LENGTH) {
      edits.push({ path: [...path], value: restore(text, aliases) });
    }
  });
  return edits.length > 0 ? yield* document.edit(edits) : undefined;
}

/** The same for an error in gRPC's trailers. It has two copies of the message, and clients require them to be equal. */
export function restoreInTrailers(trailers: ReplyHeaders, aliases: Aliases | undefined): ReplyHeaders {
  const { 'grpc-message': message, [DETAILS]: details } = trailers;
  if (!aliases || typeof message !== 'string') return trailers;
  const restored = restore(message, aliases, encodeURI);
  if (restored === message) return trailers;
  const status = typeof details === 'string' ? restoreInStatus(Buffer.from(details, 'base64'), aliases) : undefined;
  return { ...trailers, 'grpc-message': restored, ...(status && { [DETAILS]: status.toString('base64') }) };
}

function restore(text: string, aliases: Aliases, encode: (chosen: string) => string = String): string {
  return [...aliases].reduce((result, [id, chosen]) => result.replaceAll(id, () => encode(chosen)), text);
}

function restoreInStatus(status: Buffer, aliases: Aliases): Buffer {
  const reader = new BinaryReader(status);
  const writer = new BinaryWriter();
  while (reader.pos < reader.len) {
    const [field, type] = reader.tag();
    writer.tag(field, type);
    if (field === STATUS_MESSAGE && type === WireType.LengthDelimited) writer.string(restore(reader.string(), aliases));
    else writer.raw(reader.skip(type, field));
  }
  return Buffer.from(writer.finish());
}
