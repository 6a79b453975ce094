import type { KeyObject, X509Certificate } from 'node:crypto';
import type { Config } from '../../config/config.ts';
import { Problems } from '../../config/problems.ts';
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
  /** Whether the CA allowed the leaf's names, whatever the revocation lists say. */
  readonly isPathValid: boolean;
}

interface Signer {
  readonly subject: string;
  readonly key: KeyObject;
}

/** This module loads the ASN.1 libraries, so it is imported only if some org has a CA or a revocation list. */
export function compileAuthorities(
  config: Config,
  problems: Problems,
  inForce: readonly CertificateAuthority[] = [],
): CertificateAuthority[] {
  const byOrg = new Map(inForce.map((authority) => [authority.org, authority]));
  const authorities = config.registry.orgs
    .filter(({ name, ca, crl }) => ca !== undefined || crl.length > 0 || byOrg.has(name))
    .map((org) => new CertificateAuthority(config, org, problems, byOrg.get(org.name)));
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

/** One org's CA certificates and revocation lists. If one of its files is bad, it refuses all of the org's certificates. */
export class CertificateAuthority {
  readonly org: string;
  readonly certificates: readonly X509Certificate[];
  readonly expiries: Expiry[] = [];
  /** The certificates that no other in the file signed. The rest are validated as intermediates. */
  readonly anchors: readonly X509Certificate[];
  readonly #lists = new Map<string, RevocationList[]>();
  readonly #fault: string | undefined;

  /** Given `inForce`, it accepts no certificate that `inForce` refuses as untrusted or revoked. */
  constructor(config: Config, entry: OrgEntry, problems: Problems, inForce?: CertificateAuthority) {
    const org = entry.name;
    this.org = org;
    const own = new Problems();
    const listed = this.#readFiles({ ...config, read: (file, setting) => config.read(file, setting, own) }, entry, own);
    if (inForce) this.#keepRevocations(inForce);
    if (inForce && inForce.#fault && own.errors.length === 0) {
      own.add(config.at('orgs', org), 'its files are good again, but the rest of the config is invalid');
    }
    for (const error of own.errors) problems.fault(error, `all certificates of ${org} are refused: ${error.message}`);
    problems.warnings.push(...own.warnings);
    this.#fault = own.errors.length > 0 ? "the gateway cannot use its org's CA or revocation list" : undefined;

    const certificates = listed.filter(({ raw }) => inForce?.certificates.some((old) => old.raw.equals(raw)) ?? true);
    this.certificates = certificates;
    this.anchors = certificates.filter(
      (one) => !certificates.some((other) => other.subject !== one.subject && isIssuedBy(one, other)),
    );
    const expiryOf = ({ subject, validTo }: X509Certificate): Expiry => ({
      kind: 'ca',
      name: `${org}: ${nameOf(subject)}`,
      at: Date.parse(validTo),
    });
    this.expiries.unshift(...certificates.map(expiryOf));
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
    return {
      path,
      leaf: fieldsOf(leaf),
      crlExpires,
      error: revoked ?? this.#fault ?? error,
      isPathValid: error === undefined,
    };
  }

  /** Adds the org's revocation lists, and returns its CA certificates. */
  #readFiles(config: Config, { ca: caFile, crl }: OrgEntry, problems: Problems): X509Certificate[] {
    const setting = ['orgs', this.org, 'ca'];
    const certificates = readCaFile(config, caFile, setting, problems)?.certificates ?? [];
    if (certificates.some(({ ca }) => !ca)) {
      const advice =
        'expected only CA certificates; to trust one self-signed certificate, pin its sha256 under `certs`';
      problems.add(config.at(...setting), `${caFile} holds a certificate that is not a CA; ${advice}`);
    }
    try {
      // Node accepts some certificates whose fields or key it cannot read later.
      const signers = certificates.map((one) => ({ subject: fieldsOf(one).subject.join(), key: one.publicKey }));
      for (const [index, file] of crl.entries()) this.#addLists(config, file, index, signers, problems);
      return certificates;
    } catch (error) {
      problems.add(config.at(...setting), `${caFile} holds a certificate that cannot be read (${messageOf(error)})`);
      return [];
    }
  }

  /** Keeps each list of `inForce`, unless a new edition has all of its entries. */
  #keepRevocations(inForce: CertificateAuthority): void {
    for (const [issuer, lists] of inForce.#lists) {
      const current = this.#lists.get(issuer) ?? [];
      const isReplaced = (old: RevocationList): boolean =>
        current.some(
          ({ series, serials }) => series === old.series && [...old.serials].every((one) => serials.has(one)),
        );
      this.#lists.set(issuer, [...current, ...lists.filter((old) => !isReplaced(old))]);
    }
  }

  #addLists(config: Config, file: string, index: number, known: readonly Signer[], problems: Problems): void {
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
      const signers = known.filter(({ subject }) => subject === list.issuer);
      if (signers.length === 0) {
        // It may be from an intermediate that only clients send. A list only revokes, so it is safe to use unverified.
        const advice = 'if it is from an intermediate, add that certificate to the file';
        problems.warn(place, `the issuer of ${file} is not in the ca of ${this.org}; ${advice}`);
      } else if (!signers.some(({ key }) => list.isSignedBy(key))) {
        problems.add(place, `${file} is not signed by the ca of ${this.org}; get the list from that CA`);
      }
      this.#lists.set(list.issuer, [...(this.#lists.get(list.issuer) ?? []), list]);
    }
    const at = currentUntil(lists);
    if (Number.isFinite(at)) this.expiries.push({ kind: 'crl', name: `${this.org}: ${file}`, at });
  }
}

/** Despite its types, Node gives `undefined` for an empty name. */
function nameOf(subject: string | undefined): string {
  return subject?.replaceAll('\n', ', ') ?? '';
}

/** A newer edition replaces an older one, but a CA that splits its list must keep every part current. */
function currentUntil(lists: readonly RevocationList[]): number {
  const latest = new Map<string, number>();
  for (const { issuer, series, nextUpdate } of lists) {
    latest.set(issuer + series, Math.max(nextUpdate, latest.get(issuer + series) ?? 0));
  }
  return Math.min(...latest.values());
}
