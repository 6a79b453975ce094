import { dirname, isAbsolute, join, resolve } from 'node:path';
import { isObject } from '../core/json.ts';
import { formatAddress, isLoopback } from '../core/network.ts';
import type { Config, Located } from './config.ts';
import { describeSkipped, type Listing, POLICY_TEST_FILE } from './policy-files.ts';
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
  /** For revocations: if gateway.yaml is invalid, read only `policies` and the valid entries of `orgs` from it. */
  readonly skipInvalid?: boolean | undefined;
}

/**
 * Reads gateway.yaml and its policies, and throws if gateway.yaml has the wrong shape. Other problems are left in
 * `problems`, where features add theirs as they compile the result; call `throwIfAny` after that.
 */
export function loadConfig(file: string, problems: Problems, options: LoadOptions = {}): Config {
  const { env = process.env, onUnset, sources = new Sources() } = options;
  const beside = (path: string): string => (isAbsolute(path) ? path : join(dirname(file), path));

  const salvage = options.skipInvalid ? salvageOrgs : undefined;
  const source = { file, bytes: readConfigFile(file, sources), env, onUnset, salvage };
  const parsed = parseYamlFile(source, gatewaySchema, problems);
  const at = parsed?.at ?? ((): Position => startOf(file));

  // Even if gateway.yaml is invalid, check the default policy folder, so that all problems are reported at once.
  const named = parsed?.value.policies;
  const listing = listFolder(beside(named ?? 'policies'), sources, () => at('policies'), problems);
  if (!listing && named) problems.add(at('policies'), `${beside(named)} does not exist; expected a folder or file`);
  const { yaml = [], skipped = [] } = listing ?? {};
  const readPolicy = (path: string): Buffer | undefined =>
    fileReader(sources, String, at, problems)(path, ['policies']);
  const policies = yaml.flatMap((path) => {
    const bytes = POLICY_TEST_FILE.test(path) ? undefined : readPolicy(path);
    // A file that was cut short often keeps the comment at its top.
    if (
      bytes
        ?.toString()
        .replace(/#.*|^---/gm, '')
        .trim() === ''
    ) {
      problems.add(
        startOf(path),
        'this file is empty, or has only comments; restore it, delete it, or write `rules: []` in it',
      );
    }
    return (bytes && parseYamlFile({ file: path, bytes, env, onUnset }, policySchema, problems)) ?? [];
  });
  for (const path of [...skipped, ...yaml.filter((one) => POLICY_TEST_FILE.test(one))]) {
    const mistake = describeSkipped(path, () => readPolicy(path));
    if (mistake) problems.add(startOf(path), mistake);
  }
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
    read: fileReader(sources, beside, at, problems),
  };
}

/** Makes a `Config.read`. */
export function fileReader(
  sources: Sources,
  locate: (path: string) => string,
  at: Located['at'],
  problems: Problems,
): Config['read'] {
  return (path, setting, report = problems) => {
    try {
      return sources.read(locate(path));
    } catch (error) {
      report.add(at(...setting), `cannot read ${locate(path)}: ${describeFileError(error)}`);
      return undefined;
    }
  };
}

function listFolder(path: string, sources: Sources, at: () => Position, problems: Problems): Listing | undefined {
  try {
    return sources.list(path);
  } catch (error) {
    problems.add(at(), `cannot read ${(error as NodeJS.ErrnoException).path ?? path}: ${describeFileError(error)}`);
    return { yaml: [], skipped: [] };
  }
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
    throw new ConfigError([{ ...startOf(file), message }]);
  }
}

function startOf(file: string): Position {
  return { file, line: 1, column: 1 };
}

/** Returns `undefined` if the file seems to have lost its orgs by accident: it is blank, or `orgs` may be misspelt. */
function salvageOrgs(data: unknown): unknown {
  if (!isObject(data)) return undefined;
  const hasStraySection = Object.keys(data).some((key) => !(key in gatewaySchema.shape) && isObject(data[key]));
  const isReadable = isObject(data.orgs) || (data.orgs == null && 'agents' in data && !hasStraySection);
  return isReadable ? { agents: {}, orgs: data.orgs ?? {}, policies: data.policies } : undefined;
}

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
