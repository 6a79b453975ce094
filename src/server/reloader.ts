import { isDeepStrictEqual } from 'node:util';
import type { Config } from '../config/config.ts';
import { ConfigError, formatProblem } from '../config/problems.ts';
import { Sources } from '../config/sources.ts';
import type { Log } from '../core/log.ts';
import { messageOf } from '../core/refusal.ts';
import { type CompiledConfig, compileRevocations } from '../gateway/compile.ts';
import { KeptCertificates } from './kept-certificates.ts';

const POLL_MS = 500;

/** The settings that a reload cannot change. */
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
  /** Whether the orgs, callers and credentials that were removed from gateway.yaml are refused. */
  readonly revocationsApplied: boolean;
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
 * Reloads when a file changes or when asked to, one reload at a time. From an invalid config, only revocations are
 * applied. If only a port, a log file or one of the gateway's own certificates fails, all the rest is applied.
 */
export class Reloader {
  readonly #timer = setInterval(() => this.#poll(), POLL_MS).unref();
  #sources: Sources;
  #inForce: CompiledConfig;
  /** The files' fingerprint at the last poll, if they had changed. */
  #lastChanges: string | undefined;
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

  /** Waits until the files stop changing, because a half-written file may be valid and lack a deny rule. */
  #poll(): void {
    if (this.#running) return;
    const changes = this.#sources.changes();
    const settled = changes !== undefined && changes === this.#lastChanges;
    this.#lastChanges = changes;
    if (settled) void this.reload();
  }

  async #attempt(): Promise<void> {
    const { log, report, started, compile, apply } = this.options;
    const errors: unknown[] = [];
    try {
      // The files of a failed attempt are watched too, so that correcting one of them starts the next attempt.
      this.#sources = new Sources();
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
      report({ applied: true, revocationsApplied: true, problems, needsRestart: settings });
      if (problems.length === 0) log.info({}, 'config reloaded');
      else log.error({ problems }, 'config reloaded, except for these parts');
    } catch (error) {
      errors.push(error);
      const revocationsApplied = await this.#applyRevocations(errors);
      const problems = [...new Set(errors.flatMap(problemsOf))];
      report({ applied: false, revocationsApplied, problems, needsRestart: [] });
      const outcome = revocationsApplied ? 'only revocations were applied' : 'the old config stays in force';
      log.error({ problems }, `reload failed; ${outcome}`);
    }
  }

  /** Resolves with whether that worked for gateway.yaml. Adds its own errors to `errors`. */
  async #applyRevocations(errors: unknown[]): Promise<boolean> {
    try {
      const { compiled, isComplete } = await compileRevocations(this.#inForce, this.#sources);
      if (this.#closed) return false;
      errors.push(...(await this.options.apply(compiled)));
      this.#inForce = compiled;
      return isComplete;
    } catch (error) {
      errors.push(error);
      return false;
    }
  }
}

function problemsOf(error: unknown): string[] {
  return error instanceof ConfigError ? error.problems.map(formatProblem) : [messageOf(error)];
}
