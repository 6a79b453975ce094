import type { Endpoint } from '../../a2a/card.ts';
import { fetchCard, type HttpGet } from '../../cards/fetch.ts';
import { parseAddress, withoutTrailingSlash } from '../../cards/urls.ts';
import type { Config } from '../../config/config.ts';
import { SECOND } from '../../core/clock.ts';
import { Refusal } from '../../core/refusal.ts';
import type { Upstream } from '../../upstream/upstream.ts';

const RETRY_MS = 2 * SECOND;

const isBelow = (path: string, folder: string): boolean => `${path}/`.startsWith(`${folder}/`);

/** Finds the endpoints of each skill's upstream: from its own card if it has one, or else from the agent's card. */
export class SkillRoutes {
  #ownEndpoints = new Map<Upstream, readonly Endpoint[]>();
  /** Computed once for each refresh of the cards. */
  #routes = new Map<Upstream, WeakMap<Endpoint, Endpoint | Refusal>>();
  #timer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(
    private readonly agent: string,
    /** The agent's main upstream comes first. */
    private readonly upstreams: () => readonly Upstream[],
  ) {}

  /** Reads the cards, now and from time to time. Never rejects. */
  async refresh(config: Config): Promise<void> {
    clearTimeout(this.#timer);
    this.#routes = new Map();
    const skills = this.upstreams().slice(1);
    if (skills.length === 0) return;
    const cards = await Promise.all(skills.map((upstream) => this.#fetchEndpoints(config, upstream)));
    if (this.#closed || skills.some((upstream) => !this.upstreams().includes(upstream))) return;

    const before = this.#ownEndpoints;
    this.#ownEndpoints = new Map(skills.map((one, index) => [one, cards[index] ?? before.get(one) ?? []]));
    this.#routes = new Map();
    const wait = Math.min(config.timeouts.cardRefresh, cards.includes(undefined) ? RETRY_MS : Number.POSITIVE_INFINITY);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => void this.refresh(config), wait).unref();
  }

  /** Throws a refusal if the matching endpoint of this skill's upstream also serves other skills. */
  endpointAt(upstream: Upstream, endpoint: Endpoint): Endpoint {
    const known = this.#routes.get(upstream) ?? new WeakMap<Endpoint, Endpoint | Refusal>();
    const route = known.get(endpoint) ?? this.#route(upstream, endpoint);
    this.#routes.set(upstream, known.set(endpoint, route));
    if (route instanceof Refusal) throw route;
    return route;
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#timer);
  }

  /** Returns an empty list if the upstream has no card, and `undefined` if it did not answer. */
  async #fetchEndpoints(config: Config, upstream: Upstream): Promise<readonly Endpoint[] | undefined> {
    const whole = config.agents[this.agent];
    if (!whole) return [];
    let answered = false;
    // A card above the upstream's own path describes another service.
    const get: HttpGet = async (path, headers) => {
      if (!isBelow(path, upstream.basePath)) return { status: 404, body: Buffer.alloc(0) };
      const reply = await upstream.fetch(path, headers);
      answered = reply.status < 500;
      return reply;
    };
    const settings = { ...whole, upstream: upstream.settings.source, card: undefined, cardKey: undefined };
    return fetchCard({ ...config, agents: { [this.agent]: settings } }, this.agent, get).then(
      ({ endpoints }) => endpoints,
      () => (answered ? [] : undefined),
    );
  }

  #route(upstream: Upstream, endpoint: Endpoint): Endpoint | Refusal {
    const there = this.#counterpart(upstream, endpoint);
    const addresses = addressesOf(upstream, there);
    const source = JSON.stringify(upstream.settings.source);
    // Two skills may be given the same upstream on purpose. `check` warns of that.
    const others = this.upstreams().filter((other) => JSON.stringify(other.settings.source) !== source);
    const shared = others
      .flatMap((other) => addressesOf(other, this.#counterpart(other, endpoint)))
      .find((address) => addresses.includes(address));
    // gRPC has no path prefix, so without a port of its own it would reach whatever serves the whole origin.
    const pathless = endpoint.binding === 'grpc' && there.port === undefined && upstream.basePath !== '';
    if (shared === undefined && !pathless) return there;
    return new Refusal('agent_unavailable', `this skill of ${this.agent} is not served over this binding`, {
      detail: `its upstream has no ${endpoint.binding} endpoint of its own${shared ? `: ${shared} serves others` : ''}`,
      fix: `serve a card with such an endpoint under the skill's entry in agents.${this.agent}.skills.upstreams`,
    });
  }

  #counterpart(upstream: Upstream, endpoint: Endpoint): Endpoint {
    const [main] = this.upstreams();
    if (upstream === main) return endpoint;
    const ofBinding = this.#ownEndpoints.get(upstream)?.filter(({ binding }) => binding === endpoint.binding) ?? [];
    const own = ofBinding.find(({ version }) => version === endpoint.version) ?? ofBinding[0];
    if (endpoint.binding === 'grpc') return { ...endpoint, port: own?.port };
    // Whatever a card says, the path stays below the one that the operator gave the skill.
    const [path, base] = own ? [own.path, upstream.basePath] : [endpoint.path, main?.basePath ?? ''];
    return { ...endpoint, path: upstream.basePath + (isBelow(path, base) ? path.slice(base.length) : path) };
  }
}

/** Each host, port and path that a call to this endpoint may end up at. */
function addressesOf(upstream: Upstream, { binding, port, path }: Endpoint): string[] {
  const { origins, grpcUrl } = upstream.settings;
  const apart = binding === 'grpc' && grpcUrl !== undefined;
  const urls = apart ? [grpcUrl] : [...origins, ...upstream.instances().map(({ id }) => id)];
  return urls.flatMap((address) => {
    const url = parseAddress(address);
    return url ? `${url.hostname}:${(apart ? undefined : port) ?? url.port}${withoutTrailingSlash(path)}` : [];
  });
}
