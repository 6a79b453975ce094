import type { Config } from '../config/config.ts';
import { ConfigError } from '../config/problems.ts';
import { describeFileError } from '../config/sources.ts';
import type { Log } from '../core/log.ts';
import { Refusal } from '../core/refusal.ts';
import { type AuditEntry, auditLine, linePrefix, summarize } from './audit-line.ts';
import { DEFAULT_FIXES } from './fixes.ts';
import { LineQueue } from './line-queue.ts';
import { LineRing } from './line-ring.ts';
import type { CallRecord } from './record.ts';
import { fileSink, type Sink, standardSink } from './sinks.ts';

const MIB = 2 ** 20;

export interface AuditOptions {
  readonly log: Log;
  /** Where lines go when the config names no file; standard output by default. */
  readonly output?: Sink;
}

/** Writes one line for every call, and keeps the most recent lines for the `why` command. */
export class Audit {
  readonly #log: Log;
  readonly #output: Sink | undefined;
  readonly #queue: LineQueue;
  #required: boolean;
  // Separate buffers, so that many successful or anonymous calls cannot evict the failures of known callers.
  readonly #successes = new LineRing(4 * MIB);
  readonly #failures = new LineRing(16 * MIB);
  readonly #anonymous = new LineRing(8 * MIB);

  /** Throws a `ConfigError` if the audit file cannot be opened. */
  constructor(config: Config, { log, output }: AuditOptions) {
    this.#log = log;
    this.#output = output;
    this.#required = config.audit.required;
    this.#queue = new LineQueue(this.#open(config), {
      capacity: 16 * MIB,
      lingerMs: 20,
      onHealth: (problem) => {
        if (problem === undefined) log.info({}, 'audit lines are being written again');
        else log.error({ problem }, 'cannot write audit lines');
      },
    });
  }

  /** Lines lost because the reader was stuck or the disk was full. */
  get dropped(): number {
    return this.#queue.dropped;
  }

  /** Reopens the file, which allows log rotation. If that fails, it throws and keeps the previous destination. */
  configure(config: Config): void {
    this.#required = config.audit.required;
    this.#queue.redirect(this.#open(config));
  }

  write(record: CallRecord): void {
    const line = auditLine(record);
    if (record.outcome === 'ok') this.#successes.add(line);
    else (record.caller === undefined ? this.#anonymous : this.#failures).add(line);

    // With `audit.required`, the second half of the queue is reserved for calls that were admitted.
    const refused = record.outcome === 'refused' || record.refusal?.reason === 'audit_unavailable';
    if (this.#required && refused && this.#queue.halfFull) this.#queue.dropped++;
    else this.#queue.push(this.#queue.terminal ? summarize(line) : line);
  }

  /** With `audit.required`, refuses a new call whose line might be lost. */
  assertWritable(): void {
    if (!this.#required || (this.#queue.problem === undefined && !this.#queue.halfFull)) return;
    throw new Refusal('audit_unavailable', 'the gateway cannot record calls right now; retry in 5s', {
      detail: this.#queue.problem ?? 'the reader of the audit log is not keeping up',
      retryAfterSeconds: 5,
    });
  }

  /** Finds a recent call by its request id. The entry of a refused call always has a `fix`. */
  recent(id: string): AuditEntry | undefined {
    const prefix = linePrefix(id);
    const line = this.#failures.find(prefix) ?? this.#anonymous.find(prefix) ?? this.#successes.find(prefix);
    if (line === undefined) return undefined;
    const entry = JSON.parse(line) as AuditEntry;
    return entry.reason ? { ...entry, fix: entry.fix ?? DEFAULT_FIXES[entry.reason] } : entry;
  }

  async close(): Promise<void> {
    await this.#queue.close();
    if (this.dropped > 0) this.#log.warn({ dropped: this.dropped }, 'some audit lines were never written');
  }

  #open(config: Config): Sink {
    if (config.audit.file === undefined) return this.#output ?? standardSink(process.stdout);
    const path = config.resolve(config.audit.file);
    try {
      return fileSink(path);
    } catch (error) {
      const message = `cannot append to ${path}: ${describeFileError(error)}; expected a file in a writable folder`;
      throw new ConfigError([{ ...config.at('audit', 'file'), message }]);
    }
  }
}
