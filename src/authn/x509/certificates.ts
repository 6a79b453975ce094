import type { X509Certificate } from 'node:crypto';
import { messageOf, quote, Refusal } from '../../core/refusal.ts';
import { badCredential, type Registration, requireUnexpired } from '../credential.ts';
import { growingCache } from '../growing-cache.ts';
import type { CertificateChain } from '../peer.ts';
import type { CertificateAuthority, ValidatedChain } from './authority.ts';
import type { CertificateFields } from './fields.ts';
import { weakKeyIn } from './strength.ts';

/** A recognised certificate. `expires` is the earliest end among its chain and its registration. */
interface Recognised extends Registration {
  readonly begins: number;
  readonly listsExpire: number;
}

export interface CertificateEntry {
  readonly san?: string | undefined;
  readonly cn?: string | undefined;
  readonly sha256?: string | undefined;
}

/**
 * What a `certs` entry is filed under. Names are filed by org, whose CA alone vouches for them, and by form, so that a
 * DNS name spelled like a URI cannot slip past a CA's constraints on URIs.
 */
export function certificateKey(org: string, { san, cn, sha256 }: CertificateEntry): string {
  if (san === undefined) return sha256 ?? `${org} cn ${cn}`;
  if (san.includes(':')) return `${org} uri ${san}`;
  return `${org} ${san.includes('@') ? 'email' : 'dns'} ${san.toLowerCase()}`;
}

function keysOf(org: string, { commonNames, altNames }: CertificateFields): string[] {
  return [
    ...commonNames.map((cn) => `${org} cn ${cn}`),
    ...altNames.flatMap(({ uniformResourceIdentifier: uri, rfc822Name: email, dNSName: dns }) => {
      if (uri) return `${org} uri ${uri}`;
      if (email) return `${org} email ${email.toLowerCase()}`;
      return dns ? `${org} dns ${dns.toLowerCase()}` : [];
    }),
  ];
}

/** Finds the caller behind a client certificate. Signatures are checked once for each chain, dates every time. */
export class CertificateVerifier {
  readonly #bySubject = new Map<string, CertificateAuthority[]>();
  readonly #verdicts = growingCache<Recognised | Refusal>(20_000);

  constructor(
    private readonly registrations: ReadonlyMap<string, Registration>,
    private readonly authorities: ReadonlyMap<string, CertificateAuthority>,
  ) {
    for (const authority of authorities.values()) {
      for (const { subject } of authority.certificates) {
        const named = this.#bySubject.get(foldName(subject)) ?? [];
        named.push(authority);
        this.#bySubject.set(foldName(subject), named);
      }
    }
  }

  /** Throws a refusal, or returns the caller and how long this answer holds. */
  verify(chain: CertificateChain, now: number): Registration {
    const verdict = this.#verdicts.get(chain.id) ?? this.#judge(chain);
    this.#verdicts.set(chain.id, verdict);
    if (verdict instanceof Refusal) throw verdict;

    const { account, begins, expires, listsExpire } = verdict;
    if (now < begins)
      throw badCredential(`the client certificate is not valid until ${new Date(begins).toISOString()}`);
    requireUnexpired('the client certificate', expires, now);
    if (now >= listsExpire) {
      throw new Refusal('issuer_unavailable', 'the client certificate cannot be checked for revocation', {
        detail: `a revocation list of ${account.caller.org} ran out at ${new Date(listsExpire).toISOString()}`,
        fix: `put a current list in orgs.${account.caller.org}.crl`,
        retryAfterSeconds: 60,
      });
    }
    return { account, expires: Math.min(expires, listsExpire) };
  }

  #judge(chain: CertificateChain): Recognised | Refusal {
    const refuse = (why: string, fix?: string, more = ''): Refusal => {
      const [subject, issuer] = [chain.leaf.subject, chain.leaf.issuer].map((name) => quote(textOf(name)));
      const detail = `${subject} from ${issuer}, sha256 ${chain.fingerprint}${more}`;
      return badCredential(`the client certificate is not accepted: ${why}`, { detail, fix });
    };
    try {
      return this.#pinned(chain, refuse) ?? this.#named(chain, refuse);
    } catch (error) {
      return refuse('it cannot be read', undefined, `: ${messageOf(error)}`);
    }
  }

  #pinned(chain: CertificateChain, refuse: (why: string) => Refusal): Recognised | Refusal | undefined {
    const pin = this.registrations.get(chain.fingerprint);
    if (!pin) return undefined;
    const weakKey = weakKeyIn(chain.leaf);
    if (weakKey) return refuse(`it has ${weakKey}`);
    const vouched = this.authorities.get(pin.account.caller.org)?.validatePinned(chain);
    return vouched?.fault ? refuse(vouched.fault) : recognise(pin, [chain.leaf], vouched?.listsExpire);
  }

  #named(chain: CertificateChain, refuse: (why: string, fix?: string) => Refusal): Recognised | Refusal {
    const issuers = [chain.leaf, ...chain.intermediates].map(({ issuer }) => foldName(issuer));
    const authorities = new Set(issuers.flatMap((issuer) => this.#bySubject.get(issuer) ?? []));
    const signed = [...authorities].flatMap((authority) =>
      authority
        .validate(chain)
        .map((vouched): ValidatedChain & { org: string } => ({ ...vouched, org: authority.org })),
    );
    const [first] = signed;
    if (!first) {
      return refuse(
        'no trusted CA signed it, or an intermediate was not sent',
        "set its org's `ca`, or pin its sha256",
      );
    }
    const sound = signed.filter(({ fault }) => fault === undefined);
    if (first.fault !== undefined && sound.length === 0) return refuse(first.fault);

    const found = sound.flatMap(({ org, leaf, path, listsExpire }) =>
      keysOf(org, leaf)
        .flatMap((key) => this.registrations.get(key) ?? [])
        .map((registration) => recognise(registration, path, listsExpire)),
    );
    const [longest] = found.toSorted((a, b) => b.expires - a.expires);
    if (!longest) return refuse('it names no caller', `add its san or cn to a caller of ${first.org}`);
    const callers = new Set(found.map(({ account }) => account.caller.id));
    if (callers.size === 1) return longest;
    return refuse('it names more than one caller', `keep it under only one of ${[...callers].join(', ')}`);
  }
}

function recognise(
  { account, expires }: Registration,
  path: readonly X509Certificate[],
  listsExpire = Number.POSITIVE_INFINITY,
): Recognised {
  const begins = Math.max(...path.map(({ validFrom }) => Date.parse(validFrom)));
  const ends = Math.min(expires, ...path.map(({ validTo }) => Date.parse(validTo)));
  if (Number.isNaN(begins + ends)) throw new Error('it has a malformed date');
  return { account, begins, expires: ends, listsExpire };
}

/** Whatever its types say, Node gives no text at all for an empty name, which SPIFFE certificates may have. */
function textOf(name: string | undefined): string {
  return name ?? '';
}

function foldName(name: string): string {
  return textOf(name).replace(/\s+/g, '').toLowerCase();
}
