import { dirname, isAbsolute, join, resolve } from 'node:path';
import { formatAddress, isLoopback } from '../core/network.ts';
import type { Config, Located } from './config.ts';
import { ConfigError, type Position, Problems } from './problems.ts';
import { CallerRegistry } from './registry.ts';
import { type GatewaySettings, gatewaySchema } from './schema/gateway.ts';
import { policySchema } from './schema/policy.ts';
import type { Address } from './schema/values.ts';
import { describeFileError, Sources } from './sources.ts';
import { locateEach, parseYamlFile, type YamlSource } from './yaml-file.ts';

export interface LoadOptions extends Pick<YamlSource, 'env' | 'onUnset'> {
  /** Remembers every file that was read, for a watcher. */
  readonly sources?: Sources;
  /** The port that the system chose, if `listen` has port 0. */
  readonly port?: number;
}

/**
 * Reads gateway.yaml and its policies, and throws if gateway.yaml has the wrong shape. Other problems are left in
 * `problems`, where features add theirs as they compile the result; call `throwIfAny` after that.
 */
export function loadConfig(file: string, problems: Problems, options: LoadOptions = {}): Config {
  const { env = process.env, onUnset, sources = new Sources() } = options;
  const beside = (path: string): string => (isAbsolute(path) ? path : join(dirname(file), path));
  const read = (path: string, at: () => Position): Buffer | undefined => {
    try {
      return sources.read(path);
    } catch (error) {
      problems.add(at(), `cannot read ${path}: ${describeFileError(error)}`);
      return undefined;
    }
  };

  const parsed = parseYamlFile({ file, bytes: readConfigFile(file, sources), env, onUnset }, gatewaySchema, problems);
  const at = parsed?.at ?? ((): Position => ({ file, line: 1, column: 1 }));

  // Even if gateway.yaml is invalid, check the default policy folder, so that all problems are reported at once.
  const named = parsed?.value.policies;
  const policyFiles = sources.listYaml(beside(named ?? 'policies'))?.filter((path) => !POLICY_TEST_FILE.test(path));
  if (!policyFiles && named) problems.add(at('policies'), `${beside(named)} does not exist; expected a folder or file`);
  const policies = (policyFiles ?? []).flatMap((path) => {
    const content = read(path, () => at('policies'));
    return (content && parseYamlFile({ file: path, bytes: content, env, onUnset }, policySchema, problems)) ?? [];
  });
  if (!parsed) throw problems.toError();

  const { orgs, ...settings } = parsed.value;
  const relay = { ...settings.relay, url: settings.relay.url ?? urlOf(settings.relay.listen) };
  checkListeners({ ...settings, relay }, at, problems);
  return {
    ...settings,
    file,
    registry: new CallerRegistry(orgs),
    relay,
    publicUrl:
      settings.publicUrl ?? `${settings.tls ? 'https' : 'http'}://localhost:${options.port ?? settings.listen.port}`,
    rules: policies.flatMap((policy) => locateEach(policy.value.rules, policy, 'rules')),
    quotas: policies.flatMap((policy) => locateEach(policy.value.limits, policy, 'limits')),
    at,
    resolve: (path) => resolve(beside(path)),
    read: (path, setting) => read(beside(path), () => at(...setting)),
  };
}

export type AdminConfig = Pick<Config, 'admin' | 'data' | 'timeZone' | 'resolve'>;

/** Loads only the settings needed to call the admin port, so that this works while other settings are invalid. */
export function loadAdminConfig(file: string, { sources = new Sources(), onUnset }: LoadOptions): AdminConfig {
  const problems = new Problems();
  const schema = gatewaySchema.pick({ admin: true, data: true, timeZone: true }).strip();
  const source = { file, bytes: readConfigFile(file, sources), env: process.env, onUnset };
  const parsed = parseYamlFile(source, schema, problems);
  if (!parsed) throw problems.toError();
  return { ...parsed.value, resolve: (path) => resolve(dirname(file), path) };
}

function readConfigFile(file: string, sources: Sources): Buffer {
  try {
    return sources.read(file);
  } catch (error) {
    const message =
      (error as NodeJS.ErrnoException).code === 'ENOENT'
        ? 'no such file; run `a2a-gateway init <url>`, or pass --config'
        : `cannot read ${file}: ${describeFileError(error)}`;
    throw new ConfigError([{ file, line: 1, column: 1, message }]);
  }
}

export const POLICY_TEST_FILE = /\.test\.ya?ml$/i;

/** Returns `undefined` for a wildcard host or port 0, because a client cannot connect to those. */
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
