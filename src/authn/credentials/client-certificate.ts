import type { X509Certificate } from 'node:crypto';
import type { Config } from '../../config/config.ts';
import type { Problems } from '../../config/problems.ts';
import type { CallerEntry } from '../../config/registry.ts';
import { messageOf, quote, Refusal } from '../../core/refusal.ts';
import { badCredential, callerPath, indexCredentials, type Registration, requireUnexpired } from '../credential.ts';
import { growingCache } from '../growing-cache.ts';
import type { AuthRequest, CertificateChain } from '../peer.ts';
import type { TrustedProxies } from '../proxies.ts';
import type { CertificateAuthority } from '../x509/authority.ts';
import type { CertificateFields } from '../x509/fields.ts';
import { weakKeyIn } from '../x509/strength.ts';
import type { CredentialKind, VerifiedCredential, VerifyContext } from './kind.ts';

/** A chain that identifies a caller. `expires` is the earliest expiry of its certificates and its registration. */
interface Match extends Registration {
  readonly notBefore: number;
  readonly crlExpires: number;
}

/**
 * The index key of a `certs` entry. It includes the org, because only that org's CA may certify the name. It includes
 * the type of name, so that a DNS name spelled like a URI cannot avoid a CA's constraints on URIs.
 */
function certificateKey({ san, cn, sha256 }: CallerEntry['certs'][number], { org }: CallerEntry): string {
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

/** Client certificates, pinned by fingerprint or signed by an org's CA. Signatures are checked once for each chain. */
export class ClientCertificates implements CredentialKind<CertificateChain> {
  readonly #registrations: ReadonlyMap<string, Registration>;
  readonly #byOrg = new Map<string, CertificateAuthority>();
  readonly #bySubject = new Map<string, CertificateAuthority[]>();
  readonly #results = growingCache<Match | Refusal>(20_000);

  constructor(
    config: Config,
    problems: Problems,
    authorities: readonly CertificateAuthority[],
    private readonly proxies: TrustedProxies,
  ) {
    this.#registrations = indexCredentials(config, problems, 'certs', certificateKey);
    for (const caller of config.registry.orgs.flatMap(({ ca, callers }) => (ca === undefined ? callers : []))) {
      if (caller.certs.every(({ sha256 }) => sha256 !== undefined)) continue;
      const message = `no CA vouches for the names of ${caller.id}; set its org's \`ca\`, or pin a sha256`;
      problems.add(config.at(...callerPath(caller), 'certs'), message);
    }
    for (const authority of authorities) {
      this.#byOrg.set(authority.org, authority);
      for (const { subject } of authority.certificates) {
        const named = this.#bySubject.get(foldName(subject)) ?? [];
        named.push(authority);
        this.#bySubject.set(foldName(subject), named);
      }
    }
  }

  read(request: AuthRequest): CertificateChain[] {
    const chain = this.proxies.chainOf(request);
    return chain ? [chain] : [];
  }

  async verify(chain: CertificateChain, { clock }: Pick<VerifyContext, 'clock'>): Promise<VerifiedCredential> {
    const result = this.#results.get(chain.id) ?? this.#match(chain);
    this.#results.set(chain.id, result);
    if (result instanceof Refusal) throw result;

    const { caller, notBefore, expires, crlExpires } = result;
    const now = clock();
    if (now < notBefore) {
      throw badCredential(`the client certificate is not valid until ${new Date(notBefore).toISOString()}`);
    }
    requireUnexpired('the client certificate', expires, now);
    if (now >= crlExpires) {
      throw new Refusal('issuer_unavailable', 'the client certificate cannot be checked for revocation', {
        detail: `a revocation list of ${caller.org} ran out at ${new Date(crlExpires).toISOString()}`,
        fix: `put a current list in orgs.${caller.org}.crl`,
        retryAfterSeconds: 60,
      });
    }
    const { fingerprint } = chain;
    return {
      caller,
      expires: Math.min(expires, crlExpires),
      fingerprint,
      scheme: { kind: 'mtls' },
      label: 'certificate',
    };
  }

  #match(chain: CertificateChain): Match | Refusal {
    const refuse = (why: string, fix?: string, more = ''): Refusal => {
      const [subject, issuer] = [chain.leaf.subject, chain.leaf.issuer].map((name) => quote(textOf(name)));
      const detail = `${subject} from ${issuer}, sha256 ${chain.fingerprint}${more}`;
      return badCredential(`the client certificate is not accepted: ${why}`, { detail, fix });
    };
    try {
      return this.#matchPinned(chain, refuse) ?? this.#matchByName(chain, refuse);
    } catch (error) {
      return refuse('it cannot be read', undefined, `: ${messageOf(error)}`);
    }
  }

  #matchPinned(chain: CertificateChain, refuse: (why: string) => Refusal): Match | Refusal | undefined {
    const pin = this.#registrations.get(chain.fingerprint);
    if (!pin) return undefined;
    const weakKey = weakKeyIn(chain.leaf);
    if (weakKey) return refuse(`it has ${weakKey}`);
    const validated = this.#byOrg.get(pin.caller.org)?.validatePinned(chain);
    return validated?.error ? refuse(validated.error) : toMatch(pin, [chain.leaf], validated?.crlExpires);
  }

  #matchByName(chain: CertificateChain, refuse: (why: string, fix?: string) => Refusal): Match | Refusal {
    const issuers = [chain.leaf, ...chain.intermediates].map(({ issuer }) => foldName(issuer));
    const authorities = new Set(issuers.flatMap((issuer) => this.#bySubject.get(issuer) ?? []));
    const signed = [...authorities].flatMap((authority) =>
      authority.validate(chain).map((validated) => ({ ...validated, org: authority.org })),
    );
    const [first] = signed;
    if (!first) {
      return refuse(
        'no trusted CA signed it, or an intermediate was not sent',
        "set its org's `ca`, or pin its sha256; `a2a-gateway check` shows whether that file can be used",
      );
    }
    const valid = signed.filter(({ error }) => error === undefined);
    if (first.error !== undefined && valid.length === 0) return refuse(first.error);

    const found = valid.flatMap(({ org, leaf, path, crlExpires }) =>
      keysOf(org, leaf)
        .flatMap((key) => this.#registrations.get(key) ?? [])
        .map((registration) => toMatch(registration, path, crlExpires)),
    );
    const [longest] = found.toSorted((a, b) => b.expires - a.expires);
    if (!longest) return refuse('it names no caller', `add its san or cn to a caller of ${first.org}`);
    const callers = new Set(found.map(({ caller }) => caller.id));
    if (callers.size === 1) return longest;
    return refuse('it names more than one caller', `keep it under only one of ${[...callers].join(', ')}`);
  }
}

function toMatch(
  { caller, expires }: Registration,
  path: readonly X509Certificate[],
  crlExpires = Number.POSITIVE_INFINITY,
): Match {
  const notBefore = Math.max(...path.map(({ validFrom }) => Date.parse(validFrom)));
  const ends = Math.min(expires, ...path.map(({ validTo }) => Date.parse(validTo)));
  if (Number.isNaN(notBefore + ends)) throw new Error('it has a malformed date');
  return { caller, notBefore, expires: ends, crlExpires };
}

/** Despite its types, Node gives `undefined` for an empty name, which a SPIFFE certificate may have. */
function textOf(name: string | undefined): string {
  return name ?? '';
}

function foldName(name: string): string {
  return textOf(name).replace(/\s+/g, '').toLowerCase();
}
