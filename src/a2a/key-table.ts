import { randomInt } from 'node:crypto';
import type { Path } from '../core/json.ts';

/** The hash of the empty key. It is secret, so that a caller cannot choose keys that have the same hash. */
export const FIRST_HASH = randomInt(2 ** 30);

export function nextHash(hash: number, unit: number): number {
  const product = Math.imul(hash ^ unit, 0x9e3779b1);
  return product ^ (product >>> 15);
}

/** Each repeated key is stored with its path, which can take far more memory than the key takes in the body. */
const MAX_REPEATED_KEYS = 1000;

const [HASH, OFFSET, PREVIOUS, ROW] = [0, 1, 2, 3];

/** Finds repeated keys without making strings of them. It is a hash table of the keys of every object that is open. */
export class KeyTable {
  readonly repeated: Path[] = [];
  /** Where the next row goes. Note it when an object opens, and pass it to `dropFrom` when the object closes. */
  top = ROW;
  #rows = new Int32Array(5 * ROW);
  /** The newest row of each bucket, or 0. */
  readonly #buckets: Int32Array;

  constructor(
    documentBytes: number,
    private readonly keyAt: (offset: number) => string,
  ) {
    this.#buckets = new Int32Array(documentBytes < 4096 ? 16 : 2 ** Math.ceil(Math.log2(documentBytes / 32)));
  }

  /** Returns false if the object, whose rows begin at `firstRow`, has this key already. */
  add(hash: number, offset: number, firstRow: number): boolean {
    const bucket = hash & (this.#buckets.length - 1);
    const newest = this.#buckets[bucket] ?? 0;
    let rows = this.#rows;
    for (let row = newest; row >= firstRow; row = rows[row + PREVIOUS] ?? 0) {
      if (rows[row + HASH] === hash && this.keyAt(rows[row + OFFSET] ?? 0) === this.keyAt(offset)) return false;
    }
    if (this.top === rows.length) {
      this.#rows = new Int32Array(2 * rows.length);
      this.#rows.set(rows);
      rows = this.#rows;
    }
    rows[this.top + HASH] = hash;
    rows[this.top + OFFSET] = offset;
    rows[this.top + PREVIOUS] = newest;
    this.#buckets[bucket] = this.top;
    this.top += ROW;
    return true;
  }

  dropFrom(firstRow: number): void {
    const rows = this.#rows;
    const buckets = this.#buckets;
    for (let row = this.top - ROW; row >= firstRow; row -= ROW) {
      buckets[(rows[row + HASH] ?? 0) & (buckets.length - 1)] = rows[row + PREVIOUS] ?? 0;
    }
    this.top = firstRow;
  }

  noteRepeated(path: Path): void {
    if (this.repeated.push(path) > MAX_REPEATED_KEYS) {
      throw new RangeError(`it repeats more than ${MAX_REPEATED_KEYS} keys`);
    }
  }
}
