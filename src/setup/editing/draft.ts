import { isUtf8 } from 'node:buffer';
import { dirname, resolve } from 'node:path';
import type { Config } from '../../config/config.ts';
import { loadConfig } from '../../config/load.ts';
import { ConfigError, formatProblem, type Problem, Problems } from '../../config/problems.ts';
import { gatewaySchema } from '../../config/schema/gateway.ts';
import { policySchema } from '../../config/schema/policy.ts';
import { Sources } from '../../config/sources.ts';
import { formatPath, type Path } from '../../core/json.ts';
import { type UnsetVariable, withPlaceholders } from './env-placeholders.ts';
import type { FileWrite } from './files.ts';

/** The config's files as they would be after some writes, with stand-ins for variables that are not set. */
export class Draft extends Sources {
  readonly #configFile: string;
  readonly #writes: ReadonlyMap<string, Buffer>;
  readonly #unset = new Map<string, readonly UnsetVariable[]>();

  constructor(configFile: string, writes: readonly FileWrite[] = []) {
    super();
    this.#configFile = resolve(configFile);
    this.#writes = new Map(writes.map(({ path, content }) => [resolve(path), Buffer.from(content)]));
  }

  override read(path: string): Buffer {
    const file = resolve(path);
    const bytes = this.#writes.get(file) ?? super.read(path);
    const isConfig = file === this.#configFile;
    if (!(isConfig || /\.ya?ml$/i.test(file)) || !isUtf8(bytes)) return bytes;
    const { text, unset } = withPlaceholders(bytes.toString(), isConfig ? gatewaySchema : policySchema);
    this.#unset.set(file, unset);
    return Buffer.from(text);
  }

  override listYaml(path: string): string[] | undefined {
    const found = super.listYaml(path);
    const known = new Set(found?.map((file) => resolve(file)));
    const added = [...this.#writes.keys()].filter(
      (file) => dirname(file) === resolve(path) && /\.ya?ml$/i.test(file) && !known.has(file),
    );
    return added.length === 0 ? found : [...(found ?? []), ...added];
  }

  /** The settings of gateway.yaml at or below `path` that have a stand-in. */
  unsetAt(...path: Path): readonly UnsetVariable[] {
    return (this.#unset.get(this.#configFile) ?? []).filter((site) => path.every((step, at) => site.path[at] === step));
  }

  /** Throws if a command cannot do without the real value of this setting. */
  requireSet(...path: Path): void {
    const [site] = this.unsetAt(...path);
    if (site) throw new Error(`${formatPath(site.path)} needs the environment variable ${site.variable}; set it`);
  }

  /** Whether a stand-in is to blame for this problem. */
  explains({ file, line }: Problem): boolean {
    return this.#unset.get(resolve(file))?.some((site) => site.line === line) ?? false;
  }
}

export interface Loaded {
  readonly config: Config;
  readonly draft: Draft;
}

/** Loads the config for a command that needs only part of it. Throws only if gateway.yaml has the wrong shape. */
export function loadSettings(configFile: string): Loaded {
  const draft = new Draft(configFile);
  return { config: loadConfig(configFile, new Problems(), { sources: draft }), draft };
}

/** What a gateway would refuse to load after these writes. */
async function problemsAfter(configFile: string, writes: readonly FileWrite[]): Promise<readonly Problem[]> {
  const { compile } = await import('../../gateway/compile.ts');
  const draft = new Draft(configFile, writes);
  try {
    await compile(configFile, { sources: draft });
    return [];
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    return error.problems.filter((problem) => !draft.explains(problem));
  }
}

/** Throws if the writes would break the config. Returns the problems that it has with or without them. */
export async function validate(configFile: string, writes: readonly FileWrite[]): Promise<string[]> {
  const after = await problemsAfter(configFile, writes);
  if (after.length === 0) return [];
  const before = new Set((await problemsAfter(configFile, [])).map(({ message }) => message));
  const caused = after.filter(({ message }) => !before.has(message));
  if (caused.length > 0) throw new Error(`nothing was changed: ${caused.map(({ message }) => message).join('\n')}`);
  return after.map(formatProblem);
}
