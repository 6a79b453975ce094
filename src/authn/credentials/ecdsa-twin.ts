import { generateKeyPairSync, type X509Certificate } from 'node:crypto';
import { sha256 } from '../credential.ts';

const ordersByCurve = new Map<string, bigint>();

const TAGS = { integer: 0x02, bitString: 0x03, sequence: 0x30 } as const;

/**
 * Anyone can turn the ECDSA signature (r, s) into (r, -s), which is valid too. So a certificate has a second form with
 * another fingerprint, and a revocation must cover both. Returns that fingerprint. The signature must have been verified.
 */
export function twinFingerprint(leaf: X509Certificate, issuer: X509Certificate | undefined): string | undefined {
  const curve = issuer?.publicKey.asymmetricKeyDetails?.namedCurve;
  if (curve === undefined) return undefined;
  const order = ordersByCurve.get(curve) ?? orderOf(curve);
  ordersByCurve.set(curve, order);
  const signed = readElement(readElement(leaf.raw).content);
  const algorithm = readElement(signed.rest);
  const r = readElement(readElement(readElement(algorithm.rest).content.subarray(1)).content);
  const s = BigInt(`0x${readElement(r.rest).content.toString('hex')}`);
  const signature = element(TAGS.sequence, r.whole, element(TAGS.integer, signedBytes(order - s)));
  const bits = element(TAGS.bitString, Buffer.of(0), signature);
  return sha256(element(TAGS.sequence, signed.whole, algorithm.whole, bits));
}

/** The order of a curve's group. Node shows it only in a key with explicit parameters (SEC 1 §C.2). */
function orderOf(namedCurve: string): bigint {
  const { publicKey } = generateKeyPairSync('ec', { namedCurve, paramEncoding: 'explicit' });
  const algorithm = readElement(readElement(publicKey.export({ type: 'spki', format: 'der' })).content);
  const parameters = readElement(readElement(algorithm.content).rest);
  // The order follows the version, the field, the curve and the base point.
  let fields = parameters.content;
  for (let skipped = 0; skipped < 4; skipped++) fields = readElement(fields).rest;
  return BigInt(`0x${readElement(fields).content.toString('hex')}`);
}

/** The first DER element in these bytes. */
function readElement(der: Buffer): { whole: Buffer; content: Buffer; rest: Buffer } {
  const first = der.readUInt8(1);
  const start = first < 0x80 ? 2 : 2 + first - 0x80;
  const end = start + (first < 0x80 ? first : der.readUIntBE(2, start - 2));
  return { whole: der.subarray(0, end), content: der.subarray(start, end), rest: der.subarray(end) };
}

function element(tag: number, ...parts: readonly Buffer[]): Buffer {
  const content = Buffer.concat(parts);
  const length = unsignedBytes(BigInt(content.length));
  const head = content.length < 0x80 ? Buffer.of(tag) : Buffer.of(tag, 0x80 + length.length);
  return Buffer.concat([head, length, content]);
}

function unsignedBytes(value: bigint): Buffer {
  const hex = value.toString(16);
  return Buffer.from(hex.length % 2 === 0 ? hex : `0${hex}`, 'hex');
}

function signedBytes(value: bigint): Buffer {
  const bytes = unsignedBytes(value);
  return bytes.readUInt8() < 0x80 ? bytes : Buffer.concat([Buffer.of(0), bytes]);
}
