import type { X509Certificate } from 'node:crypto';
import type { Config } from '../../config/config.ts';
import type { Problems } from '../../config/problems.ts';
import type { OrgEntry } from '../../config/registry.ts';
import { messageOf } from '../../core/refusal.ts';
import type { CertificateChain } from '../peer.ts';
import { readCertificates } from '../pem.ts';
import type { Expiry } from '../trust.ts';
import type { RevocationList } from './crl.ts';
import { type CertificateFields, readCertificateFields } from './fields.ts';
import { isIssuedBy, type PathElement, pathError, signedPaths } from './path.ts';

/** A chain that an org's CA signed. The dates are left to be checked on each request. */
export interface ValidatedChain {
  readonly path: readonly X509Certificate[];
  readonly leaf: CertificateFields;
  /** When the first of the revocation lists that cover it goes out of date. */
  readonly listsExpire: number;
  /** Why it is no good in spite of the signatures. */
  readonly fault: string | undefined;
}

/** One org's CA certificates and revocation lists. Loaded on demand, with the ASN.1 libraries it needs. */
export class CertificateAuthority {
  readonly expiries: Expiry[] = [];
  /** Those that nothing else in the file signed. The rest are intermediates, held to the lists and limits above them. */
  readonly anchors: readonly X509Certificate[];
  readonly #lists = new Map<string, RevocationList[]>();
  readonly #fields = new WeakMap<X509Certificate, CertificateFields>();

  private constructor(
    readonly org: string,
    readonly certificates: readonly X509Certificate[],
  ) {
    this.anchors = certificates.filter(
      (own) => !certificates.some((other) => other.subject !== own.subject && isIssuedBy(own, other)),
    );
    for (const { subject, validTo } of certificates) {
      this.expiries.push({ kind: 'ca', name: `${org}: ${subject.replaceAll('\n', ', ')}`, at: Date.parse(validTo) });
    }
  }

  static async compile(config: Config, name: string, org: OrgEntry, problems: Problems): Promise<CertificateAuthority> {
    const setting = ['orgs', name, 'ca'];
    const authority = new CertificateAuthority(name, org.ca ? readCertificates(config, org.ca, setting, problems) : []);
    if (authority.certificates.some(({ ca }) => !ca)) {
      const right = 'expected only CA certificates; to trust one self-signed certificate, pin its sha256 under `certs`';
      problems.add(config.at(...setting), `${org.ca} holds a certificate that is not a CA; ${right}`);
    }
    for (const [index, file] of org.crl.entries()) await authority.#addLists(config, file, index, problems);
    return authority;
  }

  /** Each way in which this org's CA signed the chain; usually one or none. */
  validate({ leaf, intermediates }: CertificateChain): ValidatedChain[] {
    const sent = intermediates.filter((one) => !this.certificates.some(({ raw }) => raw.equals(one.raw)));
    // The search uses each intermediate once, so a renewed one must come before the one it replaces.
    const pool = [...this.certificates.filter((own) => !this.anchors.includes(own)), ...sent].sort(
      (a, b) => Date.parse(b.validTo) - Date.parse(a.validTo),
    );
    return this.anchors
      .flatMap((anchor) => [...signedPaths(leaf, [anchor], new Set(pool))])
      .map((path) => {
        const links = path.map((certificate) => this.#link(certificate));
        return this.#judge(leaf, links, pathError(links));
      });
  }

  /** A pinned certificate needs no signature, but its issuer can still revoke it. */
  validatePinned({ leaf }: CertificateChain): ValidatedChain {
    return this.#judge(leaf, [this.#link(leaf)], undefined);
  }

  #judge(leaf: X509Certificate, links: readonly PathElement[], fault: string | undefined): ValidatedChain {
    let listsExpire = Number.POSITIVE_INFINITY;
    let revoked: string | undefined;
    for (const [height, { fields }] of links.entries()) {
      const lists = this.#lists.get(fields.issuer.join());
      if (!lists) continue;
      listsExpire = Math.min(listsExpire, currentUntil(lists));
      if (lists.some(({ serials }) => serials.has(fields.serial))) {
        revoked ??= `${height === 0 ? 'it' : 'a CA above it'} has been revoked`;
      }
    }
    const path = links.map(({ certificate }) => certificate);
    return { path, leaf: this.#link(leaf).fields, listsExpire, fault: revoked ?? fault };
  }

  #link(certificate: X509Certificate): PathElement {
    const fields = this.#fields.get(certificate) ?? readCertificateFields(certificate);
    this.#fields.set(certificate, fields);
    return { certificate, fields };
  }

  async #addLists(config: Config, file: string, index: number, problems: Problems): Promise<void> {
    const setting = ['orgs', this.org, 'crl', index];
    const bytes = config.read(file, setting);
    if (!bytes) return;
    const { parseRevocationLists } = await import('./crl.ts');
    let lists: RevocationList[];
    try {
      lists = parseRevocationLists(bytes);
    } catch (error) {
      problems.add(
        config.at(...setting),
        `${file} is not a revocation list (${messageOf(error)}); expected PEM or DER`,
      );
      return;
    }

    for (const list of lists) {
      if (list.unusable) {
        problems.add(config.at(...setting), `${file} holds ${list.unusable}; expected the CA's own complete list`);
      }
      const signers = this.certificates.filter((own) => this.#link(own).fields.subject.join() === list.issuer);
      if (signers.length === 0) {
        // A list can only refuse, so one from an intermediate that clients send along is safe to take on trust.
        const advice = 'if it is from an intermediate, add that certificate to the file';
        problems.warn(config.at(...setting), `the issuer of ${file} is not in the ca of ${this.org}; ${advice}`);
      } else if (!(await Promise.all(signers.map((signer) => list.isSignedBy(signer)))).includes(true)) {
        problems.add(
          config.at(...setting),
          `${file} is not signed by the ca of ${this.org}; get the list from that CA`,
        );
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
