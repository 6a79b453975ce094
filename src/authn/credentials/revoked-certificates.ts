import type { X509Certificate } from 'node:crypto';
import type { CallerRegistry } from '../../config/registry.ts';
import { certificateKey, unverifiedNames } from './certificate-names.ts';

export interface Revocation {
  /** The id of the caller that had the certificate. */
  readonly caller: string;
  /** In the future during the overlap of a rotation. */
  readonly at: number;
}

/** The `revokedCerts` of all orgs. */
export class RevokedCertificates {
  /** By a certificate's id, or by the index key of a name. */
  readonly #revocations = new Map<string, Revocation[]>();
  readonly #names = new Set<string | undefined>();

  constructor({ orgs }: CallerRegistry) {
    for (const { name: org, revokedCerts } of orgs) {
      for (const { caller, at, id, ...name } of revokedCerts) {
        this.#names.add((name.san ?? name.cn)?.toLowerCase());
        const key = id ?? certificateKey(name, { org });
        this.#revocations.set(key, [...this.#under(key), { caller: `${org}/${caller}`, at }]);
      }
    }
  }

  /** The earliest revocation of a certificate. That of a name covers only the certificates issued until then. */
  find(ids: readonly string[], nameKeys: readonly string[] = [], issuedAt = 0): Revocation | undefined {
    const byName = nameKeys.flatMap((key) => this.#under(key)).filter(({ at }) => issuedAt <= at);
    return [...ids.flatMap((id) => this.#under(id)), ...byName].sort((a, b) => a.at - b.at)[0];
  }

  /** Whether any org has revoked one of the names in this certificate. */
  hasNameOf(certificate: X509Certificate): boolean {
    return unverifiedNames(certificate).some((name) => this.#names.has(name));
  }

  #under(key: string): Revocation[] {
    return this.#revocations.get(key) ?? [];
  }
}
