import type { X509Certificate } from 'node:crypto';
import type { AlgorithmIdentifier } from '@peculiar/asn1-x509';

const MIN_MODULUS_BITS = 2048;
const MIN_CURVE_BITS = 256;

/** RSA and ECDSA with SHA-2, Ed25519 and Ed448, and NIST's own arc, which has the signatures with SHA-3. */
const STRONG_SIGNATURE =
  /^(1\.2\.840\.113549\.1\.1\.1[1-6]|1\.2\.840\.10045\.4\.3\.[1-4]|1\.3\.101\.11[23]|2\.16\.840\.1\.101\.3\.4\.3\.\d+)$/;
export const RSA_PSS = '1.2.840.113549.1.1.10';
/** In hex, RSA-PSS parameters whose first field names a SHA-2 or SHA-3 hash. The group is the last byte of its OID. */
const PSS_HASH = /^30..a0..30..06096086480165030402(..)/;
const PSS_DIGESTS: Readonly<Record<string, string>> = { '01': 'sha256', '02': 'sha384', '03': 'sha512' };

export function isStrongSignature(signature: AlgorithmIdentifier): boolean {
  return signature.algorithm === RSA_PSS ? pssDigest(signature) !== 'sha1' : STRONG_SIGNATURE.test(signature.algorithm);
}

/** SHA-1 is the default (RFC 4055 §3.1). `undefined` for a rare member of the SHA-2 or SHA-3 families. */
export function pssDigest({ parameters }: AlgorithmIdentifier): string | undefined {
  const [, id] = PSS_HASH.exec(Buffer.from(parameters ?? new ArrayBuffer(0)).toString('hex')) ?? [];
  return id === undefined ? 'sha1' : PSS_DIGESTS[id];
}

/** Describes a certificate's key if it is too weak. */
export function weakKeyIn({ publicKey }: X509Certificate): string | undefined {
  const { modulusLength = MIN_MODULUS_BITS, namedCurve = '' } = publicKey.asymmetricKeyDetails ?? {};
  if (modulusLength < MIN_MODULUS_BITS) return `a key shorter than ${MIN_MODULUS_BITS} bits`;
  // OpenSSL's name for a curve includes its size. A curve given by explicit parameters has no name, and is refused.
  const isWeakCurve = publicKey.asymmetricKeyType === 'ec' && Number(/\d{3}/.exec(namedCurve) ?? 0) < MIN_CURVE_BITS;
  return isWeakCurve ? `a key that is not on a named curve of ${MIN_CURVE_BITS} bits or more` : undefined;
}
