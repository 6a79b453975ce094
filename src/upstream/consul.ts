import { z } from 'zod';
import type { ConsulConfig } from '../config/schema/upstream.ts';
import { SECOND } from '../core/clock.ts';
import { fetchSmall } from '../core/fetch.ts';
import { formatAddress } from '../core/network.ts';

const WAIT_SECONDS = 30;
const MAX_BYTES = 32 * 2 ** 20;

const healthyEntries = z.array(
  z.object({
    Node: z.object({ Address: z.string() }),
    Service: z.object({ Address: z.string().default(''), Port: z.number().default(0) }),
  }),
);

/** Follows a service's passing instances with Consul's blocking queries. */
export class ConsulWatch {
  #index = 0;

  constructor(
    readonly service: ConsulConfig,
    readonly timeouts: { readonly connect: number },
  ) {}

  /** Returns the instances' URLs. It waits for a change, except on the first call and after a failure. */
  async next(signal: AbortSignal): Promise<string[]> {
    const { consul, address, token, tag, scheme } = this.service;
    const since = this.#index;
    this.#index = 0;
    const { origin, pathname } = new URL(address);
    const query = new URLSearchParams({ passing: 'true', index: String(since), wait: `${WAIT_SECONDS}s` });
    if (tag !== undefined) query.set('tag', tag);
    const reply = await fetchSmall(origin, {
      path: `${pathname.replace(/\/$/, '')}/v1/health/service/${encodeURIComponent(consul)}?${query.toString()}`,
      headers: token === undefined ? [] : ['x-consul-token', token],
      // Consul adds up to a sixteenth to the wait.
      timeoutMs: this.timeouts.connect + (since === 0 ? 0 : (WAIT_SECONDS * SECOND * 17) / 16),
      maxBytes: MAX_BYTES,
      signal,
    });
    if (reply.status !== 200) throw new Error(`${origin} answered ${reply.status}`);
    const entries = healthyEntries.safeParse(JSON.parse(reply.body.toString()));
    if (!entries.success) throw new Error(`${origin} did not answer with a list of service instances`);

    // The index decreases if Consul was rebuilt. A query that waited for the old index would miss changes.
    const index = Number(reply.headers['x-consul-index']);
    this.#index = index >= since ? index : 0;
    return entries.data
      .filter(({ Service }) => Service.Port > 0)
      .map(
        ({ Node, Service }) =>
          `${scheme}://${formatAddress({ host: Service.Address || Node.Address, port: Service.Port })}`,
      )
      .toSorted();
  }
}
