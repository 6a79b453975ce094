import type { X509Certificate } from 'node:crypto';
import { sha256 } from '../credential.ts';

/** The order of each curve's group (FIPS 186-4 §D.1.2). */
const ORDERS = new Map<string | undefined, bigint>([
  ['prime256v1', 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n],
  ['secp384r1', 2n ** 384n - 0x389cb27e0bc8d220a7e5f24db74f58851313e695333ad68dn],
  ['secp521r1', 2n ** 521n - 0x5ae79787c40d069948033feb708f65a2fc44a36477663b851449048e16ec79bf7n],
]);

const TAGS = { integer: 0x02, bitString: 0x03, sequence: 0x30 } as const;

/**
 * Anyone can turn the ECDSA signature (r, s) into (r, -s), which is valid too. So a certificate has a second form with
 * another fingerprint, and a revocation must cover both. Returns that fingerprint. The signature must have been verified.
 */
export function twinFingerprint(leaf: X509Certificate, issuer: X509Certificate | undefined): string | undefined {
  const order = ORDERS.get(issuer?.publicKey.asymmetricKeyDetails?.namedCurve);
  if (order === undefined) return undefined;
  const signed = readElement(readElement(leaf.raw).content);
  const algorithm = readElement(signed.rest);
  const r = readElement(readElement(readElement(algorithm.rest).content.subarray(1)).content);
  const s = BigInt(`0x${readElement(r.rest).content.toString('hex')}`);
  const signature = element(TAGS.sequence, r.whole, element(TAGS.integer, signedBytes(order - s)));
  const bits = element(TAGS.bitString, Buffer.of(0), signature);
  return sha256(element(TAGS.sequence, signed.whole, algorithm.whole, bits));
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
