import type { X509Certificate } from 'node:crypto';
import { fieldsOf } from './fields.ts';
import { meetsNameConstraints } from './name-constraints.ts';
import { meetsPolicyConstraints } from './policies.ts';
import { isStrongSignature, weakKeyIn } from './strength.ts';

const CLIENT_AUTH = '1.3.6.1.5.5.7.3.2';

/** OpenSSL's own checks: the CA flag, names, key identifiers, the issuer's key usage and the signature. */
export function isIssuedBy(certificate: X509Certificate, issuer: X509Certificate): boolean {
  return issuer.ca && Boolean(certificate.checkIssued(issuer)) && certificate.verify(issuer.publicKey);
}

/**
 * The signed paths from a leaf up to `above`, which ends in a trust anchor. The search runs downward, so that it uses
 * only keys that are already trusted. It removes each certificate from `pool` when it uses it.
 */
export function* signedPaths(
  leaf: X509Certificate,
  above: readonly [X509Certificate, ...X509Certificate[]],
  pool: Set<X509Certificate>,
): Generator<X509Certificate[]> {
  if (isIssuedBy(leaf, above[0])) yield [leaf, ...above];
  for (const candidate of pool) {
    if (!isIssuedBy(candidate, above[0])) continue;
    pool.delete(candidate);
    yield* signedPaths(leaf, [candidate, ...above], pool);
  }
}

/** What is wrong with a signed path, leaf first, apart from dates and revocation (RFC 5280 §6.1). */
export function pathError(path: readonly X509Certificate[]): string | undefined {
  const allFields = path.map(fieldsOf);
  for (const [height, certificate] of path.entries()) {
    const fields = fieldsOf(certificate);
    const who = height === 0 ? 'it' : 'a CA above it';
    // A CA's certificate for its own new key counts toward neither the length nor the name constraints.
    const below = allFields.slice(0, height).filter(({ selfIssued }, at) => at === 0 || !selfIssued);
    // Node's `keyUsage` is the extended key usage.
    const purposes: readonly string[] | undefined = certificate.keyUsage;
    const { nameConstraints, pathLength } = fields;
    const weakKey = weakKeyIn(certificate);

    if (fields.unknownCritical) return `${who} has the unknown critical extension ${fields.unknownCritical}`;
    if (purposes && !purposes.includes(CLIENT_AUTH)) return `${who} is not meant for client authentication`;
    if (height === 0 && !fields.maySign) return 'its key usage does not allow signing';
    if (weakKey) return `${who} has ${weakKey}`;
    if (height < path.length - 1 && !isStrongSignature(fields.signatureAlgorithm)) {
      return `${who} is signed with SHA-1 or another weak algorithm`;
    }
    if (below.length - 1 > pathLength) return 'its chain is longer than a CA above it allows';
    if (nameConstraints && !below.every((lower, at) => meetsNameConstraints(lower, nameConstraints, at === 0))) {
      return 'it has a name that a CA above it may not vouch for';
    }
  }
  const downward = allFields.slice(0, -1).reverse();
  return meetsPolicyConstraints(downward) ? undefined : 'it lacks a certificate policy that a CA above it requires';
}
