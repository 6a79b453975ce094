import { fnv1a } from '../core/text.ts';

const SLOTS = 2 ** 18;

/**
 * Remembers which ended tasks have been counted, since callers may poll a task after its end. It keeps only hashes, in
 * fixed memory, so a task that is polled long after its end may be counted again.
 */
export class EndedTasks {
  readonly #hashes = new Int32Array(SLOTS);

  isNew(agent: string, taskId: string): boolean {
    const hash = fnv1a(taskId, fnv1a(agent));
    const slot = hash & (SLOTS - 1);
    const isNew = this.#hashes[slot] !== hash;
    this.#hashes[slot] = hash;
    return isNew;
  }
}
