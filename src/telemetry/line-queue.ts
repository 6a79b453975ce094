import { setTimeout as sleep } from 'node:timers/promises';
import { SECOND, withTimeout } from '../core/clock.ts';
import { messageOf } from '../core/refusal.ts';
import type { Sink } from './sinks.ts';

const BATCH_LINES = 512;
const RETRY_MS = 250;
const CLOSE_MS = 2 * SECOND;

export interface LineQueueOptions {
  /** How many characters may wait to be written. */
  readonly capacity: number;
  /** How long a line waits for others to share its write. */
  readonly lingerMs: number;
  /** Called with the cause when writes begin to fail, and with `undefined` when they work again. */
  readonly onHealth?: (problem: string | undefined) => void;
}

/**
 * Writes lines in order and in batches. While the sink is stuck or failing, lines wait until the queue is full.
 *
 * sonic-boom cannot replace it: it cannot move its queued lines between a file and standard output, and it waits
 * 100 ms each time that a pipe is full.
 */
export class LineQueue {
  /** Lines that will never be written. */
  dropped = 0;
  /** Why the last write failed, until one succeeds. */
  problem: string | undefined;

  #sink: Sink;
  readonly #options: LineQueueOptions;
  /** Includes the batch that is being written. */
  readonly #lines: string[] = [];
  #characters = 0;
  #flushing: Promise<void> | undefined;
  #lastWrite: Promise<number> | undefined;
  #closed = false;

  constructor(sink: Sink, options: LineQueueOptions) {
    this.#sink = sink;
    this.#options = options;
  }

  get terminal(): boolean {
    return this.#sink.terminal;
  }

  get halfFull(): boolean {
    return this.#characters * 2 > this.#options.capacity;
  }

  /** `line` ends with a newline. */
  push(line: string): void {
    if (this.#closed || this.#characters + line.length > this.#options.capacity) {
      this.dropped++;
      return;
    }
    this.#lines.push(line);
    this.#characters += line.length;
    this.#flushing ??= this.#flush();
  }

  /** Sends everything not yet written to another sink. */
  redirect(sink: Sink): void {
    this.#closeSink(this.#sink);
    this.#sink = sink;
  }

  /** Writes the queued lines. Those that are not written within `CLOSE_MS` are counted as dropped. */
  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    if (this.#flushing) await withTimeout(this.#flushing, CLOSE_MS, 'the sink is stuck').catch(() => {});
    this.dropped += this.#lines.splice(0).length;
    this.#closeSink(this.#sink);
  }

  /** Waits for the write in progress, because the system may reuse a file descriptor as soon as it is closed. */
  #closeSink(sink: Sink): void {
    void Promise.allSettled([this.#lastWrite]).then(() => sink.close());
  }

  async #flush(): Promise<void> {
    const { lingerMs } = this.#options;
    while (this.#lines.length > 0) {
      if (lingerMs > 0 && this.#lines.length < BATCH_LINES) await sleep(lingerMs);
      const batch = this.#lines.slice(0, BATCH_LINES);
      const text = batch.join('');
      // After a partial write it continues with the remaining bytes, so a full disk never leaves a broken line.
      let rest = Buffer.from(text);
      while (rest.length > 0 && this.#lines.length > 0) rest = rest.subarray(await this.#write(rest));
      this.#lines.splice(0, batch.length);
      this.#characters -= text.length;
    }
    this.#flushing = undefined;
  }

  /** Returns the number of bytes written. After a failure, it waits until it is time to retry and returns 0. */
  async #write(bytes: Buffer): Promise<number> {
    try {
      this.#lastWrite = this.#sink.write(bytes);
      const written = await this.#lastWrite;
      this.#report(undefined);
      return written;
    } catch (error) {
      // EAGAIN means that a named pipe is full. Its reader is slow, which is not a fault.
      const busy = (error as NodeJS.ErrnoException).code === 'EAGAIN';
      if (!busy) this.#report(messageOf(error));
      if (!busy && this.#closed) this.dropped += this.#lines.splice(0).length;
      else await sleep(busy ? 1 : RETRY_MS, undefined, { ref: false });
      return 0;
    }
  }

  #report(problem: string | undefined): void {
    const changed = (problem === undefined) !== (this.problem === undefined);
    this.problem = problem;
    if (changed) this.#options.onHealth?.(problem);
  }
}
