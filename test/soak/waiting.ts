import { setTimeout as sleep } from 'node:timers/promises';

/** For what a working gateway does at once, or within a second. */
const PATIENCE_MS = 10_000;

/** A promise that is resolved from outside. */
export function latch() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}

/** Stops waiting after a while, and does not fail. The checks then show what did not happen. */
export function patiently(...anyOf: Promise<unknown>[]) {
  return Promise.race([...anyOf, sleep(PATIENCE_MS)]);
}
