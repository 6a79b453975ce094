import { generateKeyPairSync, randomBytes, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import forge from 'node-forge';
import { DAY, HOUR } from '../../core/clock.ts';

const { pki } = forge;

/** A certificate and its private key, both PEM. */
export interface KeyedCertificate {
  readonly cert: string;
  readonly key: string;
}

export interface CertificateSubject {
  readonly org: string;
  readonly name: string;
  readonly days: number;
}

const ALT_NAME = { dns: 2, uri: 6, ip: 7 } as const;

export function createAuthority(subject: CertificateSubject): KeyedCertificate {
  return create(subject, 3072, undefined, [
    { name: 'basicConstraints', critical: true, cA: true, pathLenConstraint: 0 },
    { name: 'keyUsage', critical: true, keyCertSign: true, cRLSign: true },
  ]);
}

/** `names` are a server's host names and addresses, or a client's URIs. */
export function issue(
  authority: KeyedCertificate,
  subject: CertificateSubject,
  purpose: 'serverAuth' | 'clientAuth',
  names: readonly string[],
): KeyedCertificate {
  const type = purpose === 'serverAuth' ? ALT_NAME.dns : ALT_NAME.uri;
  const altNames = names.map((value) => (isIP(value) ? { type: ALT_NAME.ip, ip: value } : { type, value }));
  return create(subject, 2048, authority, [
    { name: 'basicConstraints', critical: true, cA: false },
    { name: 'keyUsage', critical: true, digitalSignature: true, keyEncipherment: true },
    { name: 'extKeyUsage', [purpose]: true },
    { name: 'subjectAltName', altNames },
  ]);
}

/** AES rather than the RC2 of older tools, which OpenSSL 3 refuses to open. */
export function bundle({ cert, key }: KeyedCertificate, authority: KeyedCertificate, password: string): Buffer {
  const chain = [cert, authority.cert].map((pem) => pki.certificateFromPem(pem));
  const pfx = forge.pkcs12.toPkcs12Asn1(pki.privateKeyFromPem(key), chain, password, { algorithm: 'aes256' });
  return Buffer.from(forge.asn1.toDer(pfx).getBytes(), 'binary');
}

export function fingerprintOf(certificate: X509Certificate): string {
  return certificate.fingerprint256.replaceAll(':', '').toLowerCase();
}

function create(
  subject: CertificateSubject,
  modulusLength: number,
  authority: KeyedCertificate | undefined,
  extensions: readonly object[],
): KeyedCertificate {
  const { publicKey, privateKey: key } = generateKeyPairSync('rsa', {
    modulusLength,
    publicKeyEncoding: { type: 'spki', format: 'pem' },
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  });
  const certificate = pki.createCertificate();
  const issuer = authority ? pki.certificateFromPem(authority.cert) : certificate;
  certificate.publicKey = pki.publicKeyFromPem(publicKey);
  // The leading byte keeps the number positive and its encoding minimal, as strict readers demand.
  certificate.serialNumber = `01${randomBytes(15).toString('hex')}`;
  // Backdated, for peers whose clocks run behind.
  certificate.validity.notBefore = new Date(Date.now() - HOUR);
  const issuerEnds = authority ? issuer.validity.notAfter.getTime() : Number.POSITIVE_INFINITY;
  certificate.validity.notAfter = new Date(Math.min(Date.now() + subject.days * DAY, issuerEnds));
  certificate.setSubject([attribute('organizationName', subject.org), attribute('commonName', subject.name)]);
  certificate.setIssuer(issuer.subject.attributes);
  certificate.setExtensions([
    ...extensions,
    { name: 'subjectKeyIdentifier' },
    { name: 'authorityKeyIdentifier', keyIdentifier: issuer.generateSubjectKeyIdentifier().getBytes() },
  ]);
  certificate.sign(pki.privateKeyFromPem(authority?.key ?? key), forge.md.sha256.create());
  return { cert: new X509Certificate(pki.certificateToPem(certificate)).toString(), key };
}

/** As UTF-8, since the default string type has no underscore. The library's typings misname the tag's type. */
function attribute(name: string, value: string): forge.pki.CertificateField {
  return { name, value, valueTagClass: forge.asn1.Type.UTF8 as number };
}
