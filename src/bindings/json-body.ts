import { JsonDocument } from '../a2a/json.ts';
import { quote, Refusal } from '../core/refusal.ts';
import type { BindingRequest } from './binding.ts';

export const JSON_TYPE = 'application/json';

const JSON_IN_UTF8 = /^application\/(?:a2a\+)?json\s*(?:;\s*charset=("?)utf-?8\1\s*)?;?$/i;

/** Reads a body as UTF-8 JSON, and refuses any content type under which an agent might decode it as something else. */
export function readJsonBody({ body, contentType: type }: BindingRequest, maxDepth: number): JsonDocument {
  if (type !== JSON_TYPE && !JSON_IN_UTF8.test(type)) {
    throw new Refusal('unsupported_media', `Content-Type is ${quote(type)}; send application/json in UTF-8`);
  }
  try {
    return JsonDocument.check(body, maxDepth);
  } catch (error) {
    if (error instanceof RangeError) throw new Refusal('too_large', `the request is refused: ${error.message}`);
    // The parser's own message quotes the body, which must stay out of the logs.
    const position = error instanceof SyntaxError ? /position \d+/.exec(error.message)?.[0] : undefined;
    const fault = body.length === 0 ? 'empty' : error instanceof SyntaxError ? 'not valid JSON' : 'not valid UTF-8';
    throw new Refusal('parse_error', `the request body is ${fault}${position ? ` at ${position}` : ''}`);
  }
}
