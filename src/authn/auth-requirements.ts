import { DEFAULT_KEY_HEADER, type SecurityRequirements } from '../a2a/card.ts';
import { canBeMet, keyName } from '../a2a/security.ts';
import type { Config } from '../config/config.ts';
import { quote } from '../core/refusal.ts';
import { certificateHeaders } from './proxies.ts';

/** What one agent asks of a caller, and where its credentials are found. */
export interface AuthRequirements {
  /** `undefined` for the gateway's own endpoints, which accept any credential. */
  readonly agent: string | undefined;
  readonly requirements: SecurityRequirements;
  /** The `WWW-Authenticate` value, before any error is added. */
  readonly challenge: string;
  /** Headers that may hold an API key, in lower case. */
  readonly keyHeaders: readonly string[];
  /** The places that may hold a credential, to be removed before forwarding. Headers are in lower case. */
  readonly credentialHeaders: ReadonlySet<string>;
  readonly credentialQuery: ReadonlySet<string>;
  readonly credentialCookies: ReadonlySet<string>;
  /** For the operator: why no caller can meet the requirements, if that is so. */
  readonly unmeetable: string | undefined;
}

export function compileAuthRequirements(
  config: Config,
  agent: string | undefined,
  requirements: SecurityRequirements,
  skillRequirements: readonly SecurityRequirements[],
): AuthRequirements {
  const schemes = [requirements, ...skillRequirements].flat(2).map(({ scheme }) => scheme);
  const keysIn = (place: 'header' | 'query' | 'cookie'): string[] =>
    schemes.flatMap((scheme) => (scheme.kind === 'apiKey' && scheme.in === place ? [keyName(scheme)] : []));
  const keyHeaders = [...new Set([DEFAULT_KEY_HEADER.toLowerCase(), ...keysIn('header')])];
  const metadata = `${config.publicUrl}/.well-known/oauth-protected-resource${agent ? `/agents/${agent}` : ''}`;
  return {
    agent,
    requirements,
    challenge: `Bearer realm="${agent ?? 'gateway'}", resource_metadata="${metadata}"`,
    keyHeaders,
    credentialHeaders: new Set(['authorization', ...keyHeaders, ...certificateHeaders(config)]),
    credentialQuery: new Set(keysIn('query')),
    credentialCookies: new Set(keysIn('cookie')),
    unmeetable: whyUnmeetable(agent, requirements),
  };
}

function whyUnmeetable(agent: string | undefined, requirements: SecurityRequirements): string | undefined {
  if (requirements.length === 0 || requirements.some(canBeMet)) return undefined;
  const faults = requirements
    .flat()
    .flatMap(({ name, scheme }) => (scheme.kind === 'unreadable' ? `${quote(name)}: ${scheme.why}` : []));
  const causes = [...new Set(faults)].join('; ');
  return `no caller can meet the card's security (${causes}); set agents.${agent}.security`;
}
