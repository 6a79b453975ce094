import type { KeyObject } from 'node:crypto';
import canonicalize from 'canonicalize';
import { base64url, FlattenedSign, flattenedVerify } from 'jose';
import { isObject, type JsonObject } from '../core/json.ts';
import { listOf, textField, without } from './fields.ts';
import { AGENT_CARD, project } from './messages.ts';

export interface CardSigningKey {
  readonly kid: string;
  /** A JWS algorithm: ES, RS or PS with a hash size, or EdDSA. */
  readonly alg: string;
  readonly privateKey: KeyObject;
}

const MAX_SIGNATURES = 8;

/** The `signatures` of a card. SDKs serialize a card differently and accept any one valid signature, so each gets one. */
export function signCard(
  card: JsonObject,
  { kid, alg, privateKey }: CardSigningKey,
  jku: string,
): Promise<JsonObject[]> {
  return Promise.all(
    [...new Set(sdkPayloads(card))].map(async (payload) => {
      const unsigned = new FlattenedSign(Buffer.from(payload)).setProtectedHeader({ alg, typ: 'JOSE', kid, jku });
      const jws = await unsigned.sign(privateKey);
      return { protected: jws.protected, signature: jws.signature };
    }),
  );
}

export async function verifyCard(card: JsonObject, key: KeyObject): Promise<void> {
  if (listOf(card.signatures).length === 0) throw new Error('the card is not signed, but cardKey is set');
  if (!(await isCardSignedBy(card, key))) throw new Error('no signature on the card verifies with cardKey');
}

/** Only the given key is used, never one that a signature names. */
export async function isCardSignedBy(card: JsonObject, key: KeyObject): Promise<boolean> {
  const signatures = listOf(card.signatures).slice(0, MAX_SIGNATURES);
  // Signers that use no SDK, and those of 0.3, sign the card as it is served.
  const whole = without(card, ['signatures']);
  const payloads = new Set([...sdkPayloads(card), canonical(whole), canonical(prune(whole))]);
  const attempts = signatures.flatMap((entry) => {
    const jws = { protected: textField(entry, 'protected') ?? '', signature: textField(entry, 'signature') ?? '' };
    return [...payloads].map((payload) => flattenedVerify({ ...jws, payload: base64url.encode(payload) }, key));
  });
  return (await Promise.allSettled(attempts)).some(({ status }) => status === 'fulfilled');
}

/** The official SDKs sign the 1.0 fields without empty values. JS writes them by RFC 8785, and Python its own way. */
function sdkPayloads(card: JsonObject): string[] {
  const payload = canonical(prune(project(without(card, ['signatures']), AGENT_CARD['1.0'])));
  return [payload, payload.replace(/"(?:[^"\\]|\\.)*"|-?\d[\d.e+-]*/g, asPython)];
}

/** Python escapes all but ASCII, and holds every number of a protobuf Struct as a float. */
function asPython(token: string): string {
  if (/^-?\d+$/.test(token)) return `${token}.0`;
  return token.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

function prune(value: unknown): unknown {
  if (Array.isArray(value)) {
    const items = value.map(prune).filter((item) => item !== undefined);
    return items.length > 0 ? items : undefined;
  }
  if (isObject(value)) {
    const members = Object.entries(value)
      .map(([name, member]) => [name, prune(member)])
      .filter(([, member]) => member !== undefined);
    return members.length > 0 ? Object.fromEntries(members) : undefined;
  }
  return value === '' || value === null ? undefined : value;
}

function canonical(value: unknown): string {
  return canonicalize(value) ?? '{}';
}
