import { isIP } from 'node:net';
import { type RouteConfig, routeMatches } from '../config/schema/agent.ts';
import type { Log } from '../core/log.ts';
import { bareHost, isLoopback } from '../core/network.ts';

/** Ends at any character that can delimit a URL in prose, Markdown or JSON. */
const REST_OF_PATH = /[^\s\p{Cc}\p{Cs}"'`<>()[\]{}|*,;#\\]{0,512}/u;

/** The agent chooses the paths, so the number that are logged and remembered needs a limit. */
const MAX_MISSING_ROUTES = 20;

/** Whether what is read through a route belongs to the task that returned its URL. `target` has the query too. */
export function isOwned(route: RouteConfig, target: string): boolean {
  return route.action === 'read' && !route.shared && !route.websocket && target !== route.path;
}

export interface AgentFile {
  /** Its path and query, at the agent and below the agent's public base alike. */
  readonly target: string;
  readonly publicUrl: string;
  readonly owned: boolean;
}

export interface AgentLocation {
  readonly name: string;
  readonly publicBase: string;
  /** The agent's root at the gateway, if it has a `host` of its own. Otherwise the same as `publicBase`. */
  readonly hostBase: string;
  /** The addresses that the gateway dials, and those on the agent's card. Discovery can change them at any time. */
  readonly addresses: () => readonly URL[];
}

/** Recognises the URLs at which an agent serves files. */
export class AgentFiles {
  /** The routes that the agent's file URLs have needed, and that are not declared. */
  readonly missingRoutes = new Set<string>();
  /** How the path of a file that has an owner can begin. */
  readonly ownedPrefixes: readonly string[];
  /** A path under a route whose files have owners, as far as it can be told apart from the text around it. */
  readonly #mention: RegExp | undefined;
  readonly #gatewayHosts: readonly string[];

  constructor(
    private readonly routes: readonly RouteConfig[],
    private readonly agent: AgentLocation,
    private readonly log: Log,
  ) {
    this.#gatewayHosts = [agent.publicBase, agent.hostBase].map((base) => new URL(base).host);
    this.ownedPrefixes = routes
      .filter((route) => isOwned(route, ''))
      .map(({ path }) => (path.endsWith('*') ? path.slice(0, -1) : `${path}?`));
    const starts = this.ownedPrefixes.map((prefix) => prefix.replace(/[.?]/g, '\\$&'));
    this.#mention = starts.length > 0 ? new RegExp(`(?:${starts.join('|')})${REST_OF_PATH.source}`, 'gu') : undefined;
  }

  /** The file at this URL, if it is under a declared route. */
  find(text: string): AgentFile | undefined {
    const ours = this.isPublic(text);
    const url = URL.parse(ours ? text.slice(this.agent.publicBase.length) : text, 'http://localhost');
    if (!url?.protocol.startsWith('http') || !this.#hasHostname(url.hostname)) return undefined;
    const route = this.routes.find((candidate) => routeMatches(candidate, url.pathname));
    const target = url.pathname + url.search;
    return route && { target, publicUrl: this.agent.publicBase + target + url.hash, owned: isOwned(route, target) };
  }

  /** Whether a URL has the agent's own host and port. Another port of that host may be a public site. */
  isAtAgent(text: string): boolean {
    const url = URL.parse(text, this.agent.publicBase);
    if (!url || this.#gatewayHosts.includes(url.host)) return false;
    const addresses = this.agent.addresses().filter(({ host }) => !this.#gatewayHosts.includes(host));
    return addresses.some(
      (address) => portOf(address) === portOf(url) && (address.hostname === url.hostname || isLocal(url.hostname)),
    );
  }

  /**
   * The gateway's URL for a URL at the agent that is under no declared route. It hides the agent's address, and is
   * refused until the operator declares the route.
   */
  conceal(text: string): string {
    const { pathname, search, hash } = new URL(text, this.agent.publicBase);
    this.#reportMissingRoute(pathname.replace(/^(\/[^/]+)\/.*/, '$1/*').slice(0, 200));
    return this.agent.publicBase + pathname + search + hash;
  }

  /** The file paths that appear anywhere in a text. The result is the same for a URL and for text that quotes it. */
  mentionsIn(text: string, max = Number.POSITIVE_INFINITY): string[] {
    const found = new Set<string>();
    for (const [mention] of this.#mention ? text.matchAll(this.#mention) : []) {
      if (found.add(mention.replace(/[.:!?]{1,8}$/, '')).size >= max) break;
    }
    return [...found];
  }

  isPublic(text: string): boolean {
    return text.startsWith(`${this.agent.publicBase}/`);
  }

  #hasHostname(hostname: string): boolean {
    return isLocal(hostname) || this.agent.addresses().some((address) => address.hostname === hostname);
  }

  #reportMissingRoute(path: string): void {
    if (this.missingRoutes.has(path) || this.missingRoutes.size >= MAX_MISSING_ROUTES) return;
    this.missingRoutes.add(path);
    const { name } = this.agent;
    const facts = { agent: name, fix: howToDeclare(name, path) };
    this.log.warn(facts, 'callers cannot download a file that the agent returned, because no route covers it');
  }
}

export function howToDeclare(agent: string, path: string): string {
  return `add { path: ${JSON.stringify(path)}, action: read } to agents.${agent}.routes`;
}

/** A loopback or unspecified address, by which a server refers to itself. */
function isLocal(hostname: string): boolean {
  const host = bareHost(hostname);
  return isLoopback(host) || (isIP(host) !== 0 && /^[0.:]+$/.test(host));
}

function portOf({ port, protocol }: URL): string {
  return port || (protocol === 'https:' || protocol === 'wss:' ? '443' : '80');
}
