import { expect, it } from 'vitest';
import { TokenCounter, tokensOf, type UsageEvent } from '../../src/quota/tokens.ts';

const adk = (totalTokenCount: unknown, more = {}) => ({ adk_usage_metadata: { totalTokenCount }, ...more });
const frame = (kind: UsageEvent['kind'], textLength: number, ...metadata: UsageEvent['metadata']) => ({
  kind,
  textLength,
  metadata,
});

function count(frames: UsageEvent[], path?: string[]) {
  const counter = new TokenCounter(path);
  for (const each of frames) counter.observe(each);
  return [tokensOf(40, counter.count), counter.count.reported === undefined ? 'estimated' : 'reported'];
}

it.each<[string, UsageEvent[], number, string]>([
  ['text, however it is split', Array(40).fill(frame('artifact', 1)), 20, 'estimated'],
  ['a task that repeats its events', [frame('artifact', 40), frame('task', 40)], 20, 'estimated'],
  ['a report after an estimate', [frame('artifact', 4000), frame('status', 0, adk(7))], 7, 'reported'],
  ['a report that equals the estimate', [frame('task', 0), frame('status', 0, adk(10))], 10, 'reported'],
  ['text after a report', [frame('status', 0, adk(7)), frame('artifact', 4000)], 7, 'reported'],
  ['one model call after another', Array(3).fill(frame('status', 0, adk(50))), 150, 'reported'],
  ['a report twice in one event', [frame('status', 0, adk(50), adk(50))], 50, 'reported'],
  ['an answer sent twice', [frame('status', 0, adk(50)), frame('artifact', 0, adk(50))], 50, 'reported'],
  ["a task's copy", [frame('status', 0, adk(5)), frame('status', 0, adk(6)), frame('task', 0, adk(6))], 11, 'reported'],
  ['an event after a task', [frame('task', 0, adk(900)), frame('status', 0, adk(30))], 930, 'reported'],
  ["an event that repeats its task's", [frame('task', 0, adk(9)), frame('status', 0, adk(9))], 9, 'reported'],
  ['partial events', [frame('status', 0, adk(5, { adk_partial: true })), frame('status', 0, adk(9))], 9, 'reported'],
  ['a number as text', [frame('message', 0, adk('12'))], 12, 'reported'],
  ['reports that are no count', [frame('task', 0, adk(-5), adk('many'), adk(null), {})], 10, 'estimated'],
  ['an absurd report', [frame('task', 0, adk(Infinity))], 1e9, 'reported'],
])('counts %s', (_, frames, tokens, label) => {
  expect(count(frames)).toEqual([tokens, label]);
});

it('reads a configured path', () => {
  expect(count([frame('task', 0, { usage: { total: 42 } }, adk(99))], ['usage', 'total'])).toEqual([42, 'reported']);
});
