import { LRUCache } from 'lru-cache';
import type { Card } from '../a2a/card.ts';
import type { Operation } from '../a2a/operations.ts';
import { LabelKeys } from '../a2a/read-message.ts';
import { type AuthRequirements, compileAuthRequirements } from '../authn/auth-requirements.ts';
import type { AgentInterface } from '../bindings/binding.ts';
import { listedInterfaces } from '../cards/endpoints.ts';
import { type PublishedCard, servedEndpoints } from '../cards/publish.ts';
import { parseAddress, publicBase } from '../cards/urls.ts';
import type { AgentConfig } from '../config/schema/agent.ts';
import type { Clock } from '../core/clock.ts';
import { enforcementOf } from '../policy/compile.ts';
import type { RecordStore } from '../store/store.ts';
import { AgentFiles } from '../tasks/files.ts';
import { OwnerStore } from '../tasks/owners.ts';
import type { AgentConnection } from './agent/connection.ts';
import type { CompiledConfig } from './compile.ts';
import { withheldHeaders } from './http/headers.ts';

/** An agent whose card is known, with all that its calls need worked out in advance. */
export interface Agent extends AgentInterface {
  readonly name: string;
  readonly settings: AgentConfig;
  readonly link: AgentConnection;
  readonly card: Card;
  readonly admission: AuthRequirements;
  /** Takes any credential in any place that the card names, for reading a public card. */
  readonly openAdmission: AuthRequirements;
  readonly labelKeys: LabelKeys;
  /** The header that it dispatches on, in lower case. */
  readonly dispatchHeader: string | undefined;
  readonly withheldHeaders: ReadonlySet<string>;
  readonly owners: OwnerStore;
  readonly files: AgentFiles;
  readonly published: LRUCache<string, PublishedCard>;
}

/** The files and the cards, compiled. A reload or a new card replaces it whole, so a call sees one state throughout. */
export interface Snapshot extends CompiledConfig {
  /** Every agent in the config; `undefined` while it has no card. */
  readonly agents: ReadonlyMap<string, Agent | undefined>;
  /** From an agent's own host to its name. */
  readonly hosts: ReadonlyMap<string, string>;
  /** The path of publicUrl, with no trailing slash. */
  readonly basePath: string;
  /** For the gateway's own pages. */
  readonly admission: AuthRequirements;
}

interface Storage {
  readonly store: RecordStore;
  readonly clock: Clock;
}

export function buildSnapshot(
  compiled: CompiledConfig,
  links: ReadonlyMap<string, AgentConnection>,
  storage: Storage,
  previous: Snapshot | undefined,
): Snapshot {
  const { config } = compiled;
  const agents = new Map<string, Agent | undefined>();
  const hosts = new Map<string, string>();
  for (const [name, settings] of Object.entries(config.agents)) {
    const link = links.get(name);
    const card = link?.keeper.card;
    const kept = previous?.config === config ? previous.agents.get(name) : undefined;
    agents.set(
      name,
      kept?.card === card ? kept : link && card && buildAgent(compiled, { name, settings, link, card }, storage),
    );
    if (settings.host) hosts.set(settings.host, name);
  }
  const everyRequirement = [...agents.values()].flatMap((agent) => (agent ? requirementsOf(agent.card) : []));
  return {
    ...compiled,
    agents,
    hosts,
    basePath: new URL(config.publicUrl).pathname.replace(/\/$/, ''),
    admission: compileAuthRequirements(config, undefined, [], everyRequirement),
  };
}

const requirementsOf = (card: Card): Card['requirements'][] => [card, ...card.skills].map((item) => item.requirements);

function buildAgent(
  { config, policy }: CompiledConfig,
  known: Pick<Agent, 'name' | 'settings' | 'link' | 'card'>,
  { store, clock }: Storage,
): Agent {
  const { name, settings, link, card } = known;
  const admission = compileAuthRequirements(config, name, card.requirements, requirementsOf(card));
  const methods = Object.entries(settings.methods).map(([method, { action, streams }]): [string, Operation] => [
    method,
    { name: method, action, streams, subject: 'extension', reply: 'opaque' },
  ]);
  const advertised = new Set(listedInterfaces(card.source).map(({ url }) => parseAddress(url)?.hostname));
  const isAgentHost = (hostname: string): boolean => advertised.has(hostname) || link.goesBy(hostname);
  return {
    ...known,
    endpoints: servedEndpoints(config, name, card),
    methods: new Map(methods),
    maxDepth: config.limits.jsonDepth,
    admission,
    openAdmission: compileAuthRequirements(config, name, [], requirementsOf(card)),
    labelKeys: new LabelKeys(enforcementOf(policy, name).labelKeys),
    dispatchHeader: settings.skills.header?.toLowerCase(),
    withheldHeaders: withheldHeaders(config, settings, admission),
    owners: new OwnerStore(store, clock, name, config.timeouts.ownership),
    files: new AgentFiles(settings.routes, publicBase({ config, agent: name }, false), isAgentHost),
    published: new LRUCache({ max: 256 }),
  };
}
