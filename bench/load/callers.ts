import { setTimeout as sleep } from 'node:timers/promises';
import { Connection, type Prepared, prepare, type Target } from './connection.ts';
import type { Call } from './messages.ts';

export const CONCURRENCY = 64;
const STREAMS_PER_SESSION = 8;
/** How long after the last call of a steady load its replies may come. */
const LATE_MS = 20_000;

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

export interface Workload extends Target {
  /** Made in turn, round and round. */
  readonly calls: readonly Call[];
  readonly concurrency?: number;
  /** A new connection for each call. */
  readonly reconnect?: boolean;
}

/** When to stop: whichever comes first. */
export interface Extent {
  readonly seconds?: number;
  readonly calls?: number;
}

export interface Outcomes {
  /** The milliseconds that each successful call took, any wait for a free connection included. */
  readonly delays: number[];
  /** One for each call that was lost. */
  readonly failures: unknown[];
}

/** Calls `act` at a steady rate, however slowly its results come, and returns how many times. */
export async function pace(perSecond: number, seconds: number, act: (index: number) => void): Promise<number> {
  const total = Math.ceil(perSecond * seconds);
  const start = performance.now();
  let done = 0;
  while (done < total) {
    await sleep(1);
    const due = Math.min(total, ((performance.now() - start) * perSecond) / 1000);
    while (done < due) act(done++);
  }
  return total;
}

/** Callers that each have one call in flight at most. */
export class Callers {
  readonly #calls: readonly Prepared[];
  /** One for each caller. Over HTTP/2, several callers share a connection. */
  #lanes: Connection[] = [];
  #made = 0;

  constructor(private readonly workload: Workload) {
    this.#calls = workload.calls.map((call) => prepare(workload, call));
  }

  /** Holds connections open for as long as `use` takes. */
  async connected<T>(use: () => Promise<T>): Promise<T> {
    const { concurrency = CONCURRENCY, http2 } = this.workload;
    const sharing = http2 ? STREAMS_PER_SESSION : 1;
    const connections = await Promise.all(range(concurrency / sharing).map(() => Connection.open(this.workload)));
    this.#lanes = range(sharing).flatMap(() => connections);
    return use().finally(() => {
      for (const connection of this.#lanes) connection.close();
    });
  }

  /** Each caller calls again as soon as it has its reply. Returns the number of calls. */
  async flatOut({ seconds = Infinity, calls = Infinity }: Extent): Promise<number> {
    const first = this.#made;
    const deadline = performance.now() + seconds * 1000;
    await Promise.all(
      this.#lanes.map(async (_, lane) => {
        while (this.#made - first < calls && performance.now() < deadline) await this.#call(lane);
      }),
    );
    return this.#made - first;
  }

  /** Returns the delays of the calls, and throws if one is lost. */
  async steadily(perSecond: number, seconds: number): Promise<number[]> {
    const { delays, failures } = await this.trySteadily(perSecond, seconds);
    if (failures.length > 0) throw failures[0];
    return delays;
  }

  async trySteadily(perSecond: number, seconds: number): Promise<Outcomes> {
    const delays: number[] = [];
    const queues = this.#lanes.map(() => Promise.resolve());
    const failures: unknown[] = [];
    const made = await pace(perSecond, seconds, (index) => {
      const lane = index % queues.length;
      const due = performance.now();
      queues[lane] = Promise.resolve(queues[lane])
        .then(() => this.#call(lane))
        .then(
          () => void delays.push(performance.now() - due),
          (error) => void failures.push(error),
        );
    });
    await Promise.race([Promise.all(queues), sleep(LATE_MS, undefined, { ref: false })]);
    const late = range(made - delays.length - failures.length).map(() => new Error(`no reply after ${LATE_MS} ms`));
    return { delays: [...delays], failures: [...failures, ...late] };
  }

  async #call(lane: number): Promise<void> {
    const prepared = this.#calls[this.#made++ % this.#calls.length] as Prepared;
    let connection = this.#lanes[lane] as Connection;
    if (connection.closed) connection = this.#lanes[lane] = await Connection.open(this.workload);
    await connection.exchange(prepared);
    if (this.workload.reconnect) connection.close();
  }
}
