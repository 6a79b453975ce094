import type { Endpoint } from '../../a2a/card.ts';
import { CardWatcher, type CardWatcherOptions } from '../../cards/watcher.ts';
import type { Config } from '../../config/config.ts';
import { Upstream, type UpstreamOptions, type UpstreamSettings } from '../../upstream/upstream.ts';
import type { AgentUpstreams } from '../compile.ts';
import { SkillRoutes } from './skill-routes.ts';

type Options = UpstreamOptions & Omit<CardWatcherOptions, 'get'>;

/** The connections to one agent, and the watcher of its card. They outlive reloads. */
export class AgentConnection {
  readonly cardWatcher: CardWatcher;
  main: Upstream;
  #bySkill: ReadonlyMap<string, Upstream> = new Map();
  readonly #skillRoutes: SkillRoutes;

  constructor(
    name: string,
    upstreams: AgentUpstreams,
    private readonly options: Options,
  ) {
    this.main = new Upstream(upstreams.main, options);
    this.#skillRoutes = new SkillRoutes(name, () => this.upstreams());
    this.cardWatcher = new CardWatcher(name, { ...options, get: (url, headers) => this.main.fetch(url, headers) });
  }

  /** Takes effect at once, and resolves after an attempt to refresh the card. */
  async configure(config: Config, { main, bySkill }: AgentUpstreams): Promise<void> {
    const before = this.upstreams();
    const keep = (old: Upstream | undefined, settings: UpstreamSettings): Upstream =>
      old?.settings.key === settings.key ? old : new Upstream(settings, this.options);
    this.main = keep(this.main, main);
    this.#bySkill = new Map([...bySkill].map(([skill, settings]) => [skill, keep(this.#bySkill.get(skill), settings)]));
    const after = this.upstreams();
    for (const upstream of before) if (!after.includes(upstream)) void upstream.close();
    await Promise.all([this.cardWatcher.configure(config), this.#skillRoutes.refresh(config)]);
  }

  upstreams(): Upstream[] {
    return [this.main, ...this.#bySkill.values()];
  }

  upstreamFor(skill: string | undefined): Upstream {
    return (skill !== undefined && this.#bySkill.get(skill)) || this.main;
  }

  /** The endpoint at `upstream` that corresponds to one on the agent's card. */
  endpointAt(upstream: Upstream, endpoint: Endpoint): Endpoint {
    return upstream === this.main ? endpoint : this.#skillRoutes.endpointAt(upstream, endpoint);
  }

  addresses(): URL[] {
    return this.upstreams().flatMap((upstream) => upstream.addresses());
  }

  async close(): Promise<void> {
    this.cardWatcher.close();
    this.#skillRoutes.close();
    await Promise.all(this.upstreams().map((upstream) => upstream.close()));
  }
}
