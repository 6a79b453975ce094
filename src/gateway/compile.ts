import { createSecureContext } from 'node:tls';
import { compileTrust, type Trust } from '../authn/trust.ts';
import { mayBeA2aMethod } from '../bindings/jsonrpc.ts';
import { mayBeRestCall } from '../bindings/rest.ts';
import { LEGACY_PATH, REST_PATH } from '../cards/publish.ts';
import { compileCardSettings } from '../cards/settings.ts';
import type { Config } from '../config/config.ts';
import { fileReader, type LoadOptions, loadConfig } from '../config/load.ts';
import { ConfigError, type Problem, Problems } from '../config/problems.ts';
import { withoutRevoked } from '../config/revocations.ts';
import type { Sources } from '../config/sources.ts';
import { messageOf } from '../core/refusal.ts';
import { compilePolicy, type Policy } from '../policy/compile.ts';
import { compileLimits, type LimitSet } from '../quota/limits.ts';
import { checkRedisTls } from '../store/redis/tls.ts';
import { checkRelay } from '../tasks/webhooks.ts';
import { Upstream, type UpstreamSettings } from '../upstream/upstream.ts';

export interface AgentUpstreams {
  readonly main: UpstreamSettings;
  readonly bySkill: ReadonlyMap<string, UpstreamSettings>;
}

export interface TlsKeyPair {
  readonly cert: Buffer;
  readonly key: Buffer;
}

/** The config and policy files, checked and compiled. It holds no connection and no card. */
export interface CompiledConfig {
  readonly config: Config;
  readonly trust: Trust;
  readonly policy: Policy;
  readonly limits: LimitSet;
  readonly upstreams: ReadonlyMap<string, AgentUpstreams>;
  readonly certificate: TlsKeyPair | undefined;
  readonly faults: readonly Problem[];
  readonly warnings: readonly Problem[];
}

/** Reads and checks everything without touching the network. Throws a `ConfigError` that holds every problem. */
export async function compile(configFile: string, options: LoadOptions = {}): Promise<CompiledConfig> {
  const problems = new Problems();
  const config = loadConfig(configFile, problems, options);
  const compiled = {
    config,
    trust: await compileTrust(config, problems),
    policy: await compilePolicy(config, problems),
    limits: compileLimits(config, problems),
    upstreams: compileUpstreams(config, problems),
    certificate: readCertificate(config, problems),
    faults: problems.faults,
    warnings: problems.warnings,
  };
  compileCardSettings(config, problems);
  checkRelay(config, problems);
  checkRedisTls(config, problems);
  checkAgents(config, problems);
  problems.throwIfAny();
  return compiled;
}

/**
 * For when the files do not compile: the config in force, less the orgs, callers, credentials and certificates that
 * they no longer accept. `isComplete` is false if the orgs in gateway.yaml cannot be read, so only CAs and CRLs count.
 */
export async function compileRevocations(
  inForce: CompiledConfig,
  sources: Sources,
): Promise<{ readonly compiled: CompiledConfig; readonly isComplete: boolean }> {
  const { file, registry, resolve } = inForce.config;
  let listed: Config | undefined;
  try {
    listed = loadConfig(file, new Problems(), { sources, skipInvalid: true });
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
  }
  const config = { ...inForce.config, registry: listed ? withoutRevoked(registry, listed.registry) : registry };
  const { at } = listed ?? config;
  // Errors are not raised here: all that can have changed is that a rule names an org that has been removed.
  const problems = new Problems();
  const compiled = {
    ...inForce,
    config,
    trust: await compileTrust(
      { ...config, at, read: fileReader(sources, resolve, at, problems) },
      problems,
      inForce.trust,
    ),
    policy: await compilePolicy(config, problems),
    limits: compileLimits(config, problems),
    faults: problems.faults,
    warnings: [],
  };
  return { compiled, isComplete: listed !== undefined };
}

function compileUpstreams(config: Config, problems: Problems): Map<string, AgentUpstreams> {
  return new Map(
    Object.entries(config.agents).map(([name, { skills }]) => {
      const bySkill = Object.entries(skills.upstreams).map(
        ([skill, target]) => [skill, Upstream.compile(config, name, problems, target)] as const,
      );
      return [name, { main: Upstream.compile(config, name, problems), bySkill: new Map(bySkill) }];
    }),
  );
}

function readCertificate(config: Config, problems: Problems): TlsKeyPair | undefined {
  if (typeof config.tls !== 'object') return undefined;
  const cert = config.read(config.tls.cert, ['tls', 'cert']);
  const key = config.read(config.tls.key, ['tls', 'key']);
  if (!cert || !key) return undefined;
  try {
    if (cert.length === 0 || key.length === 0) throw new Error('a file is empty');
    createSecureContext({ cert, key });
    return { cert, key };
  } catch (error) {
    const expected = 'expected a PEM certificate and its unencrypted private key';
    problems.add(
      config.at('tls'),
      `cannot use ${config.tls.cert} with ${config.tls.key} (${messageOf(error)}); ${expected}`,
    );
    return undefined;
  }
}

function checkAgents(config: Config, problems: Problems): void {
  const hosts = new Map([[new URL(config.publicUrl).hostname, 'the gateway as a whole']]);
  for (const [name, { host, methods, grpc, routes }] of Object.entries(config.agents)) {
    const at = config.at.bind(undefined, 'agents', name);
    const taken = host && hosts.get(host);
    if (taken) problems.add(at('host'), `${host} is already the host of ${taken}; expected a name of its own`);
    if (host) hosts.set(host, name);
    if (grpc?.listen?.port === 0) problems.add(at('grpc', 'listen'), 'expected a fixed port, for the card to publish');
    for (const [index, { path }] of routes.entries()) {
      if (path === LEGACY_PATH || path.startsWith(`${REST_PATH}/`)) {
        problems.add(at('routes', index, 'path'), `the gateway serves A2A at ${path}; expected another path`);
      } else if (!path.endsWith('*') && mayBeRestCall(path)) {
        problems.add(at('routes', index, 'path'), `an agent could take ${path} for an A2A call; expected another path`);
      }
    }
    for (const method of Object.keys(methods).filter(mayBeA2aMethod)) {
      problems.add(at('methods', method), `${method} belongs to A2A itself; list only extension methods here`);
    }
  }
}
