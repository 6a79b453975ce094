import { LRUCache } from 'lru-cache';

export type HasEnded = (taskId: string, agent: string) => Promise<boolean>;

/** Bounds the work that one refused call makes for the agents. */
const ASKED_AT_ONCE = 8;

/** The holder of a lease that lasts as long as a call. It cannot be confused with a task, since no agent's name starts with `@`. */
export function callHolder(callId: string): string {
  return `@${callId}`;
}

export function taskHolder(agent: string, taskId: string): string {
  return `${agent}/${taskId}`;
}

/** Finds tasks that ended while no caller was reading them, by asking their agents. */
export class TaskChecker {
  /** Concurrent calls share one request for each task. */
  readonly #asking = new Map<string, Promise<boolean>>();
  readonly #lastAsked = new LRUCache<string, number>({ max: 10_000 });
  #turn = 0;

  /** Checks the few holders that were checked longest ago, and returns those that have ended. */
  async findEnded(holders: readonly string[], hasEnded: HasEnded): Promise<string[]> {
    const rank = (holder: string): number => this.#lastAsked.peek(holder) ?? 0;
    const asked = [...new Set(holders)]
      .filter((holder) => !holder.startsWith('@'))
      .sort((a, b) => rank(a) - rank(b))
      .slice(0, ASKED_AT_ONCE);
    const answers = await Promise.all(asked.map((holder) => this.#asking.get(holder) ?? this.#ask(holder, hasEnded)));
    return asked.filter((_, at) => answers[at]);
  }

  #ask(holder: string, hasEnded: HasEnded): Promise<boolean> {
    const slash = holder.indexOf('/');
    const answer = hasEnded(holder.slice(slash + 1), holder.slice(0, slash))
      // If the agent does not answer, the task may still be running.
      .catch(() => false)
      .finally(() => {
        this.#asking.delete(holder);
        this.#lastAsked.set(holder, ++this.#turn);
      });
    this.#asking.set(holder, answer);
    return answer;
  }
}
