import type { Socket } from 'node:net';
import type { UpstreamConfig } from '../config/schema/upstream.ts';
import { besideSystemRoots } from '../config/tls-files.ts';
import { type FetchResult, fetchSmall } from '../core/fetch.ts';
import { formatAddress } from '../core/network.ts';
import type { Refusal } from '../core/refusal.ts';
import { credentialFor } from './credential.ts';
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
import { compileSettings, type UpstreamOptions, type UpstreamSettings } from './settings.ts';

export type { InstanceStatus, ReplyHandler, UpstreamCall, UpstreamOptions, UpstreamRequest, UpstreamSettings };

/** The client for one agent, or for one skill's upstream. A reload keeps it if its settings have not changed. */
export class Upstream {
  static readonly compile = compileSettings;

  readonly settings: UpstreamSettings;
  /** The path of the upstream's URL with no trailing slash, so empty at the root. */
  readonly basePath: string;
  readonly #target: UpstreamTarget;
  /** The same as `#target`, unless `grpc.upstream` names another address. */
  readonly #grpcTarget: UpstreamTarget;
  readonly #pools: readonly UpstreamPool[];

  constructor(settings: UpstreamSettings, options: UpstreamOptions) {
    this.settings = settings;
    this.basePath = settings.basePath;
    const credential = credentialFor(settings, options);
    const targetFor = (source: UpstreamConfig): UpstreamTarget => ({
      settings,
      pool: new UpstreamPool(source, settings, options),
      credential,
    });
    this.#target = targetFor(settings.source);
    this.#grpcTarget = settings.grpcUrl === undefined ? this.#target : targetFor([settings.grpcUrl]);
    this.#pools = [...new Set([this.#target.pool, this.#grpcTarget.pool])];
  }

  /** Resolves after the first attempt at discovery, whether or not it found anything. */
  async ready(): Promise<void> {
    await Promise.all(this.#pools.map((pool) => pool.ready));
  }

  /** Throws a refusal if the call cannot be attempted. Later errors go to the handler. */
  send(request: UpstreamRequest, handler: ReplyHandler): UpstreamCall {
    const target = request.grpcPort === undefined ? this.#target : this.#grpcTarget;
    return new Exchange(target, target === this.#target ? request : { ...request, grpcPort: 0 }, handler);
  }

  /** Returns a dedicated connection and the headers to send. */
  async connect(headers: readonly string[]): Promise<{ socket: Socket; headers: string[] }> {
    const { pool, credential } = this.#target;
    const [authorized] = await Promise.all([credential.addTo(headers), pool.ready]);
    const first = pool.choose(undefined, false);
    const { socket, host } = await first.open().catch((error: unknown) => {
      const second = pool.next(false, undefined, first);
      if (second === undefined) throw error;
      return second.open();
    });
    return { socket, headers: ['host', host, ...authorized, 'via', VIA] };
  }

  /** A small GET, outside circuits and limits. Credentials go only to the upstream and to the `card:` URL. */
  async fetch(urlOrPath: string, headers: Readonly<Record<string, string>> = {}): Promise<FetchResult> {
    const { origins, cardUrl, tls, timeouts } = this.settings;
    const url = urlOrPath.startsWith('/') ? undefined : new URL(urlOrPath);
    const flat = Object.entries(headers).flatMap(([name, value]) => [name.toLowerCase(), value]);
    const path = url ? url.pathname + url.search : urlOrPath;
    if (url === undefined || origins.includes(url.origin)) return this.#fetchFromInstance(path, flat, url?.origin);

    const trusted = url.href === cardUrl;
    return fetchSmall(url.origin, {
      path,
      headers: trusted ? await this.#target.credential.addTo(flat) : flat,
      connect: trusted ? { ca: besideSystemRoots(tls.ca), cert: tls.cert, key: tls.key } : {},
      timeoutMs: timeouts.reply,
    }).catch((error: unknown) => {
      throw unreachable(this.settings, url.host, error);
    });
  }

  /** The configured origins, and the names and IP addresses of the instances that are known now. */
  addresses(): URL[] {
    const dialled = this.#pools
      .flatMap((pool) => pool.instances)
      .flatMap(({ address: { host, addresses, port } }) =>
        [host, ...addresses].map((one) => `http://${formatAddress({ host: one, port })}`),
      );
    return [...this.settings.origins, ...dialled].flatMap((origin) => URL.parse(origin) ?? []);
  }

  instances(): readonly InstanceStatus[] {
    const all = this.#pools.flatMap((pool) => pool.instances.map((instance) => instance.status()));
    return all.filter(({ id }, at) => all.findIndex((other) => other.id === id) === at);
  }

  /**
   * Stops discovery and health checks, and drops idle connections. Calls in flight finish, as do calls that were
   * admitted before a reload and are sent only now; each closes its connection when it ends.
   */
  async close(): Promise<void> {
    for (const pool of this.#pools) pool.close();
  }

  /** Tries instances in a fixed order, so that the card does not alternate between versions in a rolling update. */
  async #fetchFromInstance(path: string, headers: readonly string[], origin: string | undefined): Promise<FetchResult> {
    const { pool } = this.#target;
    const [authorized] = await Promise.all([this.#target.credential.addTo(headers), pool.ready]);
    const candidates = pool.instances.toSorted(
      (a, b) => Number(b.healthy) - Number(a.healthy) || Number(b.origin === origin) - Number(a.origin === origin),
    );
    let failure: Refusal | undefined;
    for (const instance of candidates.slice(0, 3)) {
      try {
        const reply = await fetchSmall(instance.origin, {
          path,
          headers: authorized,
          connect: instance.connector,
          timeoutMs: this.settings.timeouts.reply,
        });
        if (reply.status === 401) this.#target.credential.invalidate();
        return reply;
      } catch (error) {
        failure = unreachable(this.settings, instance.id, error);
      }
    }
    throw failure ?? pool.noInstances();
  }
}
