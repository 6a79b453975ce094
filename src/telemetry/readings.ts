import { setImmediate } from 'node:timers/promises';
import type { Expiry } from '../authn/trust.ts';
import type { InstanceStatus } from '../upstream/upstream.ts';
import { ShardedRegistry } from './registry.ts';
import { VERSION } from './version.ts';

const CIRCUIT_STATES = ['closed', 'open', 'half-open'] as const;
const QUOTA_LABELS = ['limit', 'kind', 'period', 'subject'] as const;

type QuotaReading = Record<(typeof QUOTA_LABELS)[number], string> & { used: number; allowed: number };

/** The state that is read from the rest of the gateway at each scrape. */
export interface MetricSources {
  quotas(): Promise<readonly QuotaReading[]>;
  instances(): readonly (InstanceStatus & { readonly agent: string })[];
  /** One for every agent in the config. */
  cards(): readonly { readonly agent: string; readonly loaded: boolean; readonly held: boolean }[];
  configFaults(): number;
  expiries(): readonly Expiry[];
  load(): { readonly connections: number; readonly inFlight: number; readonly bufferedBytes: number };
  /** Lines that were never written. */
  dropped(): { readonly audit: number; readonly log: number };
}

/** Renders the metrics that describe the gateway's current state. Each scrape builds them anew. */
export async function renderReadings(sources: MetricSources): Promise<string> {
  const registry = new ShardedRegistry();
  await readQuotas(registry, sources);
  readAgents(registry, sources);
  readProcess(registry, sources);
  return registry.render();
}

async function readQuotas(registry: ShardedRegistry, sources: MetricSources): Promise<void> {
  const readable = registry.gauge('quota_readable', 'Whether this scrape could read quotas from the store.', []);
  const used = registry.gauge('quota_used', 'How much of an allowance is spent.', [...QUOTA_LABELS]);
  const allowed = registry.gauge('quota_limit', 'The size of an allowance.', [...QUOTA_LABELS]);
  // A scrape must succeed while the store is down, because the other metrics matter most then.
  const quotas = await sources.quotas().catch(() => undefined);
  readable().set(quotas ? 1 : 0);
  for (const [index, quota] of (quotas ?? []).entries()) {
    const labels = [quota.limit, quota.kind, quota.period, quota.subject] as const;
    used(...labels).set(quota.used);
    allowed(...labels).set(quota.allowed);
    if (index % 500 === 0) await setImmediate();
  }
}

function readAgents(registry: ShardedRegistry, sources: MetricSources): void {
  // The label is `upstream` because Prometheus uses `instance` for the scraped process.
  const health = registry.gauge('upstream_healthy', 'Whether an instance of an agent passes its health check.', [
    'agent',
    'upstream',
  ]);
  const circuits = registry.gauge('upstream_circuit', "1 for the state that an instance's circuit is in.", [
    'agent',
    'upstream',
    'state',
  ]);
  for (const { agent, id, healthy, circuit } of sources.instances()) {
    health(agent, id).set(Number(healthy));
    for (const state of CIRCUIT_STATES) circuits(agent, id, state).set(Number(circuit === state));
  }

  const cardLoaded = registry.gauge('card_loaded', "Whether an agent's card is known.", ['agent']);
  const cardHeld = registry.gauge('card_held', 'Whether a weaker card waits to be accepted.', ['agent']);
  for (const { agent, loaded, held } of sources.cards()) {
    cardLoaded(agent).set(Number(loaded));
    cardHeld(agent).set(Number(held));
  }
}

function readProcess(registry: ShardedRegistry, sources: MetricSources): void {
  const expiry = registry.gauge('expiry_timestamp_seconds', 'When a certificate or CRL expires.', ['kind', 'name']);
  // A file may hold several certificates under one name. The earliest expiry is set last, so it is the one reported.
  for (const { kind, name, at } of sources.expiries().toSorted((a, b) => b.at - a.at))
    expiry(kind, name).set(at / 1000);

  const { connections, inFlight, bufferedBytes } = sources.load();
  const setGauge = (name: string, help: string, value: number): void => registry.gauge(name, help, [])().set(value);
  setGauge('config_faults', 'Parts of the config in force that do not work.', sources.configFaults());
  setGauge('connections', 'Open connections from callers.', connections);
  setGauge('calls_in_flight', 'Calls that have begun and not ended.', inFlight);
  setGauge('buffered_bytes', 'Requests and replies held in memory.', bufferedBytes);

  const dropped = registry.counter('dropped_lines_total', 'Log lines that were never written.', ['log']);
  for (const [log, count] of Object.entries(sources.dropped())) dropped(log).value = count;

  const build = registry.gauge('build_info', 'Always 1; the labels say what is running.', ['version', 'node']);
  build(VERSION, process.version).set(1);
}
