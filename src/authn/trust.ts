import { BUILTIN_ISSUER, type Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import { type OrgEntry } from '../config/registry.ts';
import type { CallerConfig } from '../config/schema/orgs.ts';
import { didYouMean } from '../config/suggest.ts';
import { ANONYMOUS, type Caller } from '../core/caller.ts';
import type { Path } from '../core/json.ts';
import { type Account, type Registration, secretId, sha256 } from './credential.ts';
import { compileIssuers, type IssuerSettings } from './issuer-settings.ts';
import type { CertificateAuthority } from './x509/authority.ts';
import { CertificateVerifier, certificateKey } from './x509/certificates.ts';

export interface Expiry {
  readonly kind: 'ca' | 'crl';
  readonly name: string;
  readonly at: number;
}

/** Whom the operator trusts, indexed by what a request presents. */
export interface Trust {
  readonly accounts: ReadonlyMap<string, Account>;
  /** By hash. Finding a hash in a map tells a timing attacker nothing about the key. */
  readonly keys: ReadonlyMap<string, Registration>;
  /** By `secretId`. */
  readonly secrets: ReadonlyMap<string, Registration>;
  /** By `clientKey`. */
  readonly clients: ReadonlyMap<string, Registration>;
  readonly certificates: CertificateVerifier;
  readonly issuers: readonly IssuerSettings[];
  /** The names of the issuers whose tokens an agent takes, or that the gateway's own pages take. */
  readonly issuersOf: (agent: string | undefined) => ReadonlySet<string>;
  readonly expiries: readonly Expiry[];
}

export function clientKey(issuer: string, clientId: string): string {
  return `${issuer} ${clientId}`;
}

export async function compileTrust(config: Config, problems: Problems): Promise<Trust> {
  const registry = new Registry(config, problems);
  const authorities = new Map<string, CertificateAuthority>();
  for (const org of config.registry.orgs) {
    const { name } = org;
    registry.addOrg(org);
    if (org.ca === undefined && org.crl.length === 0) continue;
    const { CertificateAuthority } = await import('./x509/authority.ts');
    authorities.set(name, await CertificateAuthority.compile(config, name, org, problems));
  }
  warnOfSharedAuthorities(config, authorities, problems);

  const { accounts, keys, secrets, tokens, certs, issuersInUse } = registry;
  const chosen = chosenIssuers(config, problems);
  return {
    accounts,
    keys,
    secrets,
    clients: tokens,
    certificates: new CertificateVerifier(certs, authorities),
    issuers: compileIssuers(config, problems),
    issuersOf: (agent) => (agent === undefined ? undefined : chosen.get(agent)) ?? issuersInUse,
    expiries: [...authorities.values()].flatMap(({ expiries }) => expiries),
  };
}

const EMPTY_HASH = sha256('');

/** Files each credential under its caller, and reports those that could never work or would name two callers. */
class Registry {
  readonly accounts = new Map<string, Account>();
  readonly keys = new Map<string, Registration>();
  readonly secrets = new Map<string, Registration>();
  readonly certs = new Map<string, Registration>();
  readonly tokens = new Map<string, Registration>();
  readonly issuersInUse = new Set<string>();

  constructor(
    private readonly config: Config,
    private readonly problems: Problems,
  ) {}

  addOrg(org: OrgEntry): void {
    const { name: orgName } = org;
    if (orgName === ANONYMOUS.org) {
      this.#complain(['orgs', orgName], `${orgName} stands for callers with no credential; choose another name`);
    }
    for (const entry of org.callers) {
      const caller = { id: entry.id, org: orgName, external: org.external };
      const account = { caller, scopes: new Set(entry.scopes) };
      const path = ['orgs', orgName, 'callers', entry.name];
      this.accounts.set(caller.id, account);
      this.#check(caller, entry, org, path);

      const file = <Kind extends 'keys' | 'secrets' | 'certs' | 'tokens'>(
        kind: Kind,
        keyOf: (item: CallerConfig[Kind][number]) => string,
      ): void => {
        for (const [index, item] of entry[kind].entries()) {
          const taken = this[kind].get(keyOf(item));
          if (taken && taken.account !== account) {
            const owner = taken.account.caller.id;
            this.#complain([...path, kind, index], `this credential is also that of ${owner}; each needs its own`);
          }
          const expires = Math.max(item.expires ?? Number.POSITIVE_INFINITY, taken?.expires ?? 0);
          this[kind].set(keyOf(item), { account, expires });
        }
      };
      file('keys', (key) => key.sha256);
      file('secrets', (secret) => secretId(secret.sha256));
      file('certs', (certificate) => certificateKey(orgName, certificate));
      file('tokens', ({ issuer, subject }) => clientKey(issuer, subject));

      if (entry.secrets.length + entry.certs.length > 0) this.issuersInUse.add(BUILTIN_ISSUER);
      for (const { issuer } of entry.tokens) this.issuersInUse.add(issuer);
    }
  }

  #check({ id, external }: Caller, { keys, secrets, certs, tokens }: CallerConfig, org: OrgEntry, path: Path): void {
    for (const [index, { issuer }] of tokens.entries()) {
      if (Object.hasOwn(this.config.issuers, issuer)) continue;
      const advice = didYouMean(issuer, Object.keys(this.config.issuers));
      this.#complain([...path, 'tokens', index, 'issuer'], `no issuer named ${issuer} under \`issuers\`; ${advice}`);
    }
    if (org.ca === undefined && certs.some((certificate) => certificate.sha256 === undefined)) {
      this.#complain([...path, 'certs'], `no CA vouches for the names of ${id}; set its org's \`ca\`, or pin a sha256`);
    }
    if ([...keys, ...secrets].some((secret) => secret.sha256 === EMPTY_HASH)) {
      this.#complain(path, `${id} has the hash of an empty text; hash the key or secret itself`);
    }
    if (external && keys.length > 0 && secrets.length + certs.length + tokens.length === 0) {
      const advice = 'give it a certificate, a client secret or a token';
      this.problems.warn(this.config.at(...path), `${id} is external, so its key alone lets it in nowhere; ${advice}`);
    }
  }

  #complain(path: Path, message: string): void {
    this.problems.add(this.config.at(...path), message);
  }
}

function chosenIssuers(config: Config, problems: Problems): Map<string, ReadonlySet<string>> {
  const known = [BUILTIN_ISSUER, ...Object.keys(config.issuers)];
  const chosen = new Map<string, ReadonlySet<string>>();
  for (const [agent, { issuers }] of Object.entries(config.agents)) {
    if (issuers) chosen.set(agent, new Set(issuers));
    for (const [index, name] of issuers?.entries() ?? []) {
      if (known.includes(name)) continue;
      problems.add(config.at('agents', agent, 'issuers', index), `no issuer named ${name}; ${didYouMean(name, known)}`);
    }
  }
  return chosen;
}

function warnOfSharedAuthorities(
  config: Config,
  authorities: ReadonlyMap<string, CertificateAuthority>,
  problems: Problems,
): void {
  const firstUser = new Map<string, string>();
  for (const { org, anchors } of authorities.values()) {
    for (const { fingerprint256 } of anchors) {
      const other = firstUser.get(fingerprint256) ?? org;
      firstUser.set(fingerprint256, other);
      if (other === org || ![org, other].some((name) => config.registry.org(name)?.external)) continue;
      const risk = 'so whoever runs it can pass as either; give each org a CA, or an intermediate, of its own';
      problems.warn(config.at('orgs', org, 'ca'), `${org} and ${other} trust the same CA, ${risk}`);
    }
  }
}
