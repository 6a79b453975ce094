import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import { ANONYMOUS } from '../core/caller.ts';
import { callerPath, sha256 } from './credential.ts';
import { ApiKeys } from './credentials/api-key.ts';
import { BearerTokens } from './credentials/bearer-token.ts';
import { ClientCertificates } from './credentials/client-certificate.ts';
import type { CredentialKind } from './credentials/kind.ts';
import { compileIssuers, type IssuerSettings } from './issuer-settings.ts';
import { TrustedProxies } from './proxies.ts';
import type { CertificateAuthority } from './x509/authority.ts';

/** When a certificate or a revocation list expires. */
export interface Expiry {
  readonly kind: string;
  readonly name: string;
  readonly at: number;
}

/** The credentials, issuers and proxies that one config trusts. Building it does not use the network. */
export interface Trust {
  /** In the order of verification. Tokens come after certificates, because a token may be bound to one. */
  readonly kinds: readonly CredentialKind[];
  readonly keys: ApiKeys;
  readonly certificates: ClientCertificates;
  readonly tokens: BearerTokens;
  readonly proxies: TrustedProxies;
  readonly authorities: readonly CertificateAuthority[];
  readonly issuers: readonly IssuerSettings[];
  readonly expiries: readonly Expiry[];
}

const EMPTY_HASH = sha256('');

/** Given `inForce`, it keeps the issuers of that trust, and takes only revocations from the files of CAs and lists. */
export async function compileTrust(config: Config, problems: Problems, inForce?: Trust): Promise<Trust> {
  checkCallers(config, problems);
  const proxies = new TrustedProxies(config);
  const hasFiles = config.registry.orgs.some(({ ca, crl }) => ca !== undefined || crl.length > 0);
  const authorities =
    hasFiles || inForce?.authorities.length
      ? (await import('./x509/authority.ts')).compileAuthorities(config, problems, inForce?.authorities)
      : [];
  const keys = new ApiKeys(config, problems);
  const certificates = new ClientCertificates(config, problems, authorities, proxies, inForce?.certificates);
  const tokens = new BearerTokens(config, problems, keys);
  return {
    kinds: [keys, certificates, tokens],
    keys,
    certificates,
    tokens,
    proxies,
    authorities,
    issuers: inForce?.issuers ?? compileIssuers(config, problems),
    expiries: authorities.flatMap(({ expiries }) => expiries),
  };
}

function checkCallers(config: Config, problems: Problems): void {
  if (config.registry.org(ANONYMOUS.org)) {
    const message = `${ANONYMOUS.org} stands for callers with no credential; choose another name`;
    problems.add(config.at('orgs', ANONYMOUS.org), message);
  }
  for (const caller of config.registry.callers) {
    const { id, external, keys, secrets, certs, tokens } = caller;
    const path = callerPath(caller);
    if ([...keys, ...secrets].some((secret) => secret.sha256 === EMPTY_HASH)) {
      problems.add(config.at(...path), `${id} has the hash of an empty text; hash the key or secret itself`);
    }
    if (external && keys.length > 0 && secrets.length + certs.length + tokens.length === 0) {
      const advice = 'give it a certificate, a client secret or a token';
      problems.warn(config.at(...path), `${id} is external, so an API key alone gives it no access; ${advice}`);
    }
  }
}
