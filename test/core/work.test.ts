import { expect, it } from 'vitest';
import { done, inBatches, paced } from '../../src/core/work.ts';

function countingPacer(limit = Number.POSITIVE_INFINITY) {
  const pacer = {
    turns: 0,
    async yieldTurn() {
      if (++pacer.turns > limit) throw new Error('aborted');
    },
  };
  return pacer;
}

function* until(isDone: () => boolean) {
  while (!isDone()) yield;
  return 'result';
}

it('gives the result of short work at once', () => {
  expect(paced(done('result'), countingPacer(0))).toBe('result');
});

it('lets other calls run during long work', async () => {
  const pacer = countingPacer();
  expect(
    await paced(
      until(() => pacer.turns === 3),
      pacer,
    ),
  ).toBe('result');
});

it('stops work that is no longer wanted', async () => {
  await expect(
    paced(
      until(() => false),
      countingPacer(2),
    ),
  ).rejects.toThrow('aborted');
});

it('visits every item once, and pauses between batches', async () => {
  const [items, visited, pacer] = [Array.from({ length: 600 }, (_, at) => at), [] as number[], countingPacer()];
  await inBatches(items, pacer, (batch) => void visited.push(...batch));
  expect([visited, pacer.turns]).toEqual([items, 2]);
});
