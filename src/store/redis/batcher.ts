import { SECOND } from '../../core/clock.ts';
import { type StoreContext, storeUnavailable } from '../store.ts';
import type { RedisClient } from './connect.ts';
import { SCRIPT } from './script.ts';

export type ScriptArgument = string | number;

/** One operation of the script. On a cluster, all its keys are in one slot. */
export interface ScriptCall {
  readonly operation: 'get' | 'claim' | 'swap' | 'apply' | 'admit' | 'read' | 'addUsage' | 'usage';
  readonly keys: string[];
  readonly args: ScriptArgument[];
}

interface Waiting {
  readonly request: ScriptCall;
  readonly resolve: (result: unknown) => void;
  readonly reject: (error: unknown) => void;
}

type Reply = [now: number, ...results: [ok: 0 | 1, result: unknown][]];

interface Scripted {
  readonly status: string;
  runBatch(keyCount: number, keys: string[], args: ScriptArgument[]): Promise<Reply>;
}

/** Keeps one script from holding up the server's other clients. */
const MAX_BATCH = 256;

/**
 * Sends all requests of one turn of the event loop as one command for each lane. A command costs the client far more
 * than its arguments do, so under load this is most of what makes Redis cheap.
 */
export class Batcher {
  readonly #client: Scripted;
  readonly #timeoutMs: number;
  readonly #context: StoreContext;
  readonly #onFailure: (error: unknown) => void;
  readonly #lanes = new Map<string, Waiting[]>();
  /** For each lane, its server's clock less our monotonic one. It errs ahead, so nothing is wrongly thought late. */
  readonly #offsets = new Map<string, number>();

  constructor(client: RedisClient, timeoutMs: number, context: StoreContext, onFailure: (error: unknown) => void) {
    client.defineCommand('runBatch', { lua: SCRIPT });
    this.#client = client as RedisClient & Scripted;
    this.#timeoutMs = timeoutMs;
    this.#context = context;
    this.#onFailure = onFailure;
  }

  /** The time at the server of this lane. */
  now(lane: string): number {
    const offset = this.#offsets.get(lane);
    return offset === undefined ? this.#context.clock() : performance.now() + offset;
  }

  run<Result>(lane: string, request: ScriptCall): Promise<Result> {
    return new Promise<unknown>((resolve, reject) => {
      if (this.#lanes.size === 0) setImmediate(() => this.#flush());
      const waiting = this.#lanes.get(lane);
      if (waiting) waiting.push({ request, resolve, reject });
      else this.#lanes.set(lane, [{ request, resolve, reject }]);
    }) as Promise<Result>;
  }

  #flush(): void {
    for (const [lane, waiting] of this.#lanes) {
      for (let at = 0; at < waiting.length; at += MAX_BATCH) void this.#send(lane, waiting.slice(at, at + MAX_BATCH));
    }
    this.#lanes.clear();
  }

  async #send(lane: string, batch: readonly Waiting[]): Promise<void> {
    const keys: string[] = [];
    const args: ScriptArgument[] = [Math.ceil(this.now(lane) + this.#timeoutMs)];
    for (const { request } of batch) {
      keys.push(...request.keys);
      args.push(request.operation, request.keys.length, request.args.length, ...request.args);
    }
    const sent = performance.now();
    let failure: unknown;
    try {
      const [now, ...results] = await this.#inTime(this.#client.runBatch(keys.length, keys, args));
      this.#offsets.set(lane, now - sent);
      results.forEach(([ok, result], at) => {
        if (ok) return batch[at]?.resolve(result);
        failure = new Error(`Redis answered: ${String(result)}`);
        batch[at]?.reject(storeUnavailable(failure));
      });
    } catch (error) {
      // The client's own words for a closed connection speak of its options.
      failure = this.#client.status === 'ready' ? error : new Error('not connected to Redis', { cause: error });
      const refusal = storeUnavailable(failure);
      for (const { reject } of batch) reject(refusal);
    }
    const seconds = (performance.now() - sent) / SECOND;
    for (const operation of new Set(batch.map(({ request }) => request.operation))) {
      this.#context.observe(operation, seconds, failure !== undefined);
    }
    if (failure !== undefined) this.#onFailure(failure);
  }

  #inTime(reply: Promise<Reply>): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => reject(new Error(`Redis did not answer within ${this.#timeoutMs}ms`));
      // Timers run before sockets are read. If this process was the slow one, the reply is already waiting.
      const timer = setTimeout(() => setImmediate(giveUp), this.#timeoutMs);
      void reply.then(resolve, reject).finally(() => clearTimeout(timer));
    });
  }
}
