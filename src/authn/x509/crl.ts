import { constants, type KeyObject, verify } from 'node:crypto';
import { AsnConvert } from '@peculiar/asn1-schema';
import * as asn from '@peculiar/asn1-x509';
import { pemBlocks } from '../../core/pem.ts';
import { relativeNames, serialOf } from './fields.ts';
import { pssDigest, RSA_PSS } from './strength.ts';

export interface RevocationList {
  /** The issuer's relative names, joined. */
  readonly issuer: string;
  /** Equal for editions of one list: those from the same key that cover the same certificates. */
  readonly series: string;
  /** Why it cannot be used as a complete list, if that is so (RFC 5280 §6.3.3). */
  readonly unusable: string | undefined;
  readonly serials: ReadonlySet<string>;
  readonly nextUpdate: number;
  readonly isSignedBy: (key: KeyObject) => boolean;
}

/** The parser's default stops at about two thousand entries. */
const LARGE = { berOptions: { maxNodes: 5_000_000, maxContentLength: 2 ** 28 } };

/** The digest of each signature algorithm, by OID: RSA, ECDSA, and EdDSA, which takes none. */
const DIGESTS = new Map([
  ['1.2.840.113549.1.1.5', 'sha1'],
  ['1.2.840.113549.1.1.11', 'sha256'],
  ['1.2.840.113549.1.1.12', 'sha384'],
  ['1.2.840.113549.1.1.13', 'sha512'],
  ['1.2.840.10045.4.1', 'sha1'],
  ['1.2.840.10045.4.3.2', 'sha256'],
  ['1.2.840.10045.4.3.3', 'sha384'],
  ['1.2.840.10045.4.3.4', 'sha512'],
  ['1.3.101.112', null],
  ['1.3.101.113', null],
]);

const SERIES_EXTENSIONS = new Set([asn.id_ce_authorityKeyIdentifier, asn.id_ce_issuingDistributionPoint]);

/** Every list in a PEM file, or the one in a DER file. Throws if there is none. */
export function parseRevocationLists(bytes: Buffer): RevocationList[] {
  const blocks = pemBlocks(bytes.toString('latin1'), 'CRL');
  return (blocks.length > 0 ? blocks : [bytes]).map((der) => {
    const list = AsnConvert.parse(der, asn.CertificateList, LARGE);
    const { issuer, revokedCertificates = [], nextUpdate, crlExtensions = [] } = list.tbsCertList;
    const naming = crlExtensions.filter(({ extnID }) => SERIES_EXTENSIONS.has(extnID));
    return {
      issuer: relativeNames(issuer).join(),
      series: naming
        .map(({ extnValue }) => Buffer.from(extnValue.buffer).toString('hex'))
        .sort()
        .join(),
      unusable: crlExtensions.map(whyUnusable).find(Boolean),
      serials: new Set(revokedCertificates.map(({ userCertificate }) => serialOf(userCertificate))),
      nextUpdate: nextUpdate?.getTime().getTime() ?? Number.POSITIVE_INFINITY,
      isSignedBy: (key) => verifySignature(list, key),
    };
  });
}

function verifySignature(
  { tbsCertListRaw, signatureAlgorithm, signature }: asn.CertificateList,
  key: KeyObject,
): boolean {
  const isPss = signatureAlgorithm.algorithm === RSA_PSS;
  const digest = isPss ? pssDigest(signatureAlgorithm) : DIGESTS.get(signatureAlgorithm.algorithm);
  if (digest === undefined || !tbsCertListRaw) return false;
  const options = { key, ...(isPss && { padding: constants.RSA_PKCS1_PSS_PADDING }) };
  try {
    return verify(digest, Buffer.from(tbsCertListRaw), options, Buffer.from(signature));
  } catch {
    // Node throws if the algorithm does not fit the type of key.
    return false;
  }
}

function whyUnusable({ extnID, extnValue, critical }: asn.Extension): string | undefined {
  if (extnID === asn.id_ce_deltaCRLIndicator) return 'a delta list';
  if (extnID === asn.id_ce_issuingDistributionPoint) {
    return AsnConvert.parse(extnValue, asn.IssuingDistributionPoint).indirectCRL ? 'an indirect list' : undefined;
  }
  return critical ? `a list with the unknown critical extension ${extnID}` : undefined;
}
