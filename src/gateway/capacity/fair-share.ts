import type { Party } from './party.ts';

/** While no more than this much is in use, anyone may take more. */
const OPEN = 3 / 4;
/** The most that one account may hold. Each level leaves some room for the others in the level above it. */
const CEILINGS = { caller: 13 / 16, org: 7 / 8, agent: 15 / 16 };
type Level = keyof typeof CEILINGS;

/** Amounts by name. A name whose amount is zero takes no memory. */
export class Tally {
  readonly #amounts = new Map<string, number>();

  get(name: string): number {
    return this.#amounts.get(name) ?? 0;
  }

  add(name: string, amount: number): void {
    const total = this.get(name) + amount;
    if (total === 0) this.#amounts.delete(name);
    else this.#amounts.set(name, total);
  }
}

/**
 * Divides one resource among parties, without knowing how many there will be. The first three quarters go to whoever
 * asks. After that, a party gets more only while it holds less than is still free. So heavy users stop first, and each
 * leaves room for the next.
 */
export class FairShare {
  used = 0;
  readonly #byCallerAtAgent = new Tally();
  readonly #levels: readonly { readonly level: Level; readonly tally: Tally }[];

  constructor(levels: readonly Level[] = ['caller', 'org', 'agent']) {
    this.#levels = levels.map((level) => ({ level, tally: new Tally() }));
  }

  fits(party: Party, amount: number, capacity: number): boolean {
    if (this.used + amount <= Math.ceil(capacity * OPEN)) return true;
    const rooms = this.#levels.map(
      ({ level, tally }) => Math.ceil(capacity * CEILINGS[level]) - tally.get(party[level]),
    );
    return this.heldBy(party) + amount <= Math.min(capacity - this.used, ...rooms);
  }

  heldBy(party: Party): number {
    return this.#byCallerAtAgent.get(party.callerAtAgent);
  }

  /** A negative amount gives it back. */
  add(party: Party, amount: number): void {
    if (amount === 0) return;
    this.used += amount;
    this.#byCallerAtAgent.add(party.callerAtAgent, amount);
    for (const { level, tally } of this.#levels) tally.add(party[level], amount);
  }
}
