import { LRUCache } from 'lru-cache';
import type { Card } from '../a2a/card.ts';
import type { Operation } from '../a2a/operations.ts';
import { LabelKeys } from '../a2a/read-message.ts';
import { type AuthRequirements, compileAuthRequirements } from '../authn/auth-requirements.ts';
import { Authenticator } from '../authn/authenticator.ts';
import type { AgentInterface } from '../bindings/binding.ts';
import { listedInterfaces } from '../cards/endpoints.ts';
import { type PublishedCard, servedEndpoints } from '../cards/publish.ts';
import { parseAddress, publicBase } from '../cards/urls.ts';
import type { AgentConfig } from '../config/schema/agent.ts';
import { BuiltinIssuer } from '../issuer/issuer.ts';
import { enforcementOf } from '../policy/compile.ts';
import { Quotas } from '../quota/quotas.ts';
import { usageFieldsOf } from '../quota/tokens.ts';
import { AgentFiles } from '../tasks/files.ts';
import { OwnerStore } from '../tasks/owners.ts';
import { Webhooks } from '../tasks/webhooks.ts';
import type { AgentConnection } from './agent/connection.ts';
import type { CompiledConfig } from './compile.ts';
import { type Services } from './context.ts';
import { CredentialFilter } from './http/credential-filter.ts';
import { withheldHeaders } from './http/headers.ts';

/** An agent whose card is known, with everything that its calls need computed in advance. */
export interface Agent extends AgentInterface {
  readonly name: string;
  readonly settings: AgentConfig;
  readonly connection: AgentConnection;
  readonly card: Card;
  readonly auth: AuthRequirements;
  /** For reading a public card: accepts any credential, in any place that the card names. */
  readonly optionalAuth: AuthRequirements;
  readonly labelKeys: LabelKeys;
  /** The paths in metadata at which it reports its usage. */
  readonly usageFields: readonly (readonly string[])[];
  /** The header that it dispatches on, in lower case. */
  readonly dispatchHeader: string | undefined;
  readonly withheldHeaders: ReadonlySet<string>;
  readonly owners: OwnerStore;
  readonly files: AgentFiles;
  readonly publishedCards: LRUCache<string, PublishedCard>;
}

/** A compiled config, and the parts that enforce it. Each part belongs to this config alone. */
export interface ProvisionedConfig extends CompiledConfig {
  readonly issuer: BuiltinIssuer;
  readonly authenticator: Authenticator;
  readonly quotas: Quotas;
  readonly webhooks: Webhooks;
}

/** All that a request is checked against. It never changes: a reload or a new card replaces it. */
export interface Snapshot extends ProvisionedConfig {
  /** Every agent in the config; `undefined` until its card has been read. */
  readonly agents: ReadonlyMap<string, Agent | undefined>;
  /** From an agent's own host to its name. */
  readonly hosts: ReadonlyMap<string, string>;
  /** The path of publicUrl, with no trailing slash. */
  readonly basePath: string;
  /** For the gateway's own endpoints: accepts any credential, in any place that some card names. */
  readonly auth: AuthRequirements;
  readonly credentialFilter: CredentialFilter;
}

/** The new parts take over the connections and caches of `previous` that are still valid, and close the others. */
export function provision(compiled: CompiledConfig, services: Services, previous?: Snapshot): ProvisionedConfig {
  const { config, trust, limits } = compiled;
  const { clock, log, keys, store, quotaState, metrics } = services;
  const issuer = new BuiltinIssuer(config, trust, keys, clock);
  const { verifyOwnToken } = issuer;
  return {
    ...compiled,
    issuer,
    authenticator: new Authenticator(config, trust, { clock, log, verifyOwnToken }, previous?.authenticator),
    quotas: new Quotas(limits, quotaState),
    webhooks: new Webhooks(
      config,
      store,
      { log, clock, count: (outcome) => metrics.webhook(outcome) },
      previous?.webhooks,
    ),
  };
}

export function buildSnapshot(
  provisioned: ProvisionedConfig,
  connections: ReadonlyMap<string, AgentConnection>,
  services: Services,
  previous: Snapshot | undefined,
): Snapshot {
  const { config } = provisioned;
  const agents = new Map<string, Agent | undefined>();
  const hosts = new Map<string, string>();
  for (const [name, settings] of Object.entries(config.agents)) {
    const connection = connections.get(name);
    const card = connection?.cardWatcher.card;
    const kept = previous?.config === config ? previous.agents.get(name) : undefined;
    agents.set(
      name,
      kept?.card === card
        ? kept
        : connection && card && buildAgent(provisioned, { name, settings, connection, card }, services),
    );
    if (settings.host) hosts.set(settings.host, name);
  }
  const everyRequirement = [...agents.values()].flatMap((agent) => (agent ? requirementsOf(agent.card) : []));
  const auth = compileAuthRequirements(config, undefined, [], everyRequirement);
  return {
    ...provisioned,
    agents,
    hosts,
    basePath: new URL(config.publicUrl).pathname.replace(/\/$/, ''),
    auth,
    credentialFilter: new CredentialFilter(
      provisioned.trust.keys,
      [...agents.values()].every(Boolean) ? auth : undefined,
    ),
  };
}

const requirementsOf = (card: Card): Card['requirements'][] => [card, ...card.skills].map((item) => item.requirements);

function buildAgent(
  { config, policy }: CompiledConfig,
  known: Pick<Agent, 'name' | 'settings' | 'connection' | 'card'>,
  { store, clock, log }: Services,
): Agent {
  const { name, settings, connection, card } = known;
  const auth = compileAuthRequirements(config, name, card.requirements, requirementsOf(card));
  const methods = Object.entries(settings.methods).map(([method, { action, streams }]): [string, Operation] => [
    method,
    { name: method, action, streams, subject: 'extension', reply: 'opaque' },
  ]);
  const advertised = listedInterfaces(card.source).flatMap(({ url }) =>
    url.startsWith('/') ? [] : (parseAddress(url) ?? []),
  );
  const location = {
    name,
    publicBase: publicBase({ config, agent: name }, false),
    hostBase: publicBase({ config, agent: name }, true),
    addresses: () => [...advertised, ...connection.addresses()],
  };
  return {
    ...known,
    endpoints: servedEndpoints(config, name, card),
    methods: new Map(methods),
    maxDepth: config.limits.jsonDepth,
    auth,
    optionalAuth: compileAuthRequirements(config, name, [], requirementsOf(card)),
    labelKeys: new LabelKeys(enforcementOf(policy, name).labelKeys),
    usageFields: usageFieldsOf(settings.usagePath),
    dispatchHeader: settings.skills.header?.toLowerCase(),
    withheldHeaders: withheldHeaders(config, settings, auth),
    owners: new OwnerStore(store, clock, name, config.timeouts.ownership),
    files: new AgentFiles(settings.routes, location, log),
    publishedCards: new LRUCache({ max: 256 }),
  };
}
