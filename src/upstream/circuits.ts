import type { Caller } from '../core/caller.ts';
import { Circuit, type CircuitState } from './circuit.ts';

/**
 * Decides who may call one port of an instance. A caller can choose a message that makes an agent fail or hang, so such
 * failures stop that caller alone. Everyone is stopped only by failures to connect, or by failures of many callers.
 */
export class Circuits {
  /** Counts failures to connect. */
  readonly shared: Circuit;
  /** Only for callers whose last call failed. */
  readonly #byCaller = new Map<string, Circuit>();
  /** Those whose calls have failed since anyone's last success. Another organisation counts once for all its callers. */
  readonly #witnesses = new Set<string>();
  #ejectedUntil = 0;

  constructor(
    private readonly threshold: number,
    private readonly openMs: number,
  ) {
    this.shared = new Circuit(threshold, openMs);
  }

  /** The state for a caller that has had no failure. */
  get state(): CircuitState {
    return this.#ejectedUntil > performance.now() ? 'open' : this.shared.state;
  }

  /** The time until this caller may try again. */
  waitMs(caller: Caller | undefined): number {
    return Math.max(this.#ejectedUntil - performance.now(), this.shared.waitMs, this.#own(caller)?.waitMs ?? 0);
  }

  admit(caller: Caller | undefined): boolean {
    if (this.state === 'open') return false;
    return (this.#own(caller)?.admit() ?? true) && this.shared.admit();
  }

  /** Returns whether this success closed the caller's circuit. */
  succeeded(caller: Caller | undefined): boolean {
    if (this.#witnesses.size > 0) this.#witnesses.clear();
    const own = this.#own(caller);
    if (!own || !caller) return false;
    this.#byCaller.delete(caller.id);
    return own.succeeded();
  }

  /** For a call that was sent. Returns for whom this failure opened a circuit, if it did. */
  failed(caller: Caller): 'caller' | 'everyone' | undefined {
    const own = this.#own(caller) ?? new Circuit(this.threshold, this.openMs);
    this.#byCaller.set(caller.id, own);
    const opened = own.failed();
    if (this.#witnesses.add(caller.external ? caller.org : caller.id).size <= this.threshold) {
      return opened ? 'caller' : undefined;
    }
    // It ends by time and has no trial call, since one caller could take every trial and make it fail.
    this.#witnesses.clear();
    this.#ejectedUntil = performance.now() + this.openMs;
    return 'everyone';
  }

  reset(): void {
    this.shared.succeeded();
    this.#byCaller.clear();
    this.#witnesses.clear();
    this.#ejectedUntil = 0;
  }

  #own(caller: Caller | undefined): Circuit | undefined {
    return caller && this.#byCaller.get(caller.id);
  }
}
