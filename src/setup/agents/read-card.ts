import type { Card } from '../../a2a/card.ts';
import { fetchCard } from '../../cards/fetch.ts';
import type { Config } from '../../config/config.ts';
import { Problems } from '../../config/problems.ts';
import { formatDuration, SECOND, withTimeout } from '../../core/clock.ts';
import type { Log } from '../../core/log.ts';
import { messageOf, Refusal } from '../../core/refusal.ts';
import { Upstream } from '../../upstream/upstream.ts';

const DEADLINE = 4 * SECOND;

const ignore = (): void => {};
const SILENT: Log = { info: ignore, warn: ignore, error: ignore };

/** Connects to an agent with the gateway's settings, but with a short deadline and no gateway running. */
export async function withUpstream<T>(
  config: Config,
  agent: string,
  use: (upstream: Upstream) => Promise<T>,
): Promise<T> {
  const problems = new Problems();
  const timeouts = { ...config.timeouts, connect: DEADLINE, reply: DEADLINE };
  const settings = Upstream.compile({ ...config, timeouts }, agent, problems);
  problems.throwIfAny();

  const upstream = new Upstream(settings, { log: SILENT, clock: Date.now });
  try {
    const result = upstream.ready().then(() => use(upstream));
    return await withTimeout(result, DEADLINE, `no answer in ${formatDuration(DEADLINE)}`);
  } finally {
    await upstream.close();
  }
}

/** Returns the card, or an Error that gives the cause and calls the agent `label`. */
export async function tryReadCard(config: Config, agent: string, label = agent): Promise<Card | Error> {
  try {
    return await withUpstream(config, agent, (upstream) =>
      fetchCard(config, agent, (url, headers) => upstream.fetch(url, headers)),
    );
  } catch (error) {
    const cause = (error instanceof Refusal && error.options.detail) || messageOf(error);
    return new Error(`cannot read the card of ${label}: ${cause}`, { cause: error });
  }
}
