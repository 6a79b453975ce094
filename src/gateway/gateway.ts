import { setTimeout as delay } from 'node:timers/promises';
import { Authenticator } from '../authn/authenticator.ts';
import { formatProblem, Problems } from '../config/problems.ts';
import { SECOND } from '../core/clock.ts';
import { asRefusal, REASONS } from '../core/refusal.ts';
import { BuiltinIssuer } from '../issuer/issuer.ts';
import { checkAgainstCard } from '../policy/compile.ts';
import { AgentConnection } from './agent/connection.ts';
import type { AgentUpstreams, CompiledConfig } from './compile.ts';
import type { Context, Services } from './context.ts';
import { answerCors } from './http/cors.ts';
import { ABANDONED, Inbound, type IncomingRequest } from './http/request.ts';
import { InFlightRequests } from './in-flight.ts';
import { route } from './router.ts';
import { buildSnapshot, type Snapshot } from './snapshot.ts';

/** How long a start or a reload waits for cards and issuers. One that is slower joins when it answers. */
const SETTLE_MS = 1500;
/** How much of a refused request is read, and for how long, to find the id that its sender is waiting for. */
const GLANCE = { bytes: 256 * 1024, ms: SECOND };

/** Holds the current snapshot, and sees every request through from arrival to its audit line. */
export class Gateway {
  readonly traffic = new InFlightRequests();
  readonly links = new Map<string, AgentConnection>();
  #compiled: CompiledConfig | undefined;
  #auth: Pick<Context, 'issuer' | 'authenticator'> | undefined;
  #context: Context | undefined;

  constructor(readonly services: Services) {}

  get snapshot(): Snapshot {
    return this.#current.snapshot;
  }

  /** Puts a config in force at once. Resolves when new agents' cards are in, or have had their time. */
  apply(compiled: CompiledConfig): Promise<unknown> {
    const { config, trust, limits, upstreams } = compiled;
    const { keys, clock, quotas, webhooks, log } = this.services;
    const issuer = new BuiltinIssuer(config, trust, keys, clock);
    const { verifyOwnToken } = issuer;
    const authenticator = new Authenticator(config, trust, { clock, log, verifyOwnToken }, this.#auth?.authenticator);
    this.#auth = { issuer, authenticator };
    quotas.configure(config, limits);
    webhooks.configure(config);
    for (const warning of compiled.warnings) log.warn({}, formatProblem(warning));

    this.#compiled = undefined;
    for (const [name, link] of this.links) if (!upstreams.has(name) && this.links.delete(name)) void link.close();
    const cards = [...upstreams].map(([name, settings]) => this.#link(name, settings).configure(config, settings));
    this.#compiled = compiled;
    this.#rebuild();
    return Promise.race([Promise.all([...cards, authenticator.ready()]), delay(SETTLE_MS, undefined, { ref: false })]);
  }

  async handle(arrival: IncomingRequest): Promise<void> {
    const context = this.#current;
    const { config } = context.snapshot;
    const inbound = new Inbound(arrival, config, this.traffic, context.clock());
    const { record } = inbound;
    const span = context.tracing?.start(inbound.header('traceparent'), inbound.header('tracestate'));
    record.traceparent = span?.traceparent ?? inbound.header('traceparent');
    this.traffic.unrecorded++;
    try {
      record.address = context.authenticator.addressOf(inbound);
      context.audit.assertWritable();
      if (!(config.cors && answerCors(inbound, config.cors.origins))) await route(inbound, context);
    } catch (error) {
      if (error === ABANDONED) record.outcome = 'abandoned';
      else await this.#refuse(inbound, error);
    }
    this.traffic.unrecorded--;
    record.seconds = (performance.now() - inbound.startedAt) / SECOND;
    context.audit.write(record);
    context.metrics.call(record);
    span?.end(record);
  }

  async close(): Promise<void> {
    this.traffic.close();
    await Promise.all([...this.links.values()].map((link) => link.close()));
    await this.#auth?.authenticator.close();
  }

  get #current(): Context {
    if (!this.#context) throw new Error('the gateway has not been configured');
    return this.#context;
  }

  async #refuse(inbound: Inbound, error: unknown): Promise<void> {
    const { record, wire } = inbound;
    const refusal = asRefusal(error);
    if (refusal.reason === 'internal')
      this.services.log.error({ request: record.id, error }, 'a call failed unexpectedly');
    record.refusal = refusal;
    record.outcome = REASONS[refusal.reason].http >= 500 && refusal.reason !== 'loop' ? 'failed' : 'refused';
    if (wire.peekRequestId && !inbound.bodyTouched && !inbound.arrival.upgrade) {
      const body = await inbound.readBody(GLANCE.bytes, GLANCE.ms).catch(() => undefined);
      if (body) wire.peekRequestId(body);
    }
    inbound.reply.refuse(refusal, wire);
  }

  #link(name: string, upstreams: AgentUpstreams): AgentConnection {
    const { log, clock, store, metrics } = this.services;
    const link =
      this.links.get(name) ??
      new AgentConnection(name, upstreams, {
        log,
        clock,
        records: store,
        onChange: () => this.#rebuild(),
        count: (change) => metrics.cardChange(name, change),
      });
    this.links.set(name, link);
    return link;
  }

  #rebuild(): void {
    if (!this.#compiled || !this.#auth) return;
    const previous = this.#context?.snapshot;
    const snapshot = buildSnapshot(this.#compiled, this.links, this.services, previous);
    this.#context = {
      ...this.services,
      ...this.#auth,
      snapshot,
      currentAuthenticator: () => this.#current.authenticator,
      current: () => this.snapshot,
    };

    const problems = new Problems();
    for (const [name, agent] of snapshot.agents) {
      if (!agent || agent === previous?.agents.get(name)) continue;
      checkAgainstCard(snapshot.policy, name, agent.card, problems);
      if (agent.admission.unmeetable) problems.warn(snapshot.config.at('agents', name), agent.admission.unmeetable);
    }
    for (const warning of problems.warnings) this.services.log.warn({}, formatProblem(warning));
  }
}
