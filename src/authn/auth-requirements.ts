import {
  DEFAULT_KEY_HEADER,
  type SchemeRequirement,
  type SecurityRequirements,
  type SecurityScheme,
} from '../a2a/card.ts';
import type { Config } from '../config/config.ts';
import { quote } from '../core/refusal.ts';
import { certificateHeaders } from './proxies.ts';

/** What one agent asks of a caller, and where its credentials are found. */
export interface AuthRequirements {
  /** Nothing for the gateway's own pages, which take any credential. */
  readonly agent: string | undefined;
  readonly requirements: SecurityRequirements;
  /** The `WWW-Authenticate` value, before any error is added. */
  readonly challenge: string;
  /** Headers that may hold an API key, in lower case. */
  readonly keyHeaders: readonly string[];
  /** What must not reach the agent. Headers are in lower case. */
  readonly credentialHeaders: ReadonlySet<string>;
  readonly credentialQuery: ReadonlySet<string>;
  readonly credentialCookies: ReadonlySet<string>;
  /** For the operator: why nobody can get in. */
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

/** Header names ignore case; those of query parameters and cookies do not. */
export function keyName(scheme: Extract<SecurityScheme, { kind: 'apiKey' }>): string {
  return scheme.in === 'header' ? scheme.name.toLowerCase() : scheme.name;
}

function whyUnmeetable(agent: string | undefined, requirements: SecurityRequirements): string | undefined {
  const fault = ({ name, scheme }: SchemeRequirement): string[] =>
    scheme.kind === 'unreadable' ? [`${quote(name)}: ${scheme.why}`] : [];
  const faults = requirements.map((alternative) => alternative.flatMap(fault));
  if (faults.length === 0 || faults.some((found) => found.length === 0)) return undefined;
  const causes = [...new Set(faults.flat())].join('; ');
  return `no caller can meet the card's security (${causes}); set agents.${agent}.security`;
}
