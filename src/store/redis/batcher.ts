import { SECOND, withTimeout } from '../../core/clock.ts';
import { type StoreContext, storeUnavailable } from '../store.ts';
import type { RedisClient } from './connect.ts';
import { SCRIPT } from './script.ts';

export type ScriptArgument = string | number;
export type ScriptOperation = 'get' | 'claim' | 'swap' | 'apply' | 'admit' | 'read' | 'addUsage' | 'usage';

/** One operation of the script. On a cluster, all its keys are in one slot. */
export interface ScriptCall {
  readonly operation: ScriptOperation;
  readonly keys: string[];
  readonly args: ScriptArgument[];
}

interface PendingCall {
  readonly request: ScriptCall;
  readonly resolve: (result: unknown) => void;
  readonly reject: (error: unknown) => void;
}

type Reply = [now: number, ...results: [ok: 0 | 1, result: unknown][]];

type ScriptClient = RedisClient & {
  runBatch(keyCount: number, keys: string[], args: ScriptArgument[]): Promise<Reply>;
};

/** Limits how long one script blocks the server's other clients. */
const MAX_BATCH = 256;

/**
 * Sends all requests of one turn of the event loop as one command for each hash tag. A command costs the client much
 * more CPU time than its arguments do.
 */
export class Batcher {
  readonly #client: ScriptClient;
  readonly #timeoutMs: number;
  readonly #context: StoreContext;
  readonly #onFailure: (error: unknown) => void;
  readonly #queues = new Map<string, PendingCall[]>();
  /** By tag: the server's clock minus our monotonic clock. An overestimate, so no command is wrongly seen as late. */
  readonly #offsets = new Map<string, number>();

  constructor(client: RedisClient, timeoutMs: number, context: StoreContext, onFailure: (error: unknown) => void) {
    client.defineCommand('runBatch', { lua: SCRIPT });
    this.#client = client as ScriptClient;
    this.#timeoutMs = timeoutMs;
    this.#context = context;
    this.#onFailure = onFailure;
  }

  /** The time at the server that holds this tag. */
  now(tag: string): number {
    const offset = this.#offsets.get(tag);
    return offset === undefined ? this.#context.clock() : performance.now() + offset;
  }

  run<Result>(tag: string, request: ScriptCall): Promise<Result> {
    return new Promise<unknown>((resolve, reject) => {
      if (this.#queues.size === 0) setImmediate(() => this.#flush());
      const waiting = this.#queues.get(tag);
      if (waiting) waiting.push({ request, resolve, reject });
      else this.#queues.set(tag, [{ request, resolve, reject }]);
    }) as Promise<Result>;
  }

  #flush(): void {
    for (const [tag, waiting] of this.#queues) {
      for (let at = 0; at < waiting.length; at += MAX_BATCH) void this.#send(tag, waiting.slice(at, at + MAX_BATCH));
    }
    this.#queues.clear();
  }

  async #send(tag: string, batch: readonly PendingCall[]): Promise<void> {
    const timeoutMs = this.#timeoutMs;
    const keys: string[] = [];
    const args: ScriptArgument[] = [Math.ceil(this.now(tag) + timeoutMs)];
    for (const { request } of batch) {
      keys.push(...request.keys);
      args.push(request.operation, request.keys.length, request.args.length, ...request.args);
    }
    const sent = performance.now();
    let failure: unknown;
    try {
      const reply = this.#client.runBatch(keys.length, keys, args);
      const [now, ...results] = await withTimeout(reply, timeoutMs, `Redis did not answer within ${timeoutMs}ms`);
      this.#offsets.set(tag, now - sent);
      results.forEach(([ok, result], at) => {
        if (ok) return batch[at]?.resolve(result);
        failure = new Error(`Redis answered: ${String(result)}`);
        batch[at]?.reject(storeUnavailable(failure));
      });
    } catch (error) {
      // The client's message for a closed connection is about its options, which would confuse an operator.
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
}
