import type { X509Certificate } from 'node:crypto';
import type { Config } from '../../config/config.ts';
import type { Problems } from '../../config/problems.ts';
import type { OrgEntry } from '../../config/registry.ts';
import { readCaFile } from '../../config/tls-files.ts';
import { messageOf } from '../../core/refusal.ts';
import type { CertificateChain } from '../peer.ts';
import type { Expiry } from '../trust.ts';
import { parseRevocationLists, type RevocationList } from './crl.ts';
import { type CertificateFields, fieldsOf } from './fields.ts';
import { isIssuedBy, pathError, signedPaths } from './path.ts';

/** A chain that an org's CA signed. The dates are left to be checked on each request. */
export interface ValidatedChain {
  readonly path: readonly X509Certificate[];
  readonly leaf: CertificateFields;
  /** When the first of the revocation lists that cover it goes out of date. */
  readonly crlExpires: number;
  /** Why it is invalid although its signatures are correct. */
  readonly error: string | undefined;
}

/** This module loads the ASN.1 libraries, so it is imported only if some org has a CA or a revocation list. */
export function compileAuthorities(config: Config, problems: Problems): CertificateAuthority[] {
  const authorities = config.registry.orgs
    .filter(({ ca, crl }) => ca !== undefined || crl.length > 0)
    .map((org) => new CertificateAuthority(config, org, problems));
  const firstUser = new Map<string, string>();
  for (const { org, anchors } of authorities) {
    for (const { fingerprint256 } of anchors) {
      const other = firstUser.get(fingerprint256) ?? org;
      firstUser.set(fingerprint256, other);
      if (other === org || ![org, other].some((name) => config.registry.org(name)?.external)) continue;
      const risk = 'so whoever runs it can pass as either; give each org a CA, or an intermediate, of its own';
      problems.warn(config.at('orgs', org, 'ca'), `${org} and ${other} trust the same CA, ${risk}`);
    }
  }
  return authorities;
}

/** One org's CA certificates and revocation lists. */
export class CertificateAuthority {
  readonly org: string;
  readonly certificates: readonly X509Certificate[];
  readonly expiries: Expiry[] = [];
  /** The certificates that no other in the file signed. The rest are validated as intermediates. */
  readonly anchors: readonly X509Certificate[];
  readonly #lists = new Map<string, RevocationList[]>();

  constructor(config: Config, { name: org, ca: caFile, crl }: OrgEntry, problems: Problems) {
    const setting = ['orgs', org, 'ca'];
    const certificates = readCaFile(config, caFile, setting, problems)?.certificates ?? [];
    if (certificates.some(({ ca }) => !ca)) {
      const advice =
        'expected only CA certificates; to trust one self-signed certificate, pin its sha256 under `certs`';
      problems.add(config.at(...setting), `${caFile} holds a certificate that is not a CA; ${advice}`);
    }
    this.org = org;
    this.certificates = certificates;
    this.anchors = certificates.filter(
      (own) => !certificates.some((other) => other.subject !== own.subject && isIssuedBy(own, other)),
    );
    for (const { subject, validTo } of certificates) {
      this.expiries.push({ kind: 'ca', name: `${org}: ${subject.replaceAll('\n', ', ')}`, at: Date.parse(validTo) });
    }
    for (const [index, file] of crl.entries()) this.#addLists(config, file, index, problems);
  }

  /** Each path from the leaf to one of this org's anchors; usually one or none. */
  validate({ leaf, intermediates }: CertificateChain): ValidatedChain[] {
    const sent = intermediates.filter((one) => !this.certificates.some(({ raw }) => raw.equals(one.raw)));
    // The search uses each intermediate once, so a renewed one must come before the one it replaces.
    const pool = [...this.certificates.filter((own) => !this.anchors.includes(own)), ...sent].sort(
      (a, b) => Date.parse(b.validTo) - Date.parse(a.validTo),
    );
    return this.anchors
      .flatMap((anchor) => [...signedPaths(leaf, [anchor], new Set(pool))])
      .map((path) => this.#checkRevocation(leaf, path, pathError(path)));
  }

  /** A pinned certificate needs no signature, but its issuer can still revoke it. */
  validatePinned({ leaf }: CertificateChain): ValidatedChain {
    return this.#checkRevocation(leaf, [leaf], undefined);
  }

  #checkRevocation(leaf: X509Certificate, path: readonly X509Certificate[], error: string | undefined): ValidatedChain {
    let crlExpires = Number.POSITIVE_INFINITY;
    let revoked: string | undefined;
    for (const [height, { issuer, serial }] of path.map(fieldsOf).entries()) {
      const lists = this.#lists.get(issuer.join());
      if (!lists) continue;
      crlExpires = Math.min(crlExpires, currentUntil(lists));
      if (lists.some(({ serials }) => serials.has(serial))) {
        revoked ??= `${height === 0 ? 'it' : 'a CA above it'} has been revoked`;
      }
    }
    return { path, leaf: fieldsOf(leaf), crlExpires, error: revoked ?? error };
  }

  #addLists(config: Config, file: string, index: number, problems: Problems): void {
    const setting = ['orgs', this.org, 'crl', index];
    const place = config.at(...setting);
    const bytes = config.read(file, setting);
    if (!bytes) return;
    let lists: RevocationList[];
    try {
      lists = parseRevocationLists(bytes);
    } catch (error) {
      problems.add(place, `${file} is not a revocation list (${messageOf(error)}); expected PEM or DER`);
      return;
    }

    for (const list of lists) {
      if (list.unusable) problems.add(place, `${file} holds ${list.unusable}; expected the CA's own complete list`);
      const signers = this.certificates.filter((own) => fieldsOf(own).subject.join() === list.issuer);
      if (signers.length === 0) {
        // It may be from an intermediate that only clients send. A list only revokes, so it is safe to use unverified.
        const advice = 'if it is from an intermediate, add that certificate to the file';
        problems.warn(place, `the issuer of ${file} is not in the ca of ${this.org}; ${advice}`);
      } else if (!signers.some(list.isSignedBy)) {
        problems.add(place, `${file} is not signed by the ca of ${this.org}; get the list from that CA`);
      }
      this.#lists.set(list.issuer, [...(this.#lists.get(list.issuer) ?? []), list]);
    }
    const at = currentUntil(lists);
    if (Number.isFinite(at)) this.expiries.push({ kind: 'crl', name: `${this.org}: ${file}`, at });
  }
}

/** A newer edition replaces an older one, but a CA that splits its list must keep every part current. */
function currentUntil(lists: readonly RevocationList[]): number {
  const latest = new Map<string, number>();
  for (const { issuer, series, nextUpdate } of lists) {
    latest.set(issuer + series, Math.max(nextUpdate, latest.get(issuer + series) ?? 0));
  }
  return Math.min(...latest.values());
}
