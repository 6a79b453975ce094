import { hash } from 'node:crypto';
import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import type { Limits, Timeouts } from '../config/schema/limits.ts';
import type { UpstreamAuthConfig, UpstreamConfig } from '../config/schema/upstream.ts';
import { type ClientTls, readAuthorities, readClientTls } from '../config/tls-files.ts';
import type { Clock } from '../core/clock.ts';
import type { Path } from '../core/json.ts';
import type { Log } from '../core/log.ts';
import type { Resolver } from '../core/network.ts';

export interface UpstreamSettings {
  /** A hash of all the other fields. */
  readonly key: string;
  readonly agent: string;
  readonly source: UpstreamConfig;
  readonly origins: readonly string[];
  readonly basePath: string;
  readonly grpcUrl: string | undefined;
  readonly cardUrl: string | undefined;
  readonly auth: UpstreamAuthConfig | undefined;
  /** PEM certificates to trust at the token endpoint. */
  readonly tokenCa: string | undefined;
  /** `upstreamTls`, with its files read. */
  readonly tls: ClientTls & { readonly serverName: string | undefined };
  readonly limits: Pick<Limits, 'circuitFailures'>;
  readonly timeouts: Pick<Timeouts, 'connect' | 'agentIdle' | 'reply' | 'healthCheck' | 'circuitOpen' | 'issuer'>;
}

export interface UpstreamOptions {
  readonly log: Log;
  readonly clock: Clock;
  readonly resolver?: Resolver;
}

const FRAMING_HEADER = /^(host|content-length|transfer-encoding|connection|keep-alive|upgrade|expect|te)$/i;

/** Makes no network request. `target` is the agent's own upstream, or one from its `skills.upstreams`. */
export function compileSettings(
  config: Config,
  name: string,
  problems: Problems,
  target?: UpstreamConfig,
): UpstreamSettings {
  const agent = config.agents[name];
  if (agent === undefined) throw new Error(`there is no agent named ${name}`);
  const source = target ?? agent.upstream;
  const skill = Object.entries(agent.skills.upstreams).find(([, upstream]) => upstream === source)?.[0];
  const sourcePath = ['agents', name, ...(skill === undefined ? ['upstream'] : ['skills', 'upstreams', skill])];
  const report = (path: Path, message: string): void => problems.add(config.at(...path), message);

  const urls = Array.isArray(source) ? source.map((url) => new URL(url)) : [];
  const paths = (Array.isArray(source) ? urls.map((url) => url.pathname) : [source.path]).map((path) =>
    path.replace(/\/+$/, ''),
  );
  if (new Set(paths).size > 1) report(sourcePath, 'these URLs have different paths; give every instance the same one');
  if (urls.some((url) => url.search !== '' || url.hash !== '')) {
    report(sourcePath, 'expected a URL with no query or fragment; a credential belongs in upstreamAuth');
  }

  const auth = agent.upstreamAuth;
  const authPath = ['agents', name, 'upstreamAuth'];
  if (typeof auth === 'object' && 'header' in auth && FRAMING_HEADER.test(auth.header)) {
    report([...authPath, 'header'], `${auth.header} is part of HTTP's framing; name a header such as X-API-Key`);
  }
  const tokenCa = typeof auth === 'object' && 'tokenUrl' in auth ? auth.ca : undefined;

  const secure = Array.isArray(source) ? urls.some((url) => url.protocol === 'https:') : source.scheme === 'https';
  if (agent.upstreamTls && !secure && ![agent.grpc?.upstream, agent.card].some((url) => /^https:/i.test(url ?? ''))) {
    problems.warn(config.at(...sourcePath), 'upstreamTls has no effect on an http upstream; use https');
  }

  const { circuitFailures } = config.limits;
  const { connect, agentIdle, reply, healthCheck, circuitOpen, issuer } = config.timeouts;
  const settings = {
    agent: name,
    source,
    origins: urls.map((url) => url.origin),
    basePath: paths[0] ?? '',
    // A skill's calls must never fall through to the whole agent's gRPC address.
    grpcUrl: skill === undefined ? agent.grpc?.upstream : undefined,
    cardUrl: agent.card !== undefined && URL.canParse(agent.card) ? new URL(agent.card).href : undefined,
    auth,
    tokenCa: readAuthorities(config, tokenCa, [...authPath, 'ca'], problems),
    tls: {
      ...readClientTls(config, agent.upstreamTls, ['agents', name, 'upstreamTls'], problems),
      serverName: agent.upstreamTls?.serverName,
    },
    limits: { circuitFailures },
    timeouts: { connect, agentIdle, reply, healthCheck, circuitOpen, issuer },
  };
  return { ...settings, key: hash('sha256', JSON.stringify(settings)) };
}
