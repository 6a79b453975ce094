import type { Path } from '../core/json.ts';
import type { Position, Problems } from './problems.ts';
import type { CallerRegistry } from './registry.ts';
import type { GatewaySettings } from './schema/gateway.ts';
import type { LimitConfig, RuleConfig } from './schema/policy.ts';

/** Something read from a YAML file, which can give the position of each of its parts. Finding a position is slow. */
export interface Located {
  readonly at: (...path: Path) => Position;
}

/** gateway.yaml and its policies, with their shapes checked. Each feature compiles it into what it needs. */
export interface Config extends Omit<GatewaySettings, 'orgs'>, Located {
  readonly file: string;
  readonly registry: CallerRegistry;
  /** With no trailing slash. */
  readonly publicUrl: string;
  readonly rules: readonly (RuleConfig & Located)[];
  /** The `limits` of the policy files. */
  readonly quotas: readonly (LimitConfig & Located)[];
  /** Makes a path from the file absolute. */
  readonly resolve: (path: string) => string;
  /**
   * Reads a file that the config names at `setting`, and has it watched for changes. If it cannot be read, that is
   * reported to `problems`, by default those of the whole config, and `undefined` is returned.
   */
  readonly read: (path: string, setting: Path, problems?: Problems) => Buffer | undefined;
}

/** The name of the gateway's own issuer in `agents.<name>.issuers`. */
export const BUILTIN_ISSUER = 'builtin';

/** Where the gateway keeps the admin token that it made, when the config gives none. */
export function adminTokenFile(config: Pick<Config, 'data' | 'resolve'>): string {
  return config.resolve(`${config.data}/admin-token`);
}

/** A rule in force that lets one of these caller patterns do something at this agent. */
export function allowRule({ rules }: Config, agent: string, ...patterns: readonly string[]): RuleConfig | undefined {
  return rules.find(
    ({ allow, shadow, callers, agents }) =>
      allow && !shadow && patterns.some((one) => callers.includes(one)) && (agents?.includes(agent) ?? true),
  );
}
