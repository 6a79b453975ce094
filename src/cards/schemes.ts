import { DEFAULT_KEY_HEADER, type SecurityScheme } from '../a2a/card.ts';
import { headerName } from '../config/schema/values.ts';
import { isObject } from '../core/json.ts';
import { quote } from '../core/refusal.ts';
import { field, listOf, plainWord, textField } from './fields.ts';

export type Schemes = ReadonlyMap<string, SecurityScheme>;

/** In 1.0, the name of the member that wraps a scheme gives its type. */
const WRAPPERS = [
  'apiKeySecurityScheme',
  'httpAuthSecurityScheme',
  'oauth2SecurityScheme',
  'openIdConnectSecurityScheme',
  'mtlsSecurityScheme',
];

export function unreadable(why: string): SecurityScheme {
  return { kind: 'unreadable', why };
}

/** Reads `securitySchemes`: a map by name, or a list, whose entries are then named after their type. */
export function parseSchemes(declared: unknown): Schemes {
  if (isObject(declared)) return new Map(Object.entries(declared).map(([name, value]) => [name, parseScheme(value)]));
  const schemes = new Map<string, SecurityScheme>();
  for (const [index, entry] of listOf(declared).entries()) {
    const name = textField(entry, 'id', 'type', 'scheme') ?? 'scheme';
    schemes.set(schemes.has(name) ? `${name}-${index + 1}` : name, parseScheme(entry));
  }
  return schemes;
}

/** Reads `authentication`: the `{ schemes, credentials }` of 0.1, or the `{ type, header }` that tutorials teach. */
export function parseAuthentication(block: unknown): Schemes {
  const details = { in: 'header', ...credentialsOf(block), ...(isObject(block) && block) };
  const header = textField(details, 'header', 'headerName', 'name') ?? DEFAULT_KEY_HEADER;
  const entries = listOf(field(block, 'schemes') ?? block)
    .map((entry) => (isObject(entry) ? { name: header, ...entry } : { ...details, name: header, type: entry }))
    // 0.1 samples say "public" for an agent that checks nothing.
    .filter(
      (entry) => !['public', 'none', 'anonymous', ''].includes(plainWord(textField(entry, 'type', 'scheme') ?? '')),
    );
  return parseSchemes(entries);
}

/** 0.1 leaves `credentials` free-form. Its samples put JSON there that names the key's header. */
function credentialsOf(block: unknown): object {
  try {
    const credentials: unknown = JSON.parse(textField(block, 'credentials') ?? '{}');
    return isObject(credentials) ? credentials : {};
  } catch {
    return {};
  }
}

function parseScheme(declared: unknown): SecurityScheme {
  const { type, body } = unwrap(declared);
  switch (plainWord(type).replace(/securityscheme$/, '')) {
    case 'apikey':
      return parseKeyScheme(body);
    case 'http':
    case 'httpauth': {
      const scheme = textField(body, 'scheme') ?? '';
      return plainWord(scheme) === 'bearer'
        ? { kind: 'bearer' }
        : unreadable(`the HTTP scheme ${quote(scheme)} is not supported; only bearer is`);
    }
    case 'bearer':
      return { kind: 'bearer' };
    case 'oauth':
    case 'oauth2':
    case 'oidc':
    case 'openidconnect':
      return { kind: 'oauth2' };
    case 'mtls':
    case 'mutualtls':
      return { kind: 'mtls' };
    default:
      return unreadable(`the type ${quote(type)} is none of apiKey, http, oauth2, openIdConnect and mutualTLS`);
  }
}

function unwrap(declared: unknown): { readonly type: string; readonly body: unknown } {
  const wrapper = WRAPPERS.find((name) => isObject(field(declared, name)));
  if (wrapper) return { type: wrapper, body: field(declared, wrapper) };
  // The JS SDK serves its in-memory form of a oneof.
  const oneof = field(declared, 'scheme');
  if (isObject(oneof)) return { type: textField(oneof, '$case') ?? '', body: oneof.value };
  return {
    type: typeof declared === 'string' ? declared : (textField(declared, 'type', 'scheme') ?? ''),
    body: declared,
  };
}

function parseKeyScheme(body: unknown): SecurityScheme {
  const place = (textField(body, 'location', 'in_', 'in') ?? 'header').toLowerCase();
  const name = textField(body, 'name', 'header');
  if (place !== 'header' && place !== 'query' && place !== 'cookie') {
    return unreadable(`an API key goes in a header, query or cookie, not in ${quote(place)}`);
  }
  if (name === undefined) return unreadable(`it does not name the ${place} that holds the key`);
  const valid = place === 'query' ? !/\p{C}/u.test(name) : headerName.safeParse(name).success;
  if (!valid) return unreadable(`${quote(name)} is not a valid ${place} name`);
  return { kind: 'apiKey', in: place, name };
}
