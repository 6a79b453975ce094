import { type Call, type FieldRef, isTerminal, type TaskState } from '../../a2a/call.ts';
import type { Edit } from '../../a2a/document.ts';
import type { Dialect, Operation } from '../../a2a/operations.ts';
import { pushConfigRefs, readTaskEvent, type TaskEvent } from '../../a2a/read-reply.ts';
import { parsed } from '../../a2a/unparsed.ts';
import type { DecodedResponse } from '../../bindings/binding.ts';
import { CLIENT_CODECS } from '../../bindings/codecs.ts';
import { decodeCard } from '../../cards/proto.ts';
import { asRefusal, type Refusal } from '../../core/refusal.ts';
import { inBatches, paced, type Work } from '../../core/work.ts';
import type { Reservation } from '../../quota/reservation.ts';
import type { StoreWrite } from '../../store/store.ts';
import { OwnerRecorder } from '../../tasks/owner-recorder.ts';
import type { OwnerRecord } from '../../tasks/owners.ts';
import { restoreChosenIds } from '../../tasks/ownership.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import { publishExtendedCard } from '../endpoints/card.ts';
import { publishFiles } from '../owned-files.ts';
import type { AuthorizedCall } from '../steps/authorize.ts';
import type { AgentSide } from '../targets/target.ts';
import { restoreInError, restoreInTrailers } from './agent-errors.ts';
import type { ReplyHead } from './forwarder.ts';
import { AgentTaskClient } from './task-client.ts';

/** The new payload of a frame, or `undefined` if it passes unchanged. */
type Edited = Buffer | undefined;

/** Reads each frame of an A2A reply: stores the owners of new ids, counts tokens, and edits ids and URLs. */
export class ReplyInspector {
  /** Set once the task has gone over its token budget. */
  overBudget: Refusal | undefined;
  readonly #operation: Operation;
  readonly #callerDialect: Dialect;
  /** Present for a send. */
  readonly #recorder: OwnerRecorder | undefined;
  #taskId: string | undefined;
  #state: TaskState | undefined;

  /** It keeps none of the call's content, which would otherwise stay in memory for as long as a stream. */
  constructor(
    private readonly call: AuthorizedCall,
    private readonly agentSide: AgentSide,
    { operation, dialect, content, tenant }: Call,
    private readonly reservation: Reservation,
  ) {
    this.#operation = operation;
    this.#callerDialect = dialect;
    this.#recorder = content && new OwnerRecorder(call.agent.owners, tenant, call.ownership);
    this.#taskId = call.ownership.task?.id;
  }

  /** If it returns a promise, the frame must not be passed on before that resolves. */
  inspect(bytes: Buffer, head: ReplyHead): Edited | Promise<Edited> {
    return paced(this.#inspect(bytes, head), this.call.context.request) as Edited | Promise<Edited>;
  }

  *#inspect(bytes: Buffer, { status, instance }: ReplyHead): Work<Edited | Promise<Edited>> {
    const { dialect } = this.agentSide;
    const { context, agent, ownership } = this.call;
    const { aliases } = ownership;
    const reply = yield* CLIENT_CODECS[dialect.binding].decodeResponse(bytes, status, this.#operation, dialect);
    if (reply.failed) {
      context.request.record.outcome = 'agent_error';
      return yield* restoreInError(reply.document, aliases);
    }
    switch (this.#operation.reply) {
      case 'event':
      case 'task': {
        const options = { usageFields: agent.usageFields, wantsId: aliases && ((id: string) => aliases.has(id)) };
        const event = yield* readTaskEvent(reply.result, reply.path, options);
        return event && this.#onEvent(event, reply, instance);
      }
      case 'pushConfig':
      case 'pushConfigs':
        return this.#restoreWebhooks(reply, yield* pushConfigRefs(reply.result, reply.path));
      case 'card':
        return this.#publishCard(reply, bytes);
      default:
        return undefined;
    }
  }

  trailers(trailers: ReplyHeaders): ReplyHeaders {
    return restoreInTrailers(trailers, this.call.ownership.aliases);
  }

  #onEvent(event: TaskEvent, reply: DecodedResponse, instance: string): Edited | Promise<Edited> {
    const { context, caller, ownership, skill } = this.call;
    const { taskId = this.#taskId, state } = event;
    const created = { owner: caller.id, skill, instance };
    const existing = taskId === ownership.task?.id ? ownership.task : undefined;
    const owner = existing ? existing.record : created;
    this.#taskId = taskId;
    this.#state = state ?? this.#state;
    context.request.record.taskId ??= taskId;
    context.request.record.taskState = this.#state;

    const writes = this.#recorder?.writesFor(event, created) ?? [];
    // A direct message may name a task, but it does not start one.
    if (taskId !== undefined && owner && event.kind !== 'message') {
      writes.push(...this.reservation.observeTask({ id: taskId, state, owner: owner.owner, skill: owner.skill }));
    }
    const tokens = this.reservation.tokens?.observe(event);
    if (tokens) writes.push(...tokens.writes);
    if (writes.length === 0 && !tokens?.pendingWrite) return this.#afterStoring(event, reply, owner);

    const isNewAndRunning = !existing && !isTerminal(state) && event.kind !== 'message';
    return this.#store(writes, tokens?.pendingWrite, isNewAndRunning ? created : undefined).then(() =>
      this.#afterStoring(event, reply, owner),
    );
  }

  /** If the owner of a new task cannot be stored, nobody could ever read that task, so it is cancelled. */
  async #store(
    writes: StoreWrite[],
    pendingWrite: Promise<void> | undefined,
    newTask: OwnerRecord | undefined,
  ): Promise<void> {
    const { context, agent, caller } = this.call;
    try {
      if (writes.length > 0) await context.services.store.apply(writes);
    } catch (error) {
      const facts = { request: context.request.record.id, agent: agent.name, task: this.#taskId, caller: caller.id };
      context.services.log.error(facts, 'the owner of a task could not be stored, so its id was withheld');
      if (newTask) this.#cancel(newTask);
      throw error;
    }
    await pendingWrite;
  }

  #afterStoring(event: TaskEvent, reply: DecodedResponse, owner: OwnerRecord | undefined): Edited | Promise<Edited> {
    const { context, agent, caller, ownership } = this.call;
    const { tokens } = this.reservation;
    if (tokens) {
      context.request.record.tokens = tokens.charged;
      context.request.record.tokensEstimated = tokens.estimated;
      if (!this.overBudget && !isTerminal(this.#state) && event.kind !== 'message') {
        this.overBudget = tokens.overBudget;
        if (this.overBudget) this.#cancel(owner ?? { owner: caller.id });
      }
    }
    const { ids, files } = event;
    const edits = restoreChosenIds(ids, ownership.aliases);
    if (files.length === 0) return this.#edit(reply, edits);
    return publishFiles(agent, files, owner, context.request).then((more) => this.#edit(reply, [...edits, ...more]));
  }

  #cancel(record: OwnerRecord): void {
    const { context, agent } = this.call;
    const id = this.#taskId;
    if (id === undefined) return;
    new AgentTaskClient(context, agent)
      .cancel({ id, record, endpoint: this.agentSide.endpoint })
      .catch((error: unknown) => {
        const facts = { agent: agent.name, task: id, cause: asRefusal(error).message };
        context.services.log.warn(facts, 'a task could not be cancelled');
      });
  }

  async #restoreWebhooks(reply: DecodedResponse, { urls, ids }: Record<'urls' | 'ids', FieldRef[]>): Promise<Edited> {
    const { request, snapshot } = this.call.context;
    const edits: Edit[] = [];
    await inBatches(urls, request, async (batch) => {
      const given = await snapshot.webhooks.original(batch.map(({ value }) => value));
      for (const [index, { value, path }] of batch.entries()) {
        if (given[index] !== value) edits.push({ path, value: given[index] ?? '' });
      }
    });
    return this.#edit(reply, [...edits, ...restoreChosenIds(ids, this.call.ownership.aliases)]);
  }

  async #publishCard(reply: DecodedResponse, bytes: Buffer): Promise<Edited> {
    const { binding, version } = this.agentSide.dialect;
    const card = binding === 'grpc' ? decodeCard(bytes, version === '1.0' ? version : '0.3') : parsed(reply.result);
    return this.#edit(reply, [
      { path: reply.path, value: await publishExtendedCard(this.call, card, this.#callerDialect) },
    ]);
  }

  #edit({ document }: DecodedResponse, edits: readonly Edit[]): Edited | Promise<Edited> {
    return edits.length > 0 ? paced(document.edit(edits), this.call.context.request) : undefined;
  }
}
