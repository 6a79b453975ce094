import { BUILTIN_ISSUER, type Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import type { Timeouts } from '../config/schema/limits.ts';
import type { IssuerConfig } from '../config/schema/orgs.ts';
import { readAuthorities } from '../config/tls-files.ts';
import { bareHost, isLoopback } from '../core/network.ts';

type Timing = 'issuer' | 'jwksRefresh' | 'jwksCooldown' | 'jwksStale' | 'introspection' | 'clockSkew';

/** How an external issuer's tokens are verified. It is plain data, so that a reload can compare it. */
export interface IssuerSettings extends Omit<IssuerConfig, 'ca'> {
  readonly name: string;
  /** PEM certificates; `undefined` to use the system's. */
  readonly ca: string | undefined;
  readonly timeouts: Pick<Timeouts, Timing>;
}

export function compileIssuers(config: Config, problems: Problems): IssuerSettings[] {
  const { issuer, jwksRefresh, jwksCooldown, jwksStale, introspection, clockSkew } = config.timeouts;
  const timeouts = { issuer, jwksRefresh, jwksCooldown, jwksStale, introspection, clockSkew };
  const all = Object.entries(config.issuers).map(([name, entry]) => {
    const ca = readAuthorities(config, entry.ca, ['issuers', name, 'ca'], problems);
    return { ...entry, name, ca, timeouts };
  });
  for (const settings of all) checkIssuer(settings, all, config, problems);
  return all;
}

function checkIssuer(own: IssuerSettings, all: readonly IssuerSettings[], config: Config, problems: Problems): void {
  const { name, issuer, introspection } = own;
  const complain = (message: string, ...path: string[]): void =>
    problems.add(config.at('issuers', name, ...path), message);

  if (name === BUILTIN_ISSUER) complain(`${name} is the gateway's own issuer; choose another name`);
  if (issuer === config.publicUrl) complain("this is the gateway's own issuer, which needs no entry", 'issuer');
  if (own.audience.length === 0) complain('expected at least one audience', 'audience');
  const duplicate = all.find((other) => other.issuer === issuer);
  if (duplicate !== own)
    complain(`${duplicate?.name} has the same issuer; keep one, and list both audiences there`, 'issuer');

  const prefix = introspection?.prefix ?? '';
  const overlapping = all.find(
    (other) => other !== own && other.introspection && (other.introspection.prefix ?? '').startsWith(prefix),
  );
  if (introspection && overlapping) {
    const risk = `an opaque token from ${overlapping.name} could be sent to ${name}`;
    complain(`${risk}; set a prefix that only the tokens of ${name} begin with`, 'introspection');
  }

  const exposed = [own.jwksUrl ?? issuer, ...(introspection ? [introspection.url ?? issuer] : [])].find((text) => {
    const { protocol, hostname } = new URL(text);
    return protocol === 'http:' && !isLoopback(bareHost(hostname));
  });
  if (exposed) {
    problems.warn(config.at('issuers', name), `whoever can intercept ${exposed} can forge tokens; use https`);
  }
}
