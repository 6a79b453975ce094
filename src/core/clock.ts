/** The wall clock, in milliseconds since the epoch. Durations and timers use the monotonic clock instead. */
export type Clock = () => number;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** A duration in its two largest units: `3h 12m`, `45s`, `250ms`. */
export function formatDuration(ms: number): string {
  if (ms < SECOND) return `${Math.ceil(ms)}ms`;
  const seconds = Math.ceil(ms / SECOND);
  const parts = [
    [Math.floor(seconds / 86_400), 'd'],
    [Math.floor(seconds / 3600) % 24, 'h'],
    [Math.floor(seconds / 60) % 60, 'm'],
    [seconds % 60, 's'],
  ] as const;
  const first = parts.findIndex(([count]) => count > 0);
  return parts
    .slice(first, first + 2)
    .filter(([count]) => count > 0)
    .map(([count, unit]) => `${count}${unit}`)
    .join(' ');
}

/** Rejects with `message` if the promise has not settled in time. It does not cancel the work. */
export function withTimeout<T>(promise: Promise<T>, ms: number, message: string): Promise<T> {
  return new Promise((resolve, reject) => {
    // Timers run before sockets are read. If this process was the slow one, the reply is already waiting.
    const timer = setTimeout(() => setImmediate(() => reject(new Error(message))), ms);
    void promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
