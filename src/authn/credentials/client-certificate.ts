import type { X509Certificate } from 'node:crypto';
import type { Config } from '../../config/config.ts';
import { certificateId } from '../../config/credential-id.ts';
import type { Problems } from '../../config/problems.ts';
import type { CallerRegistry } from '../../config/registry.ts';
import { type Attempt, orgOf } from '../../core/caller.ts';
import { messageOf, quote, Refusal, type RefusalOptions } from '../../core/refusal.ts';
import { attemptWith, claimToBe } from '../attempt.ts';
import type { MatchedCertificate } from '../certificates-in-use.ts';
import { badCredential, callerPath, indexCredentials, type Registration, requireUnexpired } from '../credential.ts';
import { growingCache } from '../growing-cache.ts';
import type { AuthRequest, CertificateChain } from '../peer.ts';
import type { TrustedProxies } from '../proxies.ts';
import type { CertificateAuthority, ValidatedChain } from '../x509/authority.ts';
import { weakKeyIn } from '../x509/strength.ts';
import { certificateKey, issuedTo, keysOf, textOf } from './certificate-names.ts';
import { twinFingerprint } from './ecdsa-twin.ts';
import type { CredentialKind, VerifiedCredential, VerifyContext } from './kind.ts';
import { type Revocation, RevokedCertificates } from './revoked-certificates.ts';

/** A chain that identifies a caller. `expires` is the earliest expiry of its certificates and its registration. */
interface Match extends Registration {
  readonly certificate: MatchedCertificate;
  readonly crlExpires: number;
  /** One that was still in the future when the chain was matched. */
  readonly revocation?: Revocation | undefined;
}

/** A chain that the CA of this org signed, with the index keys of its names. */
interface SignedChain extends ValidatedChain {
  readonly org: string;
  readonly keys: readonly string[];
}

const AFTER_REVOCATION =
  'none: this certificate must stay refused. If its holder should have access, it needs a new one';

/** Client certificates, pinned by fingerprint or signed by an org's CA. Signatures are checked once for each chain. */
export class ClientCertificates implements CredentialKind<CertificateChain> {
  readonly #registrations: ReadonlyMap<string, Registration>;
  readonly #registry: CallerRegistry;
  readonly #revoked: RevokedCertificates;
  readonly #byOrg = new Map<string, CertificateAuthority>();
  readonly #bySubject = new Map<string, CertificateAuthority[]>();
  readonly #results = growingCache<Match | Refusal>(20_000);
  /** While the config is invalid: the certificates of the last valid one. */
  readonly #lastValid: ClientCertificates | undefined;

  /** Given `inForce`, it accepts a certificate only as the caller that the last valid config took it for. */
  constructor(
    config: Config,
    problems: Problems,
    authorities: readonly CertificateAuthority[],
    private readonly proxies: TrustedProxies,
    inForce?: ClientCertificates,
  ) {
    this.#lastValid = inForce && (inForce.#lastValid ?? inForce);
    this.#registry = config.registry;
    this.#revoked = new RevokedCertificates(config.registry);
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
    const now = clock();
    const result = this.#results.get(chain.id) ?? this.#matchWithinLastValid(chain, now);
    this.#results.set(chain.id, result);
    if (result instanceof Refusal) throw result;

    const { caller, id, certificate, expires, crlExpires, revocation } = result;
    const { notBefore } = certificate;
    const attempt = attemptWith(result);
    if (revocation && now >= revocation.at) throw refuseRevoked(chain, revocation);
    if (now < notBefore) {
      throw badCredential(`the client certificate is not valid until ${new Date(notBefore).toISOString()}`, {
        attempt,
      });
    }
    requireUnexpired('the client certificate', expires, now, attempt);
    if (now >= crlExpires) {
      throw new Refusal('issuer_unavailable', 'the client certificate cannot be checked for revocation', {
        detail: `a revocation list of ${caller.org} ran out at ${new Date(crlExpires).toISOString()}`,
        fix: `put a current list in orgs.${caller.org}.crl`,
        retryAfterSeconds: 60,
        attempt,
      });
    }
    const { fingerprint } = chain;
    return {
      caller,
      id,
      expires: Math.min(expires, crlExpires, revocation?.at ?? expires),
      fingerprint,
      certificate,
      scheme: { kind: 'mtls' },
      label: 'certificate',
    };
  }

  /** The entry that a certificate matched earlier, if the config still has it. A revocation shortens its life. */
  registrationOf({ id, key, notBefore }: MatchedCertificate): Registration | undefined {
    const registration = this.#registrations.get(key);
    const revokedAt = this.#revoked.find([id], [key], notBefore)?.at ?? Number.POSITIVE_INFINITY;
    return registration && { ...registration, expires: Math.min(registration.expires, revokedAt) };
  }

  /** A removal can add access: without its pin, or its org's `revokedCerts`, a certificate may match another caller. */
  #matchWithinLastValid(chain: CertificateChain, now: number): Match | Refusal {
    const match = this.#match(chain, now);
    if (match instanceof Refusal || !this.#lastValid) return match;
    const before = this.#lastValid.#match(chain, now);
    if (before instanceof Refusal) return before;
    if (before.caller.id !== match.caller.id) {
      return refuse(chain, 'its entry has been removed', {
        fix: `it can match ${match.caller.id} only once the config is valid; run \`a2a-gateway check\``,
        attempt: attemptWith(before),
      });
    }
    const [revocation] = [match, before].flatMap((one) => one.revocation ?? []).sort((a, b) => a.at - b.at);
    return { ...match, revocation, expires: Math.min(match.expires, before.expires) };
  }

  #match(chain: CertificateChain, now: number): Match | Refusal {
    try {
      const pin = this.#registrations.get(chain.fingerprint);
      const signed = pin ? [] : this.#signedChains(chain);
      const revocation = this.#revocationOf(chain, signed);
      if (revocation && now >= revocation.at) return refuseRevoked(chain, revocation);
      const match = pin ? this.#matchPinned(chain, pin) : this.#matchByName(chain, signed);
      return match instanceof Refusal ? match : { ...match, revocation };
    } catch (error) {
      return refuse(chain, 'it cannot be read', { detail: messageOf(error) });
    }
  }

  #signedChains(chain: CertificateChain): SignedChain[] {
    const issuers = [chain.leaf, ...chain.intermediates].map(({ issuer }) => foldName(issuer));
    const authorities = new Set(issuers.flatMap((issuer) => this.#bySubject.get(issuer) ?? []));
    return [...authorities].flatMap((authority) => {
      const { org } = authority;
      return authority.validate(chain).map((validated) => ({ ...validated, org, keys: keysOf(org, validated.leaf) }));
    });
  }

  #revocationOf({ leaf, fingerprint }: CertificateChain, signed: readonly SignedChain[]): Revocation | undefined {
    const twins = signed.flatMap(({ path }) => twinFingerprint(leaf, path[1]) ?? []);
    const nameKeys = signed.flatMap(({ keys, isPathValid }) => (isPathValid ? keys : []));
    return this.#revoked.find([fingerprint, ...twins].map(certificateId), nameKeys, Date.parse(leaf.validFrom));
  }

  #matchPinned(chain: CertificateChain, pin: Registration): Match | Refusal {
    const attempt = attemptWith(pin);
    const weakKey = weakKeyIn(chain.leaf);
    if (weakKey) return refuse(chain, `it has ${weakKey}`, { attempt });
    const validated = this.#byOrg.get(pin.caller.org)?.validatePinned(chain);
    if (validated?.error) return refuse(chain, validated.error, { attempt });
    return toMatch(chain, chain.fingerprint, pin, [chain.leaf], validated?.crlExpires);
  }

  #matchByName(chain: CertificateChain, signed: readonly SignedChain[]): Match | Refusal {
    const valid = signed.filter(({ error }) => error === undefined);
    // The gateway pins each certificate that it issues, so one that has no pin was revoked or replaced.
    const holder = issuedTo(chain.leaf);
    if (holder !== undefined) {
      const isGenuine = valid.some(({ org }) => org === orgOf(holder));
      return refuse(chain, 'it has been revoked', {
        detail: 'a certificate from this gateway works only while a caller lists its sha256',
        fix: AFTER_REVOCATION,
        attempt: isGenuine ? { caller: holder, org: orgOf(holder) } : claimToBe(this.#registry, holder),
      });
    }
    const [first] = signed;
    if (!first) {
      // A pin overrides the revocation of a name.
      const fix = this.#revoked.hasNameOf(chain.leaf)
        ? "it has a name that is under `revokedCerts`, so do not pin it; check its org's `ca` and its intermediates"
        : "set its org's `ca`, or pin its sha256; `a2a-gateway check` shows whether that file can be used";
      return refuse(chain, 'no trusted CA signed it, or an intermediate was not sent', { fix });
    }
    if (first.error !== undefined && valid.length === 0) {
      return refuse(chain, first.error, { attempt: this.#attemptWithInvalid(first) });
    }

    const found = valid.flatMap(({ keys, path, crlExpires }) =>
      keys.flatMap((key) => {
        const registration = this.#registrations.get(key);
        return registration ? toMatch(chain, key, registration, path, crlExpires) : [];
      }),
    );
    const [longest] = found.toSorted((a, b) => b.expires - a.expires);
    const { org } = valid[0] ?? first;
    const attempt = { org };
    if (!longest)
      return refuse(chain, 'it names no caller', { fix: `add its san or cn to a caller of ${org}`, attempt });
    const callers = new Set(found.map(({ caller }) => caller.id));
    if (callers.size === 1) return longest;
    const fix = `keep it under only one of ${[...callers].join(', ')}`;
    return refuse(chain, 'it names more than one caller', { fix, attempt });
  }

  /** In an invalid path, the org's CA may not have allowed the names. The caller is then only a claim. */
  #attemptWithInvalid({ org, keys, isPathValid }: SignedChain): Attempt {
    const [named] = keys.flatMap((key) => this.#registrations.get(key) ?? []);
    return isPathValid ? { org, caller: named?.caller.id } : { org, claimedCaller: named?.caller.id };
  }
}

function refuse({ leaf, fingerprint }: CertificateChain, why: string, options: RefusalOptions): Refusal {
  const [subject, issuer] = [leaf.subject, leaf.issuer].map((name) => quote(textOf(name)));
  return badCredential(`the client certificate is not accepted: ${why}`, {
    ...options,
    detail: `${subject} from ${issuer}, sha256 ${fingerprint}${options.detail ? `: ${options.detail}` : ''}`,
    attempt: { ...options.attempt, credentialIds: [certificateId(fingerprint)] },
  });
}

function refuseRevoked(chain: CertificateChain, { caller, at }: Revocation): Refusal {
  const org = orgOf(caller);
  return refuse(chain, 'it has been revoked', {
    detail: `revoked at ${new Date(at).toISOString()}`,
    fix: `${AFTER_REVOCATION}, issued after the revocation`,
    attempt: { caller, org },
  });
}

function toMatch(
  { fingerprint }: CertificateChain,
  key: string,
  { caller, expires }: Registration,
  path: readonly X509Certificate[],
  crlExpires = Number.POSITIVE_INFINITY,
): Match {
  const notBefore = Math.max(...path.map(({ validFrom }) => Date.parse(validFrom)));
  const notAfter = Math.min(...path.map(({ validTo }) => Date.parse(validTo)));
  if (Number.isNaN(notBefore + notAfter)) throw new Error('it has a malformed date');
  const id = certificateId(fingerprint);
  return {
    caller,
    id,
    certificate: { id, key, notBefore, notAfter },
    expires: Math.min(expires, notAfter),
    crlExpires,
  };
}

function foldName(name: string): string {
  return textOf(name).replace(/\s+/g, '').toLowerCase();
}
