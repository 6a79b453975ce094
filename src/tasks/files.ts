import { isIP } from 'node:net';
import { type RouteConfig, routeMatches } from '../config/schema/agent.ts';
import { bareHost, isLoopback } from '../core/network.ts';

/** Ends at any character that can delimit a URL in prose, Markdown or JSON. */
const REST_OF_PATH = /[^\s"'`<>()[\]{}|*,;#\\]{0,512}/;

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

/** Recognises the URLs at which an agent serves files through a declared route. */
export class AgentFiles {
  /** A path under a route whose files have owners, as far as it can be told apart from the text around it. */
  readonly #mention: RegExp | undefined;

  constructor(
    private readonly routes: readonly RouteConfig[],
    private readonly publicBase: string,
    /** Whether the agent has this host name. */
    private readonly isAgentHost: (hostname: string) => boolean,
  ) {
    const starts = routes
      .filter((route) => isOwned(route, ''))
      .map(({ path }) => (path.endsWith('*') ? path.slice(0, -1) : `${path}?`).replace(/[.?]/g, '\\$&'));
    this.#mention = starts.length > 0 ? new RegExp(`(?:${starts.join('|')})${REST_OF_PATH.source}`, 'g') : undefined;
  }

  get isEmpty(): boolean {
    return this.routes.length === 0;
  }

  find(text: string): AgentFile | undefined {
    const ours = this.isPublic(text);
    const url = URL.parse(ours ? text.slice(this.publicBase.length) : text, 'http://localhost');
    if (!url?.protocol.startsWith('http') || !this.#isAgent(url.hostname)) return undefined;
    const route = this.routes.find((candidate) => routeMatches(candidate, url.pathname));
    const target = url.pathname + url.search;
    return route && { target, publicUrl: this.publicBase + target + url.hash, owned: isOwned(route, target) };
  }

  /** The file paths that appear anywhere in a value's text. The result is the same for a URL and for text that quotes it. */
  mentionsIn(value: unknown): string[] {
    const found = this.#mention && JSON.stringify(value).match(this.#mention);
    return found ? [...new Set(found.map((mention) => mention.replace(/[.:!?]{1,8}$/, '')))] : [];
  }

  isPublic(text: string): boolean {
    return text.startsWith(`${this.publicBase}/`);
  }

  #isAgent(hostname: string): boolean {
    const host = bareHost(hostname);
    return isLoopback(host) || (isIP(host) !== 0 && /^[0.:]+$/.test(host)) || this.isAgentHost(hostname);
  }
}
