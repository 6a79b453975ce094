import type { IncomingHttpHeaders } from 'node:http';
import type { Limits } from '../../config/schema/limits.ts';
import { quote, Refusal } from '../../core/refusal.ts';

/** Headers that are lists, so that two lines mean the same as one. */
const LISTS = new Set(['cookie', 'baggage', 'tracestate', 'x-forwarded-for', 'x-a2a-chain', 'if-none-match']);
const ALWAYS_SINGLE = ['host', 'authorization', 'content-type', 'a2a-version'];
export const METHOD_OVERRIDES = ['x-http-method-override', 'x-http-method', 'x-method-override'];

/** Empty and dot segments, backslashes, path parameters, and the encodings of those or of an encoding. */
const AMBIGUOUS_PATH = /\/\/|[\\#;]|[^!-~]|\/(?:\.|%2e){1,2}(?:\/|$)|%(?:2f|5c|25|[01][\da-f])/i;

/** Refuses headers over the limits. Returns the names of headers that are repeated and are not lists. */
export function checkHeaders(
  headers: IncomingHttpHeaders,
  raw: readonly string[],
  { headerCount, headerBytes }: Limits,
): ReadonlySet<string> | undefined {
  if (raw.length > 2 * headerCount) {
    throw new Refusal('headers_too_large', `the request has more than ${headerCount} headers (limits.headerCount)`);
  }
  let bytes = 0;
  for (const text of raw) bytes += text.length;
  if (bytes > headerBytes) throw headersTooLarge(headerBytes);

  for (const name of METHOD_OVERRIDES) {
    if (headers[name] !== undefined)
      throw new Refusal('invalid_request', `${name} is not supported; use the method itself`);
  }
  const encoding = headers['content-encoding'];
  if (encoding !== undefined && encoding.toLowerCase() !== 'identity') {
    throw new Refusal('unsupported_media', `Content-Encoding is ${quote(encoding)}; send the body uncompressed`);
  }
  return Object.keys(headers).length * 2 === raw.length ? undefined : findRepeated(raw);
}

export function headersTooLarge(limit: number): Refusal {
  return new Refusal('headers_too_large', `the request's headers are larger than ${limit} bytes (limits.headerBytes)`);
}

export function repeatedHeader(name: string): Refusal {
  return new Refusal('invalid_request', `the ${name} header is given twice; send it once`);
}

function findRepeated(raw: readonly string[]): Set<string> {
  const names = raw.filter((_, index) => index % 2 === 0).map((name) => name.toLowerCase());
  const repeated = new Set(names.filter((name, index) => names.indexOf(name) !== index && !LISTS.has(name)));
  const single = ALWAYS_SINGLE.find((name) => repeated.has(name));
  if (single) throw repeatedHeader(single);
  return repeated;
}

/** Refuses a path that the gateway and an agent could read differently. One that passes can be percent-decoded. */
export function checkPath(path: string): void {
  if (path[0] === '/' && !AMBIGUOUS_PATH.test(path) && (!path.includes('%') || decodes(path))) return;
  const rule =
    'it must start with a slash, and hold no empty or dot segment, backslash, semicolon or encoded separator';
  throw new Refusal('invalid_request', `the path has more than one reading: ${rule}`);
}

/** Some agents stop reading at a `#`, and they differ on what a byte outside ASCII means. */
export function checkQuery(query: string): void {
  if (query === '' || !/#|[^!-~]/.test(query)) return;
  throw new Refusal('invalid_request', 'the query holds a # or a character outside ASCII; percent-encode it');
}

function decodes(path: string): boolean {
  try {
    return Boolean(decodeURIComponent(path));
  } catch {
    return false;
  }
}
