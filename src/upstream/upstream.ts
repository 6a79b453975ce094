import type { Socket } from 'node:net';
import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import type { UpstreamConfig } from '../config/schema/upstream.ts';
import { besideSystemRoots } from '../config/tls-files.ts';
import type { Clock } from '../core/clock.ts';
import { type FetchResult, fetchSmall } from '../core/fetch.ts';
import type { Log } from '../core/log.ts';
import type { Resolver } from '../core/network.ts';
import { Refusal } from '../core/refusal.ts';
import { credentialFor, type UpstreamCredential } from './credential.ts';
import { systemResolver } from './discovery.ts';
import { unreachable } from './errors.ts';
import {
  Exchange,
  type ReplyHandler,
  type UpstreamCall,
  type UpstreamRequest,
  type UpstreamTarget,
} from './exchange.ts';
import { VIA } from './headers.ts';
import type { InstanceStatus } from './instance.ts';
import { UpstreamPool } from './pool.ts';
import { compileSettings, type UpstreamSettings } from './settings.ts';

export type { InstanceStatus, ReplyHandler, UpstreamCall, UpstreamRequest, UpstreamSettings };

export interface UpstreamOptions {
  readonly log: Log;
  readonly clock: Clock;
  readonly resolver?: Resolver;
}

/** The gateway's side of one agent, or of one skill's upstream. It outlives reloads that leave its settings alone. */
export class Upstream {
  /** Pure and offline. `target` is the agent's own upstream, or one from its `skills.upstreams`. */
  static compile(config: Config, agentName: string, problems: Problems, target?: UpstreamConfig): UpstreamSettings {
    return compileSettings(config, agentName, problems, target);
  }

  readonly settings: UpstreamSettings;
  /** The path of the upstream's URL with no trailing slash, so empty at the root. */
  readonly basePath: string;
  readonly #credential: UpstreamCredential;
  readonly #route: UpstreamTarget;
  /** The same as `#route`, unless `grpc.upstream` names another place. */
  readonly #grpcRoute: UpstreamTarget;
  #inFlight = 0;

  constructor(settings: UpstreamSettings, { log, clock, resolver = systemResolver }: UpstreamOptions) {
    this.settings = settings;
    this.basePath = settings.basePath;
    this.#credential = credentialFor(settings, { log, clock });
    const routeTo = (source: UpstreamConfig): UpstreamTarget => ({
      settings,
      fleet: new UpstreamPool(source, settings, { log, resolver }),
      credential: this.#credential,
      release: () => {
        this.#inFlight--;
      },
    });
    this.#route = routeTo(settings.source);
    this.#grpcRoute = settings.grpcUrl === undefined ? this.#route : routeTo([settings.grpcUrl]);
  }

  /** Resolves after the first attempt at discovery, whether or not it found anything. */
  async ready(): Promise<void> {
    await Promise.all(this.#fleets().map((fleet) => fleet.ready));
  }

  /** Throws a refusal if the call cannot even be tried. Whatever happens later goes to the handler. */
  send(request: UpstreamRequest, handler: ReplyHandler): UpstreamCall {
    const route = request.grpcPort === undefined ? this.#route : this.#grpcRoute;
    const ownPort = route !== this.#route;
    this.#requireRoom();
    const exchange = new Exchange(route, ownPort ? { ...request, grpcPort: 0 } : request, handler);
    this.#inFlight++;
    return exchange;
  }

  /** A connection of its own, and the headers to send on it. It counts as a call in flight until it closes. */
  async connect(headers: readonly string[]): Promise<{ socket: Socket; headers: string[] }> {
    await Promise.all([this.#route.fleet.ready, this.#credential.prepare()]);
    this.#requireRoom();
    const { fleet, release } = this.#route;
    const first = fleet.choose(undefined, false);
    this.#inFlight++;
    try {
      const { socket, host } = await first.open().catch((error: unknown) => {
        const second = fleet.next(false, first);
        if (second === undefined) throw error;
        return second.open();
      });
      socket.once('close', release);
      return { socket, headers: ['host', host, ...this.#credential.addTo(headers), 'via', VIA] };
    } catch (error) {
      release();
      throw error;
    }
  }

  /** A small GET, outside circuits and caps. Credentials go only to the upstream itself and to the `card:` URL. */
  async fetch(urlOrPath: string, headers: Readonly<Record<string, string>> = {}): Promise<FetchResult> {
    const { origins, cardUrl, tls, timeouts } = this.settings;
    const url = urlOrPath.startsWith('/') ? undefined : new URL(urlOrPath);
    const flat = Object.entries(headers).flatMap(([name, value]) => [name.toLowerCase(), value]);
    const path = url ? url.pathname + url.search : urlOrPath;
    if (url === undefined || origins.includes(url.origin)) return this.#fetchFromInstance(path, flat, url?.origin);

    const trusted = url.href === cardUrl;
    if (trusted) await this.#credential.prepare();
    return fetchSmall(url.origin, {
      path,
      headers: trusted ? this.#credential.addTo(flat) : flat,
      connect: trusted ? { ca: besideSystemRoots(tls.ca), cert: tls.cert, key: tls.key } : {},
      timeoutMs: timeouts.reply,
    }).catch((error: unknown) => {
      throw unreachable(this.settings, url.host, error);
    });
  }

  instances(): readonly InstanceStatus[] {
    const all = this.#fleets().flatMap((fleet) => fleet.instances.map((instance) => instance.status()));
    return all.filter(({ id }, at) => all.findIndex((other) => other.id === id) === at);
  }

  /**
   * Stops discovery and health checks, and drops idle connections. Calls in flight finish, as do calls that were
   * admitted before a reload and are sent only now; each closes its connection behind it.
   */
  async close(): Promise<void> {
    for (const fleet of this.#fleets()) fleet.close();
  }

  #fleets(): UpstreamPool[] {
    return [...new Set([this.#route.fleet, this.#grpcRoute.fleet])];
  }

  #requireRoom(): void {
    const { agent, limits } = this.settings;
    if (this.#inFlight < limits.agentInFlight) return;
    throw new Refusal(
      'overloaded',
      `${agent} has its limit of ${limits.agentInFlight} calls in flight (limits.agentInFlight); retry in 1s`,
      {
        by: 'limits.agentInFlight',
        fix: 'raise limits.agentInFlight if the agent can take more',
        retryAfterSeconds: 1,
      },
    );
  }

  /** Always in the same order, so that a card does not flip back and forth during a rolling update. */
  async #fetchFromInstance(path: string, headers: readonly string[], origin: string | undefined): Promise<FetchResult> {
    const { fleet } = this.#route;
    await Promise.all([fleet.ready, this.#credential.prepare()]);
    const candidates = fleet.instances.toSorted(
      (a, b) => Number(b.healthy) - Number(a.healthy) || Number(b.origin === origin) - Number(a.origin === origin),
    );
    let failure: Refusal | undefined;
    for (const instance of candidates.slice(0, 3)) {
      try {
        const reply = await fetchSmall(instance.origin, {
          path,
          headers: this.#credential.addTo(headers),
          connect: instance.connector,
          timeoutMs: this.settings.timeouts.reply,
        });
        if (reply.status === 401) this.#credential.rejected();
        return reply;
      } catch (error) {
        failure = unreachable(this.settings, instance.id, error);
      }
    }
    throw failure ?? fleet.noInstances();
  }
}
