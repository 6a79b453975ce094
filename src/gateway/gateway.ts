import { setTimeout as delay } from 'node:timers/promises';
import { formatProblem, type Problem, Problems } from '../config/problems.ts';
import { checkSkillReferences } from '../config/references.ts';
import { SECOND } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import { checkAgainstCard } from '../policy/compile.ts';
import { AgentConnection } from './agent/connection.ts';
import { unknownParty } from './capacity/party.ts';
import type { AgentUpstreams, CompiledConfig } from './compile.ts';
import { RequestContext, type Services, STALE } from './context.ts';
import { answerCors } from './http/cors.ts';
import { HttpRequest, type IncomingRequest } from './http/request.ts';
import { route } from './router.ts';
import { buildSnapshot, type ProvisionedConfig, provision, type Snapshot } from './snapshot.ts';

/** How long a start or a reload waits for cards and issuers. A slower one is added when it answers. */
const STARTUP_WAIT_MS = 1500;
/** How much of a refused request is read, and for how long, to find the JSON-RPC id that the error must repeat. */
const PEEK = { bytes: 256 * 1024, ms: SECOND };
/** How many times one request may be checked, while the config keeps changing. */
const MAX_PASSES = 8;

/** Owns the current snapshot, and takes every request from its arrival to its audit line. */
export class Gateway {
  readonly agents = new Map<string, AgentConnection>();
  /** The parts of the config in force that do not work, given the agents' current cards. */
  faults: readonly Problem[] = [];
  #snapshot: Snapshot | undefined;
  #isApplying = false;
  readonly #latest = (): Snapshot => this.snapshot;

  constructor(readonly services: Services) {}

  get snapshot(): Snapshot {
    if (!this.#snapshot) throw new Error('the gateway has not been configured');
    return this.#snapshot;
  }

  /** Puts a config in force at once. Resolves when new cards and issuers have answered, or after a short wait. */
  apply(compiled: CompiledConfig): Promise<unknown> {
    const { config, upstreams, warnings } = compiled;
    const provisioned = provision(compiled, this.services, this.#snapshot);
    for (const warning of warnings) this.services.log.warn({}, formatProblem(warning));

    this.#isApplying = true;
    for (const [name, agent] of this.agents) if (!upstreams.has(name) && this.agents.delete(name)) void agent.close();
    const cards = [...upstreams].map(([name, settings]) => this.#connect(name, settings).configure(config, settings));
    this.#isApplying = false;
    this.#swap(provisioned);
    const answered = Promise.all([...cards, provisioned.authenticator.ready()]);
    return Promise.race([answered, delay(STARTUP_WAIT_MS, undefined, { ref: false })]);
  }

  async handle(incoming: IncomingRequest): Promise<void> {
    const { inFlight, clock, tracing, audit, metrics } = this.services;
    const { config } = this.snapshot;
    const request = new HttpRequest(incoming, inFlight, clock(), config.timeouts.stalledReader);
    const span = tracing?.start(request.header('traceparent'), request.header('tracestate'));
    request.record.traceparent = span?.traceparent ?? request.header('traceparent');
    try {
      const turn = inFlight.turns.waitIfBusy(incoming.connection.party);
      if (turn) await turn;
      request.record.address = this.snapshot.authenticator.addressOf(request);
      request.throwIfAborted();
      request.waitAs(unknownParty(request.record.address));
      audit.assertWritable();
      if (!(config.cors && answerCors(request, config.cors.origins))) await this.#serve(request);
    } catch (error) {
      await this.#refuse(request, error);
    }
    const record = request.finish();
    audit.write(record);
    metrics.call(record);
    span?.end(record);
  }

  async close(): Promise<void> {
    const parts = [...this.agents.values(), this.#snapshot?.authenticator, this.#snapshot?.webhooks];
    await Promise.allSettled(parts.map(async (part) => part?.close()));
  }

  /** Routes the request, and starts again if the snapshot is replaced before the request has had any effect. */
  async #serve(request: HttpRequest): Promise<void> {
    for (let pass = 0; pass < MAX_PASSES; pass++) {
      try {
        return await route(new RequestContext(request, this.services, this.#latest));
      } catch (error) {
        if (error !== STALE) throw error;
        Object.assign(request.record, { rule: undefined, shadowed: [] });
      }
    }
    throw new Refusal('overloaded', "the gateway's config kept changing while the call was checked; retry in 1s", {
      retryAfterSeconds: 1,
    });
  }

  async #refuse(request: HttpRequest, error: unknown): Promise<void> {
    const { record, codec, response } = request;
    const refusal = request.fail(error);
    if (!refusal) return;
    if (refusal.reason === 'internal') {
      this.services.log.error({ request: record.id, error }, 'a call failed unexpectedly');
    }
    if (request.isFlooding) response.closeConnectionAfterwards();
    else if (codec.peekRequestId) {
      const body = await request.readBody(this.snapshot.config, PEEK.bytes, PEEK.ms).catch(() => undefined);
      if (body) codec.peekRequestId(body);
    }
    request.discardBody();
    await request.waitIfBusy();
    response.refuse(refusal, codec);
  }

  #connect(name: string, upstreams: AgentUpstreams): AgentConnection {
    const { log, clock, store, metrics } = this.services;
    const connection =
      this.agents.get(name) ??
      new AgentConnection(name, upstreams, {
        log,
        clock,
        records: store,
        onChange: () => this.#isApplying || this.#swap(this.snapshot),
        count: (change) => metrics.cardChange(name, change),
      });
    this.agents.set(name, connection);
    return connection;
  }

  #swap(provisioned: ProvisionedConfig): void {
    const previous = this.#snapshot;
    const snapshot = buildSnapshot(provisioned, this.agents, this.services, previous);
    this.#snapshot = snapshot;

    const problems = new Problems();
    for (const [name, agent] of snapshot.agents) {
      if (!agent || agent === previous?.agents.get(name)) continue;
      checkAgainstCard(snapshot.policy, name, agent.card, problems);
      if (agent.auth.unmeetable) problems.warn(snapshot.config.at('agents', name), agent.auth.unmeetable);
    }
    for (const warning of problems.warnings) this.services.log.warn({}, formatProblem(warning));

    checkSkillReferences(snapshot.config, (name) => snapshot.agents.get(name)?.card.skills, problems);
    const logged = new Set(previous?.config === snapshot.config ? this.faults.map(formatProblem) : []);
    this.faults = [...snapshot.faults, ...problems.faults];
    for (const fault of this.faults.map(formatProblem)) if (!logged.has(fault)) this.services.log.error({}, fault);
  }
}
