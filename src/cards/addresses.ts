import { isIP } from 'node:net';
import { type RouteConfig, routeMatches } from '../config/schema/agent.ts';
import { isObject, type JsonObject } from '../core/json.ts';
import { bareHost, isLoopback } from '../core/network.ts';
import { listedInterfaces } from './endpoints.ts';
import { textsOf } from './fields.ts';
import { agentSettings, type CardContext, grpcAddress, isHttpUrl, parseAddress, publicBase } from './urls.ts';

const MAX_DEPTH = 64;
const REMOVED = '[address removed]';

/** A host in running text, with any scheme before it and any port and path after it. */
const ADDRESS_IN_TEXT =
  /(?<![\w.-])([a-z][a-z\d+.-]{0,15}:\/{2,3}(?:[^\s/@]{1,256}@)?)?(\[[\da-f:]+\]|[\w-]+(?:\.[\w-]+)*)(:\d{1,5})?([/?#][^\s"'<>`)\]]*)?/gi;

/** Removes the agent's own addresses from a card, so that callers cannot learn how to bypass the gateway. */
export class AddressFilter {
  readonly #base: string;
  readonly #routes: readonly RouteConfig[];
  /** Each is `host` or `host:port`. */
  readonly #gatewayHosts: ReadonlySet<string>;
  /** Host names, which match at any port. A name that the gateway also uses is listed with the agent's port. */
  readonly #agentHosts = new Set<string>();
  /** The host names in the config, as opposed to those that only the card gives. */
  readonly #configuredHosts: ReadonlySet<string>;

  constructor(context: CardContext, cards: readonly JsonObject[], base: string) {
    const { upstream, skills, grpc, card, routes } = agentSettings(context);
    const parse = (texts: unknown): URL[] => textsOf(texts).flatMap((text) => parseAddress(text) ?? []);
    const gateway = parse([publicBase(context, false), publicBase(context, true), grpcAddress(context)]);
    const configured = parse(
      textsOf([upstream, ...Object.values(skills.upstreams), grpc?.upstream, card].flat()).filter(isHttpUrl),
    );
    const advertised = parse(cards.flatMap(listedInterfaces).flatMap(({ url }) => (url.startsWith('/') ? [] : url)));
    this.#base = base;
    this.#routes = routes;
    this.#gatewayHosts = new Set(gateway.map(({ host }) => host));
    this.#configuredHosts = new Set(configured.map(({ hostname }) => hostname));
    for (const { host, hostname } of [...configured, ...advertised]) {
      if (!this.#gatewayHosts.has(host))
        this.#agentHosts.add(gateway.some((url) => url.hostname === hostname) ? host : hostname);
    }
  }

  /** Returns a copy with URLs under a declared route pointed at the gateway, and the agent's other URLs removed. */
  apply(object: JsonObject, depth = 0): JsonObject {
    return Object.fromEntries(
      Object.entries(object).flatMap(([name, member]) => {
        const [key, value] = [this.#filterText(name), this.#filter(member, depth + 1)];
        return key === undefined || value === undefined ? [] : [[key, value]];
      }),
    );
  }

  /** Whether an extension's URI can be kept. It is a name that clients must repeat, so it cannot be rewritten. */
  isPublicName(uri: string): boolean {
    if (this.#filterText(uri) === uri) return true;
    const host = parseAddress(uri)?.hostname ?? '';
    const internal =
      !host.includes('.') || isIP(host) !== 0 || /\.(local|localhost|internal|svc|lan|consul)$/.test(host);
    return !internal && !this.#configuredHosts.has(host);
  }

  #filter(value: unknown, depth: number): unknown {
    if (depth > MAX_DEPTH) return undefined;
    if (typeof value === 'string') return this.#filterText(value);
    if (isObject(value)) return this.apply(value, depth);
    if (!Array.isArray(value)) return value;
    return value.map((item) => this.#filter(item, depth + 1)).filter((item) => item !== undefined);
  }

  /** Returns `undefined` if the whole text was an address that must be removed. */
  #filterText(text: string): string | undefined {
    const filtered = text.replace(ADDRESS_IN_TEXT, (address, scheme = '', host: string, port = '', rest = '') => {
      if (this.#isAgentHost(scheme, host.toLowerCase(), port)) return this.#rewriteToRoute(address) ?? REMOVED;
      return this.#embedsAgentUrl(rest) ? REMOVED : address;
    });
    return filtered === REMOVED ? undefined : filtered;
  }

  #isAgentHost(scheme: string, host: string, port: string): boolean {
    if (this.#gatewayHosts.has(host + port.replace(/^:(80|443)$/, ''))) return false;
    // A lone word such as "sales" may be a host name, but is far more likely just a word.
    if (scheme === '' && port === '') return host.includes('.') && this.#agentHosts.has(host);
    const ip = bareHost(host);
    return (
      this.#agentHosts.has(host) ||
      this.#agentHosts.has(host + port) ||
      isLoopback(ip) ||
      ip === '0.0.0.0' ||
      ip === '::'
    );
  }

  /** Another site's URL may hold the agent's in its path or query, as links to API viewers do. */
  #embedsAgentUrl(rest: string): boolean {
    const plain = rest.replace(/%3a/gi, ':').replace(/%2f/gi, '/').toLowerCase();
    return [...plain.matchAll(/\/\/(\[[\da-f:]+\]|[\w.-]+)(:\d+)?/g)].some(([, host = '', port = '']) =>
      this.#isAgentHost('//', host, port),
    );
  }

  #rewriteToRoute(address: string): string | undefined {
    const url = parseAddress(address);
    if (!url) return undefined;
    const tail = url.pathname + url.search + url.hash;
    const declared = this.#routes.some((route) => routeMatches(route, url.pathname));
    if (!declared || this.#embedsAgentUrl(tail)) return undefined;
    return (/^ws/i.test(address) ? this.#base.replace(/^http/, 'ws') : this.#base) + tail;
  }
}
