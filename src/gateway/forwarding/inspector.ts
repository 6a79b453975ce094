import { type Call, isTerminal } from '../../a2a/call.ts';
import type { Edit } from '../../a2a/document.ts';
import type { Dialect, Operation } from '../../a2a/operations.ts';
import { pushConfigRefs, readTaskEvent, refsIn, type TaskEvent } from '../../a2a/read-reply.ts';
import type { DecodedResponse } from '../../bindings/binding.ts';
import { CLIENT_CODECS, framingFor } from '../../bindings/codecs.ts';
import type { Framing } from '../../bindings/framing.ts';
import { asRefusal, type Refusal } from '../../core/refusal.ts';
import type { StoreWrite } from '../../store/store.ts';
import type { OwnerRecord } from '../../tasks/owners.ts';
import { restoreChosenIds } from '../../tasks/ownership.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { Admitted, Passage } from '../call/passage.ts';
import { extendedCard } from '../endpoints/card.ts';
import { publishFiles } from '../owned-files.ts';
import { restoreInError, restoreInTrailers } from './agent-errors.ts';
import type { Inspector } from './relay.ts';
import { Errands } from './task-client.ts';

type Changed = Buffer | undefined | Promise<Buffer | undefined>;

/** Reads each frame of an A2A reply: stores the owners of what it reveals, counts it, and makes the few edits. */
export class CallInspector implements Inspector {
  readonly agent: string;
  readonly streams: boolean;
  readonly wait: 'send' | 'reply';
  readonly #operation: Operation;
  readonly #dialect: Dialect;
  readonly #isSend: boolean;
  #taskId: string | undefined;
  #overBudget: Refusal | undefined;

  /** Keeps nothing of the call's content, which a long stream would otherwise hold in memory. */
  constructor(
    private readonly passage: Passage,
    private readonly admitted: Admitted,
    { operation, dialect, content, context }: Call,
  ) {
    this.agent = passage.agent.name;
    this.streams = operation.streams;
    this.wait = operation.action === 'send' || operation.streams ? 'send' : 'reply';
    this.#operation = operation;
    this.#isSend = content !== undefined;
    this.#dialect = dialect;
    this.#taskId = admitted.holding.task?.id;
    const { tokens } = admitted.ticket;
    if (!content || !tokens) return;
    let length = 0;
    for (const part of content.parts) {
      if (part.kind === 'text') length += part.text.length;
      else if (part.kind === 'data') length += JSON.stringify(part.data ?? '').length;
    }
    tokens.sent = { length, waits: content.waits && !operation.streams, namesContext: context !== undefined };
  }

  framing(status: number, contentType: string): Framing {
    if (status >= 300 && status < 400) throw new Error('it redirects, which the gateway never follows');
    return framingFor(this.#dialect.binding, status, contentType);
  }

  inspect(bytes: Buffer | string, status: number, instance: string): Changed {
    const payload = CLIENT_CODECS[this.#dialect.binding].decodeResponse(bytes, status, this.#operation, this.#dialect);
    if (payload.failed) {
      this.passage.inbound.record.outcome = 'agent_error';
      return restoreInError(payload.document, this.admitted.holding.aliases);
    }
    switch (this.#operation.reply) {
      case 'event':
      case 'task': {
        const report = readTaskEvent(payload.result, payload.path);
        return report && this.#pass(report, payload, instance);
      }
      case 'pushConfig':
      case 'pushConfigs':
        return this.#restoreWebhooks(payload);
      case 'card':
        return extendedCard(this.passage, this.#dialect, payload, bytes);
      default:
        return undefined;
    }
  }

  trailers(trailers: ReplyHeaders): ReplyHeaders {
    return restoreInTrailers(trailers, this.admitted.holding.aliases);
  }

  objection(fully: boolean): Refusal | undefined {
    if (this.#overBudget || !fully) return this.#overBudget;
    const { visitor, context } = this.passage;
    const { holding, skill } = this.admitted;
    const { action } = this.#operation;
    const reach = holding.task?.reach ?? (action === 'send' ? 'own' : undefined);
    return visitor.objection(this.agent, { action, skill, reach }, context);
  }

  #pass(report: TaskEvent, payload: DecodedResponse, instance: string): Changed {
    const { inbound, agent, visitor, context } = this.passage;
    const { holding, skill, ticket } = this.admitted;
    const { taskId = this.#taskId, state } = report;
    const existing = taskId === holding.task?.id ? holding.task : undefined;
    const owned = existing ? existing.owned : { owner: visitor.caller.id, skill, instance };
    const changes: StoreWrite[] = [];
    this.#taskId = taskId;
    inbound.record.taskId ??= taskId;
    inbound.record.taskState = state ?? inbound.record.taskState;

    if (this.#isSend) holding.record(report, skill, instance, changes);
    // A direct message may name a task, but starts none that could be waited for.
    if (taskId !== undefined && owned && report.kind !== 'message') {
      ticket.observeTask(changes, { id: taskId, state, owner: owned.owner, skill: owned.skill });
    }
    const settling = ticket.tokens?.observe(changes, report);
    const ready = (): Changed => {
      this.#noteTokens(report, owned);
      return holding.aliases !== undefined || !agent.files.none ? this.#edit(report, payload, owned) : undefined;
    };
    if (changes.length === 0) return settling ? settling.then(ready) : ready();
    return context.store.apply(changes).then(
      () => (settling ? settling.then(ready) : ready()),
      (error: unknown) => {
        const facts = { request: inbound.record.id, agent: agent.name, task: taskId, caller: visitor.caller.id };
        context.log.error(facts, 'the owner of a task could not be stored, so its id was withheld');
        if (!existing && !isTerminal(state) && report.kind !== 'message') this.#cancel(owned);
        throw error;
      },
    );
  }

  #noteTokens(report: TaskEvent, owned: OwnerRecord | undefined): void {
    const { tokens } = this.admitted.ticket;
    if (!tokens) return;
    const { record } = this.passage.inbound;
    record.tokens = tokens.charged;
    record.tokensEstimated = tokens.estimated;
    if (this.#overBudget || isTerminal(record.taskState) || report.kind === 'message') return;
    this.#overBudget = tokens.overBudget;
    if (this.#overBudget) this.#cancel(owned);
  }

  #cancel(owned: OwnerRecord | undefined): void {
    const { agent, visitor, context } = this.passage;
    const id = this.#taskId;
    if (id === undefined) return;
    new Errands(agent, context)
      .cancel({ id, owned: owned ?? { owner: visitor.caller.id }, endpoint: this.admitted.endpoint })
      .catch((error: unknown) => {
        context.log.warn(
          { agent: agent.name, task: id, cause: asRefusal(error).message },
          'a task could not be cancelled',
        );
      });
  }

  #edit(report: TaskEvent, payload: DecodedResponse, owned: OwnerRecord | undefined): Changed {
    const { ids, files } = refsIn(report);
    const edits = restoreChosenIds(ids, this.admitted.holding.aliases);
    if (files.length === 0) return edited(payload, edits);
    return publishFiles(this.passage.agent, files, owned).then((more) => edited(payload, [...edits, ...more]));
  }

  async #restoreWebhooks(payload: DecodedResponse): Promise<Buffer | undefined> {
    const { urls, ids } = pushConfigRefs(payload.result, payload.path);
    const given = await this.passage.context.webhooks.original(urls.map(({ value }) => value));
    const edits = urls.flatMap(({ value, path }, index) =>
      given[index] === value ? [] : { path, value: given[index] ?? '' },
    );
    return edited(payload, [...edits, ...restoreChosenIds(ids, this.admitted.holding.aliases)]);
  }
}

function edited({ document }: DecodedResponse, edits: readonly Edit[]): Buffer | undefined {
  return edits.length > 0 ? document.edit(edits) : undefined;
}
