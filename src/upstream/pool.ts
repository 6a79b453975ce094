import { setTimeout as sleep } from 'node:timers/promises';
import { createSecureContext, type SecureContext } from 'node:tls';
import type { UpstreamConfig } from '../config/schema/upstream.ts';
import type { Caller } from '../core/caller.ts';
import { formatDuration, SECOND } from '../core/clock.ts';
import type { Resolver } from '../core/network.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import { ConsulWatch } from './consul.ts';
import { type InstanceAddress, resolveInstances, systemResolver } from './discovery.ts';
import { Instance, type InstanceOptions } from './instance.ts';
import type { UpstreamOptions, UpstreamSettings } from './settings.ts';

/** Keeps a Consul that answers at once from being asked in a tight loop. */
const CONSUL_PAUSE_MS = 100;

/** Discovers the instances of one upstream, and balances calls among them. */
export class UpstreamPool {
  /** Resolves after the first attempt at discovery. */
  readonly ready: Promise<void>;
  /** Whether `ready` has resolved. */
  discovered = false;
  instances: readonly Instance[] = [];
  readonly #source: readonly string[] | ConsulWatch;
  readonly #options: InstanceOptions;
  readonly #resolver: Resolver;
  readonly #stop = new AbortController();
  #byId = new Map<string, Instance>();
  /** The last good answer for each URL, which is used while DNS is down. */
  #addresses = new Map<string, readonly InstanceAddress[]>();
  #problem: string | undefined;
  #cursor = 0;

  constructor(source: UpstreamConfig, settings: UpstreamSettings, { log, resolver }: UpstreamOptions) {
    const { ca, cert, key } = settings.tls;
    let context: SecureContext | undefined;
    this.#options = { settings, log, tlsContext: () => (context ??= createSecureContext({ ca, cert, key })) };
    this.#source = Array.isArray(source) ? source : new ConsulWatch(source, settings.timeouts);
    this.#resolver = resolver ?? systemResolver;
    this.ready = this.#discover();
    void this.#watch();
  }

  /** Returns the instance with this id if it still exists, and otherwise the next one in round-robin order. */
  choose(id: string | undefined, grpc: boolean, caller?: Caller): Instance {
    const named = id === undefined ? undefined : this.#byId.get(id);
    if (named?.circuits(grpc).admit(caller)) return named;
    const chosen = named === undefined ? this.next(grpc, caller) : undefined;
    if (chosen !== undefined) return chosen;
    if (this.instances.length === 0) throw this.noInstances();
    throw this.#circuitOpen(named ? [named] : this.instances, grpc, caller);
  }

  /** If no instance is healthy, returns an unhealthy one, which may have recovered since its last check. */
  next(grpc: boolean, caller: Caller | undefined, except?: Instance): Instance | undefined {
    const admits = (instance: Instance): boolean => instance !== except && instance.circuits(grpc).admit(caller);
    return this.#roundRobin(true, admits) ?? this.#roundRobin(false, admits);
  }

  noInstances(): Refusal {
    const { agent } = this.#options.settings;
    return new Refusal('agent_unavailable', `${agent} has no running instance; retry in 1s`, {
      detail: this.#problem ?? 'discovery has found no healthy instance',
      fix: `start the agent, or correct agents.${agent}.upstream`,
      retryAfterSeconds: 1,
    });
  }

  close(): void {
    this.#stop.abort();
    for (const instance of this.instances) instance.close();
  }

  #roundRobin(healthy: boolean, admits: (instance: Instance) => boolean): Instance | undefined {
    const { instances } = this;
    for (let left = instances.length; left > 0; left--) {
      this.#cursor = (this.#cursor + 1) % instances.length;
      const instance = instances[this.#cursor];
      if (instance?.healthy === healthy && admits(instance)) return instance;
    }
    return undefined;
  }

  #circuitOpen(instances: readonly Instance[], grpc: boolean, caller: Caller | undefined): Refusal {
    const { agent } = this.#options.settings;
    const waitMs = Math.min(...instances.map((instance) => instance.circuits(grpc).waitMs(caller)));
    const whose = instances.some((instance) => instance.circuits(grpc).state === 'closed') ? ` for ${caller?.id}` : '';
    const seconds = Math.max(1, Math.ceil(waitMs / SECOND));
    return new Refusal(
      'agent_unavailable',
      `${agent} keeps failing${whose} (limits.circuitFailures); retry in ${formatDuration(seconds * SECOND)}`,
      {
        detail: `the circuit to ${instances.map(({ id }) => id).join(', ')} is open${whose || ' for everyone'}`,
        fix: 'the log line "circuit opened" gives the cause',
        by: 'limits.circuitFailures',
        retryAfterSeconds: seconds,
      },
    );
  }

  async #watch(): Promise<void> {
    const { signal } = this.#stop;
    const { healthCheck } = this.#options.settings.timeouts;
    await this.ready;
    this.discovered = true;
    for (let waited = 0; !signal.aborted; ) {
      // An agent that is down may come back at another address.
      const unhealthy = this.#problem !== undefined || this.instances.some(({ healthy }) => !healthy);
      const blockingQuery = this.#source instanceof ConsulWatch && this.#problem === undefined;
      const step = blockingQuery ? CONSUL_PAUSE_MS : Math.min(healthCheck, SECOND);
      if (waited >= (blockingQuery || unhealthy ? step : healthCheck)) {
        await this.#discover();
        waited = 0;
      } else {
        await sleep(step, undefined, { ref: false });
        waited += step;
      }
    }
  }

  async #discover(): Promise<void> {
    const { settings, log } = this.#options;
    const { signal } = this.#stop;
    const problems: string[] = [];
    const find = async (url: string): Promise<[string, readonly InstanceAddress[]]> => {
      try {
        return [url, await resolveInstances(new URL(url), this.#resolver, settings.timeouts.connect)];
      } catch (error) {
        problems.push(`cannot resolve ${url}: ${messageOf(error)}`);
        return [url, this.#addresses.get(url) ?? []];
      }
    };
    try {
      const urls = this.#source instanceof ConsulWatch ? await this.#source.next(signal) : this.#source;
      this.#addresses = new Map(await Promise.all(urls.map(find)));
    } catch (error) {
      problems.push(`cannot ask Consul: ${messageOf(error)}`);
    }
    if (signal.aborted) return;
    const problem = problems.toSorted().join('; ') || undefined;
    if (problem && problem !== this.#problem) log.warn({ agent: settings.agent, cause: problem }, 'discovery failed');
    this.#problem = problem;
    this.#updateInstances([...this.#addresses.values()].flat());
  }

  #updateInstances(addresses: readonly InstanceAddress[]): void {
    const found = new Map<string, Instance>();
    for (const address of addresses) {
      if (found.has(address.id)) continue;
      const instance = this.#byId.get(address.id) ?? new Instance(address, this.#options);
      instance.address = address;
      found.set(address.id, instance);
    }
    for (const instance of this.instances) if (!found.has(instance.id)) instance.close();
    this.#byId = found;
    this.instances = [...found.values()];
  }
}
