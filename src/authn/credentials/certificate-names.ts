import type { X509Certificate } from 'node:crypto';
import type { CallerEntry } from '../../config/registry.ts';
import { CALLER_URN } from '../../core/caller.ts';
import type { CertificateFields } from '../x509/fields.ts';

const ISSUED_TO = new RegExp(`^URI:${CALLER_URN}([\\w.-]{1,64}/[\\w.-]{1,64})$`);

/**
 * The index key of a `certs` entry. It includes the org, because only that org's CA may certify the name. It includes
 * the type of name, so that a DNS name spelled like a URI cannot avoid a CA's constraints on URIs.
 */
export function certificateKey({ san, cn, sha256 }: CallerEntry['certs'][number], { org }: { org: string }): string {
  if (san === undefined) return sha256 ?? `${org} cn ${cn}`;
  if (san.includes(':')) return `${org} uri ${san}`;
  return `${org} ${san.includes('@') ? 'email' : 'dns'} ${san.toLowerCase()}`;
}

/** The index keys of all names in a certificate from this org's CA. */
export function keysOf(org: string, { commonNames, altNames }: CertificateFields): string[] {
  return [
    ...commonNames.map((cn) => `${org} cn ${cn}`),
    ...altNames.flatMap(({ uniformResourceIdentifier: uri, rfc822Name: email, dNSName: dns }) => {
      if (uri) return `${org} uri ${uri}`;
      if (email) return `${org} email ${email.toLowerCase()}`;
      return dns ? `${org} dns ${dns.toLowerCase()}` : [];
    }),
  ];
}

/** The names in a certificate that no CA has vouched for, in lower case. Use them only for advice. */
export function unverifiedNames({ subject, subjectAltName = '' }: X509Certificate): string[] {
  const commonNames = textOf(subject)
    .split('\n')
    .filter((line) => line.startsWith('CN='));
  return [...commonNames, ...subjectAltName.split(', ')].map((name) => name.replace(/^\w+[=:]/, '').toLowerCase());
}

/** Despite its types, Node gives `undefined` for an empty name, which a SPIFFE certificate may have. */
export function textOf(name: string | undefined): string {
  return name ?? '';
}

/** The caller to which a certificate says that the gateway issued it. */
export function issuedTo({ subjectAltName = '' }: X509Certificate): string | undefined {
  return ISSUED_TO.exec(subjectAltName)?.[1];
}
