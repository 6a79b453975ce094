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
const MENTION =
  /(?<![\w.-])([a-z][a-z\d+.-]{0,15}:\/{2,3}(?:[^\s/@]{1,256}@)?)?(\[[\da-f:]+\]|[\w-]+(?:\.[\w-]+)*)(:\d{1,5})?([/?#][^\s"'<>`)\]]*)?/gi;

/** Takes the agent's own addresses out of a card, so that no caller learns a way round the gateway. */
export class AddressFilter {
  readonly #base: string;
  readonly #routes: readonly RouteConfig[];
  /** The gateway's, each as `host` or `host:port`. */
  readonly #ours: ReadonlySet<string>;
  /** Host names, at any port. A name that the gateway shares is listed with the agent's port. */
  readonly #theirs = new Set<string>();
  /** Those of `#theirs` that the gateway itself dials. */
  readonly #dialled: ReadonlySet<string>;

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
    this.#ours = new Set(gateway.map(({ host }) => host));
    this.#dialled = new Set(configured.map(({ hostname }) => hostname));
    for (const { host, hostname } of [...configured, ...advertised]) {
      if (!this.#ours.has(host)) this.#theirs.add(gateway.some((url) => url.hostname === hostname) ? host : hostname);
    }
  }

  /** A copy in which addresses under a declared route are the gateway's, and the agent's other addresses are gone. */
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
    return !internal && !this.#dialled.has(host);
  }

  #filter(value: unknown, depth: number): unknown {
    if (depth > MAX_DEPTH) return undefined;
    if (typeof value === 'string') return this.#filterText(value);
    if (isObject(value)) return this.apply(value, depth);
    if (!Array.isArray(value)) return value;
    return value.map((item) => this.#filter(item, depth + 1)).filter((item) => item !== undefined);
  }

  /** Nothing, if the text was only an address that had to go. */
  #filterText(text: string): string | undefined {
    const filtered = text.replace(MENTION, (mention, scheme = '', host: string, port = '', rest = '') => {
      if (this.#isAgent(scheme, host.toLowerCase(), port)) return this.#throughRoute(mention) ?? REMOVED;
      return this.#carriesAgent(rest) ? REMOVED : mention;
    });
    return filtered === REMOVED ? undefined : filtered;
  }

  #isAgent(scheme: string, host: string, port: string): boolean {
    if (this.#ours.has(host + port.replace(/^:(80|443)$/, ''))) return false;
    // A lone word such as "sales" may be a host name, but is far more likely just a word.
    if (scheme === '' && port === '') return host.includes('.') && this.#theirs.has(host);
    const ip = bareHost(host);
    return this.#theirs.has(host) || this.#theirs.has(host + port) || isLoopback(ip) || ip === '0.0.0.0' || ip === '::';
  }

  /** Another site's URL may hold the agent's in its path or query, as links to API viewers do. */
  #carriesAgent(rest: string): boolean {
    const plain = rest.replace(/%3a/gi, ':').replace(/%2f/gi, '/').toLowerCase();
    return [...plain.matchAll(/\/\/(\[[\da-f:]+\]|[\w.-]+)(:\d+)?/g)].some(([, host = '', port = '']) =>
      this.#isAgent('//', host, port),
    );
  }

  #throughRoute(mention: string): string | undefined {
    const url = parseAddress(mention);
    if (!url) return undefined;
    const tail = url.pathname + url.search + url.hash;
    const declared = this.#routes.some((route) => routeMatches(route, url.pathname));
    if (!declared || this.#carriesAgent(tail)) return undefined;
    return (/^ws/i.test(mention) ? this.#base.replace(/^http/, 'ws') : this.#base) + tail;
  }
}
