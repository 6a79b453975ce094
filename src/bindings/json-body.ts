import { JsonDocument } from '../a2a/json.ts';
import { messageOf, quote, Refusal } from '../core/refusal.ts';
import type { Work } from '../core/work.ts';
import type { BindingRequest } from './binding.ts';

export const JSON_TYPE = 'application/json';

const JSON_IN_UTF8 = /^application\/(?:a2a\+)?json\s*(?:;\s*charset=("?)utf-?8\1\s*)?;?$/i;

/** Reads a body as UTF-8 JSON, and refuses any content type under which an agent might decode it as something else. */
export function* readJsonBody({ body, contentType: type }: BindingRequest, maxDepth: number): Work<JsonDocument> {
  if (type !== JSON_TYPE && !JSON_IN_UTF8.test(type)) {
    throw new Refusal('unsupported_media', `Content-Type is ${quote(type)}; send application/json in UTF-8`);
  }
  try {
    return yield* JsonDocument.check(body, maxDepth);
  } catch (error) {
    const fault = messageOf(error);
    if (!(error instanceof RangeError)) {
      throw new Refusal('parse_error', `the request body is ${body.length === 0 ? 'empty' : fault}`);
    }
    throw new Refusal(
      'too_large',
      `the request is refused: ${fault}${fault.includes('nests') ? ' (limits.jsonDepth)' : ''}`,
    );
  }
}
