import type {
  Card,
  SchemeRequirement,
  SecurityRequirement,
  SecurityRequirements,
  SecurityScheme,
} from '../a2a/card.ts';
import { asksForNothing, canReplaceKey, DEFAULT_SCHEMES, isKeyScheme, meetsScheme } from '../a2a/security.ts';
import type { PublishedIssuer } from '../authn/external-issuer.ts';
import { allowRule } from '../config/config.ts';
import type { CardContext } from './urls.ts';

/** A credential that the published card offers. There is one OAuth2 scheme for each issuer. */
export type PublishedScheme =
  | Exclude<SecurityScheme, { kind: 'oauth2' }>
  | { readonly kind: 'oauth2'; readonly issuer: PublishedIssuer | undefined };

/** Scopes by scheme name. A caller must meet every entry. */
export type PublishedRequirement = ReadonlyMap<string, readonly string[]>;

/** A `SchemeRequirement` as it will be published. `name` is changed if another credential already has it. */
type Candidate = Omit<SchemeRequirement, 'scheme'> & { readonly credential: PublishedScheme };

/** What an external org may send in place of the keys in an alternative. */
type Replacement = typeof TOKEN | typeof CERTIFICATE;
const TOKEN = { kind: 'oauth2' } as const;
const CERTIFICATE = DEFAULT_SCHEMES.mtls.scheme;

/** Turns what an agent's card asks for into what a caller of the gateway really needs. */
export class PublishedSecurity {
  /** By name, each with every scope that is asked of it. Complete once all requirements have been published. */
  readonly schemes = new Map<string, { readonly credential: PublishedScheme; readonly scopes: Set<string> }>();
  readonly hasExternalOrg: boolean;
  readonly #names = new Map<string, string>();
  readonly #issuers: readonly PublishedIssuer[];
  readonly #seesCertificates: boolean;
  readonly #allowsAnonymous: boolean;

  constructor({ config, agent }: CardContext, issuers: readonly PublishedIssuer[]) {
    this.#issuers = issuers;
    this.hasExternalOrg = config.registry.orgs.some(({ external }) => external);
    this.#seesCertificates = typeof config.tls === 'object' || config.trustedProxies?.certificateHeader !== undefined;
    this.#allowsAnonymous = allowRule(config, agent, 'anonymous') !== undefined;
  }

  /** If the card declares no security, a credential is still required unless a rule allows `anonymous`. */
  forAgent({ requirements }: Card): PublishedRequirement[] {
    if (!asksForNothing(requirements)) return this.#publish(requirements);
    const declared = requirements.filter((alternative) => alternative.length > 0);
    const published = this.#publish([...declared, ...Object.values(DEFAULT_SCHEMES).map((scheme) => [scheme])]);
    return this.#allowsAnonymous ? [...published, new Map()] : published;
  }

  forSkill(requirements: SecurityRequirements): PublishedRequirement[] {
    return asksForNothing(requirements) ? [] : this.#publish(requirements);
  }

  #publish(requirements: SecurityRequirements): PublishedRequirement[] {
    const variantsWith = (replacement?: Replacement): Candidate[][] =>
      requirements.flatMap((alternative) => this.#variants(alternative, replacement));
    const replacements = this.hasExternalOrg ? [undefined, TOKEN, CERTIFICATE] : [undefined];
    const usable = replacements.flatMap(variantsWith).filter((all) => all.every((one) => this.#canVerify(one)));
    // If no alternative can be met, they are published anyway. An empty list would make the agent look open.
    const published = (usable.length > 0 ? usable : variantsWith()).map((variant) => this.#toRequirement(variant));
    return [...new Map(published.map((one) => [JSON.stringify([...one].toSorted(byName)), one])).values()];
  }

  /** The ways to meet one alternative: as it is written, and with a token from each issuer where a token is accepted. */
  #variants(alternative: SecurityRequirement, replacement: Replacement | undefined): Candidate[][] {
    if (replacement && !canReplaceKey(replacement, alternative)) return [];
    if (replacement === TOKEN && this.#issuers.length === 0) return [];
    const needsToken = replacement === TOKEN || alternative.some(({ scheme }) => scheme.kind === 'oauth2');
    const issuers = needsToken && this.#issuers.length > 0 ? this.#issuers : [undefined, ...this.#issuers];
    return issuers.map((issuer) => alternative.map((required) => toCandidate(required, replacement, issuer)));
  }

  #canVerify({ credential: { kind } }: Candidate): boolean {
    return kind !== 'unreadable' && (kind !== 'mtls' || this.#seesCertificates);
  }

  #toRequirement(variant: readonly Candidate[]): PublishedRequirement {
    const requirement = new Map<string, readonly string[]>();
    for (const candidate of variant) {
      const name = this.#register(candidate);
      requirement.set(name, [...new Set([...(requirement.get(name) ?? []), ...candidate.scopes])]);
    }
    return requirement;
  }

  /** Returns the scheme's name. Clients find credentials by name, so the agent's name is kept unless it is taken. */
  #register({ name: preferred, credential, scopes }: Candidate): string {
    const identity = JSON.stringify(credential);
    let name = this.#names.get(identity);
    if (name === undefined) {
      const suffix = (credential.kind === 'oauth2' && credential.issuer?.name) || credential.kind;
      name = preferred;
      while (this.schemes.has(name)) name = `${name}-${suffix}`;
      this.#names.set(identity, name);
      this.schemes.set(name, { credential, scopes: new Set() });
    }
    for (const scope of scopes) this.schemes.get(name)?.scopes.add(scope);
    return name;
  }
}

function toCandidate(
  { name, scheme, scopes }: SchemeRequirement,
  replacement: Replacement | undefined,
  issuer: PublishedIssuer | undefined,
): Candidate {
  if (scheme.kind === 'oauth2') return { name, credential: { ...TOKEN, issuer }, scopes };
  const replacedBy = isKeyScheme(scheme) ? replacement : undefined;
  if (replacedBy === CERTIFICATE) return { name: DEFAULT_SCHEMES.mtls.name, credential: CERTIFICATE, scopes };
  if (issuer && (replacedBy === TOKEN || meetsScheme(TOKEN, scheme))) {
    return { name: `oauth2-${issuer.name}`, credential: { ...TOKEN, issuer }, scopes };
  }
  return { name, credential: scheme, scopes };
}

function byName([first]: readonly [string, unknown], [second]: readonly [string, unknown]): number {
  return first < second ? -1 : 1;
}
