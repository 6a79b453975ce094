const SLOTS = 2 ** 18;

/**
 * Remembers which ended tasks have been counted, since callers may poll a task after its end. It keeps only hashes, in
 * fixed memory, so a task that is polled long after its end may be counted again.
 */
export class EndedTasks {
  readonly #hashes = new Int32Array(SLOTS);

  isNew(agent: string, taskId: string): boolean {
    const hash = mix(mix(0x811c9dc5, agent), taskId);
    const slot = hash & (SLOTS - 1);
    const isNew = this.#hashes[slot] !== hash;
    this.#hashes[slot] = hash;
    return isNew;
  }
}

/** FNV-1a. */
function mix(seed: number, text: string): number {
  let hash = seed;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return hash;
}
