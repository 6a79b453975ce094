import { type Clock, SECOND } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import { asRefusal } from '../core/refusal.ts';
import type { Store } from '../store/store.ts';
import { TaskChecker } from './running-tasks.ts';
import type { TokenAccount } from './token-account.ts';
import { UsageRecorder } from './usage.ts';

/** How many meters or accounts go to the store together, when there may be thousands. */
export const STORE_BATCH = 100;

/** The counts that outlive a reload. It writes them to the store every second. */
export class QuotaState {
  readonly usage: UsageRecorder;
  /** Accounts that have counted tokens which the store has not confirmed. */
  readonly unsettled = new Set<TokenAccount>();
  readonly taskChecker = new TaskChecker();
  // The store logs its own outages, and the next flush tries again.
  readonly #timer = setInterval(() => void this.#flush().catch(() => {}), SECOND).unref();

  constructor(
    readonly store: Store,
    readonly clock: Clock,
    private readonly log: Log,
  ) {
    this.usage = new UsageRecorder(store, clock);
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.#flush().catch((error: unknown) => {
      this.log.error({ problem: asRefusal(error).options.detail }, 'recent usage could not be stored');
      for (const batch of this.usage.unsaved()) this.log.error(batch, 'usage that the store did not confirm');
    });
  }

  async #flush(): Promise<void> {
    const accounts = [...this.unsettled];
    for (let at = 0; at < accounts.length; at += STORE_BATCH) {
      // During an outage, fail once here instead of once for each account.
      this.store.assertWritable();
      await Promise.all(accounts.slice(at, at + STORE_BATCH).map((account) => account.settle()));
    }
    await this.usage.flush();
  }
}
