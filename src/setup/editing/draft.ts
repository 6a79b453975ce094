import { dirname, resolve } from 'node:path';
import type { Config } from '../../config/config.ts';
import { type LoadOptions, loadConfig } from '../../config/load.ts';
import type { UnsetVariable } from '../../config/placeholders.ts';
import type { Listing } from '../../config/policy-files.ts';
import { ConfigError, formatProblem, type Problem, Problems } from '../../config/problems.ts';
import { Sources } from '../../config/sources.ts';
import { formatPath, type Path } from '../../core/json.ts';
import type { FileWrite } from './files.ts';

/**
 * The config's files as they would be after some writes. Loading a draft tolerates unset environment variables, so
 * that a command does not need the running gateway's secrets. It calls `requireSet` for the settings that it uses.
 */
export class Draft extends Sources {
  readonly loadOptions: LoadOptions = { sources: this, onUnset: (unset) => this.#unset.push(unset) };
  readonly #configFile: string;
  readonly #writes: ReadonlyMap<string, Buffer>;
  readonly #unset: UnsetVariable[] = [];

  constructor(configFile: string, writes: readonly FileWrite[] = []) {
    super();
    this.#configFile = configFile;
    this.#writes = new Map(writes.map(({ path, content }) => [resolve(path), Buffer.from(content)]));
  }

  override read(path: string): Buffer {
    return this.#writes.get(resolve(path)) ?? super.read(path);
  }

  override list(path: string): Listing | undefined {
    const found = super.list(path);
    const { yaml = [], skipped = [] } = found ?? {};
    const known = new Set(yaml.map((file) => resolve(file)));
    const added = [...this.#writes.keys()].filter(
      (file) => dirname(file) === resolve(path) && /\.ya?ml$/i.test(file) && !known.has(file),
    );
    return added.length === 0 ? found : { yaml: [...yaml, ...added], skipped };
  }

  /** The settings of gateway.yaml at or below `path` whose variable is not set. */
  unsetAt(...path: Path): readonly UnsetVariable[] {
    return this.#unset.filter(
      (unset) => unset.file === this.#configFile && path.every((step, at) => unset.path[at] === step),
    );
  }

  /** Throws if a setting at or below `path` has a placeholder instead of its real value. */
  requireSet(...path: Path): void {
    const [unset] = this.unsetAt(...path);
    if (unset) throw new Error(`${formatPath(unset.path)} needs the environment variable ${unset.variable}; set it`);
  }

  /** Whether this problem is on a line with a placeholder. */
  isFromPlaceholder({ file, line }: Problem): boolean {
    return this.#unset.some((unset) => unset.file === file && unset.line === line);
  }
}

export interface LoadedConfig<Settings = Config> {
  readonly config: Settings;
  readonly draft: Draft;
}

/** Loads the config for a command that needs only part of it. Throws only if gateway.yaml has the wrong shape. */
export function loadSettings(configFile: string, options: Pick<LoadOptions, 'skipInvalid'> = {}): LoadedConfig {
  const draft = new Draft(configFile);
  return { config: loadConfig(configFile, new Problems(), { ...draft.loadOptions, ...options }), draft };
}

/** The errors and faults that a gateway would report after these writes, and whether it would load the config. */
async function problemsAfter(
  configFile: string,
  writes: readonly FileWrite[],
): Promise<{ readonly loads: boolean; readonly problems: readonly Problem[] }> {
  const { compile } = await import('../../gateway/compile.ts');
  const draft = new Draft(configFile, writes);
  const real = (problems: readonly Problem[]): Problem[] => problems.filter((one) => !draft.isFromPlaceholder(one));
  try {
    return { loads: true, problems: real((await compile(configFile, draft.loadOptions)).faults) };
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    return { loads: false, problems: real(error.problems) };
  }
}

/** Throws if the writes would break a part of the config. If it does not load with or without them, returns why. */
export async function validate(
  configFile: string,
  writes: readonly FileWrite[],
  isRevocation = false,
): Promise<string[]> {
  const after = await problemsAfter(configFile, writes);
  if (after.problems.length === 0) return [];
  const before = await problemsAfter(configFile, []);
  const known = new Set(before.problems.map(causeOf));
  const caused = after.problems.filter((problem) => !known.has(causeOf(problem)));
  // A revocation may uncover other problems, so it is refused only if it makes a valid config invalid.
  const isRefused = isRevocation ? before.loads && !after.loads : caused.length > 0;
  if (isRefused) throw new Error(`nothing was changed: ${caused.map(({ message }) => message).join('\n')}`);
  return after.loads ? [] : after.problems.map(formatProblem);
}

/** A problem without its advice, line numbers and list positions, which an unrelated edit can change. */
function causeOf({ message }: Problem): string {
  return message.replace(/;.*|:\d+|\[\d+\]/gs, '');
}
