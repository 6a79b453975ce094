import { createHash } from 'node:crypto';

/** A worker's own sequence of choices, which depends on the seed and not on timing. */
export class Dice {
  #rolls = 0;

  constructor(private readonly seed: string) {}

  between(low: number, high: number) {
    const roll = createHash('sha256')
      .update(`${this.seed} ${this.#rolls++}`)
      .digest()
      .readUInt32BE();
    return low + (roll % (high - low + 1));
  }

  oneIn = (count: number) => this.between(1, count) === 1;
  pick = <T>(items: readonly T[]) => items[this.between(0, items.length - 1)]!;

  shuffle<T>(items: readonly T[]) {
    const left = [...items];
    return items.flatMap(() => left.splice(this.between(0, left.length - 1), 1));
  }
}
