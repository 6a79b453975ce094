import { existsSync } from 'node:fs';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import type { Path } from '../core/json.ts';
import { formatAddress, isLoopback } from '../core/network.ts';
import type { Config, Located } from './config.ts';
import { ConfigError, type Position, Problems } from './problems.ts';
import { CallerRegistry } from './registry.ts';
import { type GatewaySettings, gatewaySchema } from './schema/gateway.ts';
import { policySchema } from './schema/policy.ts';
import type { Address } from './schema/values.ts';
import { describeFileError, Sources } from './sources.ts';
import { type Environment, parseYamlFile } from './yaml-file.ts';

export interface LoadOptions {
  readonly env?: Environment;
  /** Remembers every file that was read, for a watcher. */
  readonly sources?: Sources;
  /** The port that the system chose, where `listen` leaves that to it. */
  readonly port?: number;
}

/**
 * Reads gateway.yaml and its policies, and throws if gateway.yaml has the wrong shape. Other problems are left in
 * `problems`, where features add theirs as they compile the result; call `throwIfAny` after that.
 */
export function loadConfig(file: string, problems: Problems, options: LoadOptions = {}): Config {
  const { env = process.env, sources = new Sources() } = options;
  const beside = (path: string): string => (isAbsolute(path) ? path : join(dirname(file), path));
  const read = (path: string, at: () => Position): Buffer | undefined => {
    try {
      return sources.read(path);
    } catch (error) {
      problems.add(at(), `cannot read ${path}: ${describeFileError(error)}`);
      return undefined;
    }
  };

  const top = { file, line: 1, column: 1 };
  requireFile(file);
  const bytes = read(file, () => top);
  const parsed = bytes && parseYamlFile({ file, bytes, env }, gatewaySchema, problems);
  const at = parsed?.at ?? ((): Position => top);

  // A broken gateway.yaml should not hide what is wrong in the usual place for policies.
  const named = parsed?.value.policies;
  const policyFiles = listPolicyFiles(beside(named ?? 'policies'), sources);
  if (!policyFiles && named) problems.add(at('policies'), `${beside(named)} does not exist; expected a folder or file`);
  const policies = (policyFiles ?? []).flatMap((path) => {
    const content = read(path, () => at('policies'));
    return (content && parseYamlFile({ file: path, bytes: content, env }, policySchema, problems)) ?? [];
  });
  if (!parsed) throw problems.toError();

  const { orgs, ...settings } = parsed.value;
  const relay = { ...settings.relay, url: settings.relay.url ?? urlOf(settings.relay.listen) };
  checkListeners({ ...settings, relay }, at, problems);
  const locate = <T>(entries: readonly T[], where: Located, key: string): (T & Located)[] =>
    entries.map((entry, index) => ({ ...entry, at: (...path: Path) => where.at(key, index, ...path) }));
  return {
    ...settings,
    file,
    registry: new CallerRegistry(orgs),
    relay,
    publicUrl:
      settings.publicUrl ?? `${settings.tls ? 'https' : 'http'}://localhost:${options.port ?? settings.listen.port}`,
    rules: policies.flatMap((policy) => locate(policy.value.rules, policy, 'rules')),
    quotas: policies.flatMap((policy) => locate(policy.value.limits, policy, 'limits')),
    at,
    resolve: (path) => resolve(beside(path)),
    read: (path, setting) => read(beside(path), () => at(...setting)),
  };
}

export type AdminConfig = Pick<Config, 'admin' | 'data' | 'timeZone' | 'resolve'>;

/** Only what it takes to ask a running gateway, which goes on serving while the rest of its config is wrong. */
export function loadAdminConfig(file: string, sources: Sources): AdminConfig {
  requireFile(file);
  const problems = new Problems();
  const schema = gatewaySchema.pick({ admin: true, data: true, timeZone: true }).strip();
  const parsed = parseYamlFile({ file, bytes: sources.read(file), env: process.env }, schema, problems);
  if (!parsed) throw problems.toError();
  return { ...parsed.value, resolve: (path) => resolve(dirname(file), path) };
}

function requireFile(file: string): void {
  if (existsSync(file)) return;
  const message = 'no such file; run `a2a-gateway init <url>`, or pass --config';
  throw new ConfigError([{ file, line: 1, column: 1, message }]);
}

export const POLICY_TEST_FILE = /\.test\.ya?ml$/i;

/** The policy files at `path`, or nothing if there is no such file or folder. */
function listPolicyFiles(path: string, sources: Sources): string[] | undefined {
  return sources.listYaml(path)?.filter((found) => !POLICY_TEST_FILE.test(found));
}

/** Nothing for a wildcard, or for a port that is left to the system: neither says where to connect. */
function urlOf(listen: Address | undefined): string | undefined {
  if (!listen || listen.port === 0 || /^[0.:]+$/.test(listen.host)) return undefined;
  return `http://${formatAddress(listen)}`;
}

function checkListeners(settings: Omit<GatewaySettings, 'orgs'>, at: Located['at'], problems: Problems): void {
  const grpcListeners = Object.entries(settings.agents).flatMap(([name, { grpc }]) =>
    grpc?.listen ? [{ address: grpc.listen, path: ['agents', name, 'grpc', 'listen'] }] : [],
  );
  for (const { address, path } of [{ address: settings.listen, path: ['listen'] }, ...grpcListeners]) {
    if (settings.tls === undefined && !isLoopback(address.host)) {
      const choices = 'set `tls: { cert, key }`, or `tls: offloaded` behind a balancer that terminates TLS';
      problems.add(
        at(...path),
        `${address.host} is not loopback, so credentials would travel in the clear; ${choices}`,
      );
    }
  }
  if (settings.publicUrl === undefined && (settings.tls === 'offloaded' || !isLoopback(settings.listen.host))) {
    problems.add(
      at('listen'),
      'publicUrl is missing; set it to the URL that callers use, such as https://a2a.example.com',
    );
  }
  if (typeof settings.tls === 'object' && settings.publicUrl?.startsWith('http:')) {
    problems.warn(at('publicUrl'), 'the gateway serves TLS, but cards will send callers to http://; expected https://');
  }
  const { listen, admin } = settings;
  if (listen.port !== 0 && listen.port === admin.listen.port && listen.host === admin.listen.host) {
    problems.add(at('listen'), `listen and admin.listen are both on port ${listen.port}; give each its own`);
  }
  if (settings.relay.listen && settings.relay.url === undefined) {
    problems.add(at('relay'), 'relay.url is missing; set it to the URL at which agents reach relay.listen');
  }
}
