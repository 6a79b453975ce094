/** A long computation. It yields wherever it can be paused, and must do so at least every millisecond or two. */
export type Work<T> = Generator<void, T, void>;

/** Resolves once other calls have had a turn, and rejects if the work is no longer wanted. */
export interface Pacer {
  yieldTurn(): Promise<void>;
}

const SLICE_MS = 1;

/** Runs work in slices. Work that ends within its first slice gives its result at once, with no promise. */
export function paced<T>(work: Work<T>, pacer: Pacer): T | Promise<T> {
  const step = runSlice(work);
  return step.done ? step.value : resume(work, pacer);
}

/** Work whose result is already known. */
// oxlint-disable-next-line require-yield
export function* done<T>(result: T): Work<T> {
  return result;
}

/** Runs work with no pause. It is for input that is small or trusted. */
export function unpaced<T>(work: Work<T>): T {
  for (;;) {
    const step = work.next();
    if (step.done) return step.value;
  }
}

const BATCH_ITEMS = 250;

/** For work that waits on each batch, such as look-ups in the store. It pauses between batches. */
export async function inBatches<T>(
  items: readonly T[],
  pacer: Pacer,
  visit: (batch: readonly T[]) => void | Promise<void>,
): Promise<void> {
  for (let at = 0; at < items.length; at += BATCH_ITEMS) {
    if (at > 0) await pacer.yieldTurn();
    await visit(items.slice(at, at + BATCH_ITEMS));
  }
}

async function resume<T>(work: Work<T>, pacer: Pacer): Promise<T> {
  for (;;) {
    await pacer.yieldTurn();
    const step = runSlice(work);
    if (step.done) return step.value;
  }
}

function runSlice<T>(work: Work<T>): IteratorResult<void, T> {
  let step = work.next();
  if (step.done) return step;
  const deadline = performance.now() + SLICE_MS;
  while (!step.done && performance.now() < deadline) step = work.next();
  return step;
}
