import { isDeepStrictEqual } from 'node:util';
import type { Config } from '../config/config.ts';
import { ConfigError, formatProblem } from '../config/problems.ts';
import { Sources } from '../config/sources.ts';
import type { Log } from '../core/log.ts';
import { messageOf } from '../core/refusal.ts';
import type { CompiledConfig } from '../gateway/compile.ts';
import { KeptCertificates } from './kept-certificates.ts';

const POLL_MS = 500;

/** What is fixed once the process has started. */
const NEEDS_RESTART: Readonly<Record<string, (config: Config) => unknown>> = {
  listen: (config) => config.listen,
  'admin.listen': (config) => config.admin.listen,
  data: (config) => config.data,
  redis: (config) => config.redis,
  onStoreFailure: (config) => config.onStoreFailure,
  'oauth.keyRotation': (config) => config.oauth.keyRotation,
  'timeouts.store': (config) => config.timeouts.store,
};

export interface ReloadOutcome {
  /** Whether the new callers, rules and limits are in force. If so, `problems` names the parts that are not. */
  readonly applied: boolean;
  readonly problems: readonly string[];
  /** The settings that have changed, but take effect only at a restart. */
  readonly needsRestart: readonly string[];
}

export interface ReloaderOptions {
  readonly log: Log;
  /** The config that the process started with, and the files it came from. */
  readonly started: CompiledConfig;
  readonly sources: Sources;
  readonly compile: (sources: Sources) => Promise<CompiledConfig>;
  /** Puts a config in force, and resolves with the errors of the parts that had to stay as they were. */
  readonly apply: (compiled: CompiledConfig) => Promise<unknown[]>;
  readonly report: (outcome: ReloadOutcome) => void;
}

/**
 * Reloads when a file changes or when asked to, one reload at a time. A mistake in the config changes nothing. Trouble
 * with what has no say in who gets in, such as a port or the gateway's own certificate, holds up no revocation.
 */
export class Reloader {
  readonly #timer = setInterval(() => this.#poll(), POLL_MS).unref();
  #sources: Sources;
  #inForce: CompiledConfig;
  /** How the files looked at the last poll, if they had changed. */
  #changing: string | undefined;
  #running = false;
  #again = false;
  #closed = false;

  constructor(private readonly options: ReloaderOptions) {
    this.#sources = options.sources;
    this.#inForce = options.started;
  }

  async reload(): Promise<void> {
    this.#again = true;
    if (this.#running) return;
    this.#running = true;
    while (this.#again && !this.#closed) {
      this.#again = false;
      await this.#attempt();
    }
    this.#running = false;
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#timer);
  }

  /** Waits for the files to hold still, since one that is half written may be valid, and may lack a deny. */
  #poll(): void {
    if (this.#running) return;
    const changes = this.#sources.changes();
    const settled = changes !== undefined && changes === this.#changing;
    this.#changing = changes;
    if (settled) void this.reload();
  }

  async #attempt(): Promise<void> {
    const { log, report, started, compile, apply } = this.options;
    const errors: unknown[] = [];
    try {
      // Those of a failed attempt are watched too, so that mending any of them brings the next.
      this.#sources = new Sources();
      // A config file that is missing is never read, and its return must be noticed.
      this.#sources.listYaml(started.config.file);
      const compiled = await compile(this.#sources).catch((error: unknown) => {
        errors.push(error);
        return compile(new KeptCertificates(this.#inForce));
      });
      if (this.#closed) return;
      errors.push(...(await apply(compiled)));
      this.#inForce = compiled;
      const settings = Object.entries(NEEDS_RESTART).flatMap(([name, read]) =>
        isDeepStrictEqual(read(started.config), read(compiled.config)) ? [] : name,
      );
      if (settings.length > 0) log.warn({ settings }, 'these settings change only at a restart');
      const problems = errors.flatMap(problemsOf);
      report({ applied: true, problems, needsRestart: settings });
      if (problems.length === 0) log.info({}, 'config reloaded');
      else log.error({ problems }, 'config reloaded, except for these parts');
    } catch (error) {
      const problems = [...new Set([...errors, error].flatMap(problemsOf))];
      report({ applied: false, problems, needsRestart: [] });
      log.error({ problems }, 'reload failed; the old config stays in force');
    }
  }
}

function problemsOf(error: unknown): string[] {
  return error instanceof ConfigError ? error.problems.map(formatProblem) : [messageOf(error)];
}
