import { collectDefaultMetrics, Registry } from 'prom-client';
import { isTerminal } from '../a2a/call.ts';
import { REASONS } from '../core/refusal.ts';
import { EndedTasks } from './ended-tasks.ts';
import { type MetricSources, renderReadings } from './readings.ts';
import type { CallRecord } from './record.ts';
import { PREFIX, ShardedRegistry } from './registry.ts';
import { Scrapers } from './scrapers.ts';

/** The range is wide because an agent may take milliseconds or minutes to answer. */
const CALL_SECONDS = [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600];
const OWN_SECONDS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1];

const CARD_CHANGES = ['updated', 'skills_without_version', 'weaker_held', 'fetch_failed'] as const;
const WEBHOOK_OUTCOMES = ['delivered', 'rejected', 'refused', 'failed'] as const;
const ENDED_STATES = ['completed', 'failed', 'canceled', 'rejected'] as const;
const FAULTS = new Set(Object.entries(REASONS).flatMap(([reason, { http }]) => (http >= 500 ? [reason] : [])));

function processRegistry(): Registry {
  const registry = new Registry();
  collectDefaultMetrics({ register: registry, prefix: PREFIX });
  // These visit every open socket at each scrape, and their `_total` gauges break Prometheus' naming rules.
  for (const { name } of registry.getMetricsAsArray()) {
    if (name.startsWith(`${PREFIX}nodejs_active_`)) registry.removeSingleMetric(name);
  }
  return registry;
}

function defineMetrics(registry: ShardedRegistry) {
  return {
    calls: registry.counter('calls_total', 'Calls that have ended.', ['agent', 'org', 'operation', 'skill', 'outcome']),
    refusals: registry.counter('refusals_total', 'Calls that the gateway ended with an error.', [
      'agent',
      'org',
      'reason',
    ]),
    faults: registry.counter('faults_total', 'Those of the refusals that have a 5xx status.', ['agent', 'reason']),
    shadowed: registry.counter('shadowed_total', 'Calls that a shadow rule or limit would have changed.', [
      'agent',
      'name',
    ]),
    duration: registry.histogram(
      'call_duration_seconds',
      'From arrival to the last byte, for calls that were not refused.',
      ['agent', 'operation'],
      CALL_SECONDS,
    ),
    firstEvent: registry.histogram(
      'first_event_seconds',
      "From arrival to a stream's first event.",
      ['agent'],
      CALL_SECONDS,
    ),
    overhead: registry.histogram('overhead_seconds', 'The time that the gateway adds to a call.', [], OWN_SECONDS),
    streams: registry.gauge('open_streams', 'Streams open now.', ['agent']),
    events: registry.counter('stream_events_total', 'Events relayed on streams.', ['agent']),
    tasks: registry.counter('tasks_total', 'Tasks seen to have ended.', ['agent', 'state']),
    tokens: registry.counter('tokens_total', 'Model tokens spent.', ['agent', 'org', 'source']),
    cardChanges: registry.counter('card_changes_total', 'Card fetches that found a change, or failed.', [
      'agent',
      'change',
    ]),
    webhooks: registry.counter('webhook_deliveries_total', 'Push notifications handled by the relay.', ['outcome']),
    store: registry.histogram('store_duration_seconds', 'The time that the store takes.', ['operation'], OWN_SECONDS),
    storeErrors: registry.counter('store_errors_total', 'Store operations that failed.', []),
    reloads: registry.counter('reloads_total', 'Attempts to reload the config.', ['result']),
    reloadOk: registry.gauge('last_reload_successful', 'Whether the config on disk is the one in force.', []),
  };
}

/** Counts what the gateway does. Every label given to it must come from the config, a card or a fixed list. */
export class Metrics {
  readonly contentType: string = Registry.PROMETHEUS_CONTENT_TYPE;
  readonly #process = processRegistry();
  readonly #registry = new ShardedRegistry();
  readonly #metrics = defineMetrics(this.#registry);
  readonly #endedTasks = new EndedTasks();
  readonly #initializedAgents = new Set<string>();
  readonly #scrapers = new Scrapers();
  #sources: MetricSources | undefined;

  constructor() {
    const { overhead, storeErrors, reloads, reloadOk, webhooks } = this.#metrics;
    for (const outcome of WEBHOOK_OUTCOMES) webhooks(outcome);
    for (const result of ['ok', 'failed']) reloads(result);
    overhead();
    storeErrors();
    reloadOk().set(1);
  }

  call(record: CallRecord): void {
    const metrics = this.#metrics;
    const { agent = '', org = '', operation = '', skill = '', outcome, refusal, tokens, taskId, taskState } = record;
    metrics.calls(agent, org, operation, skill, outcome).value++;
    if (refusal) {
      metrics.refusals(agent, org, refusal.reason).value++;
      if (FAULTS.has(refusal.reason)) metrics.faults(agent, refusal.reason).value++;
    }
    // Refusals are quick, so many of them would make a slow agent look fast.
    if (outcome !== 'refused') metrics.duration(agent, operation).observe(record.seconds);
    if (record.firstEventSeconds !== undefined) metrics.firstEvent(agent).observe(record.firstEventSeconds);
    if (record.overheadSeconds !== undefined) metrics.overhead().observe(record.overheadSeconds);
    if (tokens > 0) metrics.tokens(agent, org, record.tokensEstimated ? 'estimated' : 'reported').value += tokens;
    if (taskState && isTerminal(taskState) && (taskId === undefined || this.#endedTasks.isNew(agent, taskId))) {
      metrics.tasks(agent, taskState).value++;
    }
    for (const name of record.shadowed) metrics.shadowed(agent, name).value++;
  }

  streamOpened(agent: string): void {
    this.#metrics.streams(agent).inc();
  }

  streamClosed(agent: string): void {
    this.#metrics.streams(agent).dec();
  }

  event(agent: string): void {
    this.#metrics.events(agent).value++;
  }

  cardChange(agent: string, change: (typeof CARD_CHANGES)[number]): void {
    this.#metrics.cardChanges(agent, change).value++;
  }

  store(operation: string, seconds: number, failed: boolean): void {
    this.#metrics.store(operation).observe(seconds);
    if (failed) this.#metrics.storeErrors().value++;
  }

  reload(ok: boolean): void {
    this.#metrics.reloads(ok ? 'ok' : 'failed').value++;
    this.#metrics.reloadOk().set(Number(ok));
  }

  webhook(outcome: (typeof WEBHOOK_OUTCOMES)[number]): void {
    this.#metrics.webhooks(outcome).value++;
  }

  collectFrom(sources: MetricSources): void {
    this.#sources = sources;
  }

  /** `scraper` identifies a Prometheus server. Any other reader gets the current value of every series. */
  async render(scraper?: string): Promise<string> {
    for (const { agent } of this.#sources?.cards() ?? []) this.#initializeSeries(agent);
    const zeroFrom = scraper === undefined ? undefined : this.#scrapers.begin(scraper, performance.now());
    const readings = this.#sources ? await renderReadings(this.#sources) : '';
    return (await this.#registry.render(zeroFrom)) + readings + (await this.#process.metrics());
  }

  /** Creates the series that alerts and panels read, so that they have data before the first event. */
  #initializeSeries(agent: string): void {
    if (this.#initializedAgents.has(agent)) return;
    this.#initializedAgents.add(agent);
    const { streams, events, refusals, faults, tasks, cardChanges } = this.#metrics;
    streams(agent).inc(0);
    events(agent);
    for (const reason of ['no_credential', 'bad_credential']) refusals(agent, '', reason);
    for (const reason of FAULTS) faults(agent, reason);
    for (const state of ENDED_STATES) tasks(agent, state);
    for (const change of CARD_CHANGES) cardChanges(agent, change);
  }
}
