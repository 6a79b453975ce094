import {
  type Card,
  DEFAULT_KEY_HEADER,
  type SchemeRequirement,
  type SecurityRequirement,
  type SecurityRequirements,
  type SecurityScheme,
} from '../a2a/card.ts';
import type { PublishedIssuer } from '../authn/external-issuer.ts';
import { anonymousRule } from '../config/config.ts';
import { asksForNothing } from './requirements.ts';
import type { CardContext } from './urls.ts';

/** A credential that the published card offers. OAuth2 is one for each issuer. */
export type PublishedScheme =
  | Exclude<SecurityScheme, { kind: 'oauth2' }>
  | { readonly kind: 'oauth2'; readonly issuer: PublishedIssuer | undefined };

/** Scopes by scheme name: all of these together. */
export type PublishedRequirement = ReadonlyMap<string, readonly string[]>;

/** The name that the agent gave a credential, or a made-up one, with the scopes that go with it. */
interface Wanted {
  readonly name: string;
  readonly credential: PublishedScheme;
  readonly scopes: readonly string[];
}

/** What takes the place of the static keys in an alternative. */
type StandIn = 'nothing' | 'oauth2' | 'mtls';

const MUTUAL_TLS = 'mutualTls';

const ANY_CREDENTIAL: SecurityRequirements = [
  [{ name: 'apiKey', scheme: { kind: 'apiKey', in: 'header', name: DEFAULT_KEY_HEADER }, scopes: [] }],
  [{ name: 'bearer', scheme: { kind: 'bearer' }, scopes: [] }],
  [{ name: MUTUAL_TLS, scheme: { kind: 'mtls' }, scopes: [] }],
];

/** Turns what an agent's card asks for into what a caller of the gateway really needs. */
export class PublishedSecurity {
  /** By name, each with every scope that is asked of it. Complete once all requirements have been offered. */
  readonly schemes = new Map<string, { readonly credential: PublishedScheme; readonly scopes: Set<string> }>();
  readonly hasExternalOrg: boolean;
  readonly #names = new Map<string, string>();
  readonly #issuers: readonly PublishedIssuer[];
  readonly #seesCertificates: boolean;
  readonly #admitsAnonymous: boolean;

  constructor({ config, agent }: CardContext, issuers: readonly PublishedIssuer[]) {
    this.#issuers = issuers;
    this.hasExternalOrg = config.registry.orgs.some(({ external }) => external);
    this.#seesCertificates = typeof config.tls === 'object' || config.trustedProxies?.certificateHeader !== undefined;
    this.#admitsAnonymous = anonymousRule(config, agent) !== undefined;
  }

  /** A card that asks for nothing is open only where a rule names `anonymous`. */
  forAgent({ requirements }: Card): PublishedRequirement[] {
    if (!asksForNothing(requirements)) return this.#offer(requirements);
    const offered = this.#offer([...requirements.filter((demands) => demands.length > 0), ...ANY_CREDENTIAL]);
    return this.#admitsAnonymous ? [...offered, new Map()] : offered;
  }

  forSkill(requirements: SecurityRequirements): PublishedRequirement[] {
    return asksForNothing(requirements) ? [] : this.#offer(requirements);
  }

  #offer(requirements: SecurityRequirements): PublishedRequirement[] {
    const standIns: StandIn[] = this.hasExternalOrg ? ['nothing', 'oauth2', 'mtls'] : ['nothing'];
    const variants = standIns.flatMap((standIn) => requirements.flatMap((demands) => this.#vary(demands, standIn)));
    const possible = variants.filter((wanted) => wanted.every(({ credential }) => this.#canPresent(credential)));
    // With nothing left the card must still not look open, so it goes on asking for what nobody can give.
    const listed = possible.length > 0 ? possible : requirements.flatMap((demands) => this.#vary(demands, 'nothing'));
    const offered = listed.map((wanted) => this.#name(wanted));
    return [...new Map(offered.map((one) => [JSON.stringify([...one].toSorted(byName)), one])).values()];
  }

  /** The ways to meet one alternative: as it stands, and with a token from each issuer where a token will do. */
  #vary(demands: SecurityRequirement, standIn: StandIn): Wanted[][] {
    // A credential that the alternative asks for in its own right cannot also replace the key: two factors stay two.
    if (demands.some(({ scheme }) => scheme.kind === standIn)) return [];
    if (standIn === 'oauth2' && this.#issuers.length === 0) return [];
    const needsToken = standIn === 'oauth2' || demands.some(({ scheme }) => scheme.kind === 'oauth2');
    const issuers = needsToken && this.#issuers.length > 0 ? this.#issuers : [undefined, ...this.#issuers];
    return issuers.map((issuer) => demands.map((demand) => substitute(demand, standIn, issuer)));
  }

  #canPresent({ kind }: PublishedScheme): boolean {
    return kind !== 'unreadable' && (kind !== 'mtls' || this.#seesCertificates);
  }

  #name(wanted: readonly Wanted[]): PublishedRequirement {
    const offered = new Map<string, readonly string[]>();
    for (const demand of wanted) {
      const name = this.#register(demand);
      offered.set(name, [...new Set([...(offered.get(name) ?? []), ...demand.scopes])]);
    }
    return offered;
  }

  /** One credential has one name. Clients look credentials up by name, so the agent's own is kept where it can be. */
  #register({ name: wanted, credential, scopes }: Wanted): string {
    const identity = JSON.stringify(credential);
    let name = this.#names.get(identity);
    if (name === undefined) {
      const suffix = (credential.kind === 'oauth2' && credential.issuer?.name) || credential.kind;
      name = wanted;
      while (this.schemes.has(name)) name = `${name}-${suffix}`;
      this.#names.set(identity, name);
      this.schemes.set(name, { credential, scopes: new Set() });
    }
    for (const scope of scopes) this.schemes.get(name)?.scopes.add(scope);
    return name;
  }
}

function substitute(
  { name, scheme, scopes }: SchemeRequirement,
  standIn: StandIn,
  issuer: PublishedIssuer | undefined,
): Wanted {
  if (scheme.kind === 'oauth2') return { name, credential: { kind: 'oauth2', issuer }, scopes };
  const carriesKey = scheme.kind === 'apiKey' || scheme.kind === 'bearer';
  if (carriesKey && standIn === 'mtls') return { name: MUTUAL_TLS, credential: { kind: 'mtls' }, scopes };
  if (issuer && (scheme.kind === 'bearer' || (carriesKey && standIn === 'oauth2'))) {
    return { name: `oauth2-${issuer.name}`, credential: { kind: 'oauth2', issuer }, scopes };
  }
  return { name, credential: scheme, scopes };
}

function byName([first]: readonly [string, unknown], [second]: readonly [string, unknown]): number {
  return first < second ? -1 : 1;
}
