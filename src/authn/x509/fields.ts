import type { X509Certificate } from 'node:crypto';
import { AsnConvert } from '@peculiar/asn1-schema';
import * as asn from '@peculiar/asn1-x509';

/** What path validation needs from a certificate and node:crypto does not show. */
export type CertificateFields = Readonly<ReturnType<typeof parseFields>>;

const COMMON_NAME = '2.5.4.3';
const EMAIL_ADDRESS = '1.2.840.113549.1.9.1';

const UNDERSTOOD = new Set([
  asn.id_ce_basicConstraints,
  asn.id_ce_keyUsage,
  asn.id_ce_extKeyUsage,
  asn.id_ce_subjectAltName,
  asn.id_ce_nameConstraints,
  asn.id_ce_cRLDistributionPoints,
  asn.id_ce_certificatePolicies,
  asn.id_ce_policyMappings,
  asn.id_ce_policyConstraints,
  asn.id_ce_inhibitAnyPolicy,
]);

const parsed = new WeakMap<X509Certificate, CertificateFields>();

/** The first call takes about a millisecond, so it is for certificates whose signatures have already been checked. */
export function fieldsOf(certificate: X509Certificate): CertificateFields {
  const fields = parsed.get(certificate) ?? parseFields(certificate);
  parsed.set(certificate, fields);
  return fields;
}

function parseFields(certificate: X509Certificate) {
  const { tbsCertificate: body, signatureAlgorithm } = AsnConvert.parse(certificate.raw, asn.Certificate);
  const extensions = [...(body.extensions ?? [])];
  const extension = <T>(id: string, type: new () => T): T | undefined => {
    const found = extensions.find(({ extnID }) => extnID === id);
    return found && AsnConvert.parse(found.extnValue, type);
  };
  const usage = extension(asn.id_ce_keyUsage, asn.KeyUsage)?.toNumber();
  const limits = extension(asn.id_ce_policyConstraints, asn.PolicyConstraints);
  const policies = extension(asn.id_ce_certificatePolicies, asn.CertificatePolicies) ?? [];
  const [subject, issuer] = [relativeNames(body.subject), relativeNames(body.issuer)];
  return {
    subject,
    issuer,
    /** Subject and issuer are one name, as when a CA changes its key. */
    selfIssued: subject.join() === issuer.join(),
    serial: serialOf(body.serialNumber),
    commonNames: attributes(body.subject, COMMON_NAME),
    /** Those in the subject, where older certificates put them. */
    emailAddresses: attributes(body.subject, EMAIL_ADDRESS),
    altNames: [...(extension(asn.id_ce_subjectAltName, asn.SubjectAlternativeName) ?? [])],
    signatureAlgorithm,
    pathLength: Number(extension(asn.id_ce_basicConstraints, asn.BasicConstraints)?.pathLenConstraint ?? Infinity),
    maySign: usage === undefined || (usage & asn.KeyUsageFlags.digitalSignature) !== 0,
    nameConstraints: extension(asn.id_ce_nameConstraints, asn.NameConstraints),
    policies: [...policies].map(({ policyIdentifier }) => policyIdentifier),
    policyMappings: [...(extension(asn.id_ce_policyMappings, asn.PolicyMappings) ?? [])],
    requireExplicitPolicy: limitOf(limits?.requireExplicitPolicy),
    inhibitPolicyMapping: limitOf(limits?.inhibitPolicyMapping),
    inhibitAnyPolicy: limitOf(extension(asn.id_ce_inhibitAnyPolicy, asn.InhibitAnyPolicy)?.value),
    unknownCritical: extensions.find(({ critical, extnID }) => critical && !UNDERSTOOD.has(extnID))?.extnID,
  };
}

/** The parts of a name, most general first, without differences of string type, case or spacing (RFC 5280 §7.1). */
export function relativeNames(name: asn.Name): string[] {
  const fold = ({ type, value }: asn.AttributeTypeAndValue): string =>
    `${type}=${value.toString().normalize('NFKC').trim().replace(/\s+/g, ' ').toLowerCase()}`;
  return [...name].map((part) => JSON.stringify([...part].map(fold).sort()));
}

export function serialOf(integer: ArrayBuffer): string {
  return Buffer.from(integer).toString('hex').replace(/^0+/, '');
}

function attributes(name: asn.Name, wanted: string): string[] {
  return [...name].flat().flatMap(({ type, value }) => (type === wanted ? value.toString() : []));
}

/** Infinite where the certificate sets no limit. */
function limitOf(integer: ArrayBuffer | undefined): number {
  return integer ? Number(`0x0${serialOf(integer)}`) : Number.POSITIVE_INFINITY;
}
