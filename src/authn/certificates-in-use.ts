import { DAY } from '../core/clock.ts';
import type { Registration } from './credential.ts';
import type { Expiry } from './trust.ts';

const MAX_PER_CALLER = 16;
/** A certificate with a shorter life is renewed by a program. It is always about to expire, so an alert is of no use. */
const SHORT_LIFE = 7 * DAY;

/** What a client certificate says of itself. The config has only a name or a fingerprint. */
export interface MatchedCertificate {
  readonly id: string;
  /** The index key of the `certs` entry that it matched. */
  readonly key: string;
  readonly notBefore: number;
  /** The earliest expiry in its chain. */
  readonly notAfter: number;
}

/** The authenticator sets `lastUsed` on each call. */
export interface CertificateUse {
  facts: MatchedCertificate;
  readonly firstUsed: number;
  lastUsed: number;
}

/** A certificate in use, as `/status` lists it. */
export interface CertificateStatus {
  readonly caller: string;
  readonly id: string;
  /** The id of the `certs` entry that it matched. */
  readonly entry: string;
  readonly expires: number;
  readonly lastUsed: number;
  readonly isShortLived: boolean;
}

/** The client certificates that this process has accepted. It outlives a reload. */
export class CertificatesInUse {
  readonly #byCaller = new Map<string, CertificateUse[]>();

  /** `registrationOf` gives the entry under which a certificate is accepted now, with the time when that ends. */
  list(registrationOf: (facts: MatchedCertificate) => Registration | undefined, now: number): CertificateStatus[] {
    return [...this.#byCaller].flatMap(([caller, uses]) => {
      const accepted = uses.flatMap((use) => {
        const entry = registrationOf(use.facts);
        return entry?.caller.id === caller && now < entry.expires ? { use, entry } : [];
      });
      return accepted
        .filter(({ use }) => !accepted.some((other) => replaces(other.use, use)))
        .map(({ use: { facts, lastUsed }, entry }) => ({
          caller,
          id: facts.id,
          entry: entry.id,
          expires: Math.min(facts.notAfter, entry.expires),
          lastUsed,
          isShortLived: facts.notAfter - facts.notBefore < SHORT_LIFE,
        }));
    });
  }

  add(caller: string, facts: MatchedCertificate, now: number): CertificateUse {
    const uses = this.#byCaller.get(caller) ?? [];
    const use = uses.find((known) => known.facts.id === facts.id) ?? { facts, firstUsed: now, lastUsed: now };
    Object.assign(use, { facts, lastUsed: now });
    const others = uses.filter((known) => known !== use).sort((a, b) => b.lastUsed - a.lastUsed);
    this.#byCaller.set(caller, [use, ...others].slice(0, MAX_PER_CALLER));
    return use;
  }

  keepCallers(exists: (caller: string) => boolean): void {
    for (const caller of this.#byCaller.keys()) if (!exists(caller)) this.#byCaller.delete(caller);
  }
}

/** A certificate is replaced by one that lasts longer, unless the caller still uses both, as on two machines. */
function replaces(newer: CertificateUse, older: CertificateUse): boolean {
  const isIdle = older.lastUsed < Math.max(newer.firstUsed, newer.lastUsed - DAY);
  return isIdle && newer.facts.notAfter > older.facts.notAfter;
}

/** The earliest expiry of each caller, so that the number of series does not depend on what callers send. */
export function clientExpiries(certificates: readonly CertificateStatus[]): Expiry[] {
  const latestFirst = certificates.filter(({ isShortLived }) => !isShortLived).sort((a, b) => b.expires - a.expires);
  const earliest = new Map(latestFirst.map(({ caller, expires }) => [caller, expires]));
  return [...earliest].map(([name, at]) => ({ kind: 'client', name, at }));
}
