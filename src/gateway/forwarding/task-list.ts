import type { Call } from '../../a2a/call.ts';
import type { Document, Edit, RawValue } from '../../a2a/document.ts';
import { type PageEntry, readTaskPage, type TaskEvent } from '../../a2a/read-reply.ts';
import type { DecodedResponse } from '../../bindings/binding.ts';
import { CLIENT_CODECS } from '../../bindings/codecs.ts';
import { scopeCovers } from '../../core/task-scope.ts';
import { inBatches, paced, type Work } from '../../core/work.ts';
import { AGENT_PAGE_SIZE, type AgentPage, listTasks } from '../../tasks/list.ts';
import { type OwnerRecord, scopeNeeded } from '../../tasks/owners.ts';
import { type Aliases, restoreChosenIds } from '../../tasks/ownership.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { Upstream } from '../../upstream/upstream.ts';
import { replyHeaders, replyTrailers } from '../http/headers.ts';
import { publishFiles } from '../owned-files.ts';
import { type AuthorizedCall, reauthorize } from '../steps/authorize.ts';
import type { OutgoingCall } from '../steps/rewrite.ts';
import type { AgentSide } from '../targets/target.ts';
import { restoreInError, restoreInTrailers } from './agent-errors.ts';
import { badReply } from './errors.ts';
import { type AgentReply, fetchReply } from './fetch-reply.ts';
import { destinationAt } from './forwarder.ts';

interface Source {
  readonly upstream: Upstream;
  readonly instance: string | undefined;
}

interface ListedTask extends PageEntry {
  readonly record: OwnerRecord | undefined;
}

interface TaskToShow {
  readonly event: TaskEvent;
  readonly record: OwnerRecord | undefined;
  readonly aliases: Aliases;
}

/** Tells a caller that `totalSize` leaves out tasks that could not be counted. */
const LOWER_BOUND = { 'x-a2a-total-size': 'at-least' };

/** Thrown to end a listing with the agent's own error. */
class AgentError {
  constructor(readonly reply: AgentReply) {}
}

/** Answers ListTasks with only the tasks that the caller may see, collected from the agent's pages. */
export class TaskList {
  /** Each instance that may have tasks, by a name that sorts the same on every replica. */
  readonly #sources = new Map<string, Source>();
  /** The latest page. The answer is built from it, so that it has the caller's JSON-RPC id. */
  #lastPage: AgentReply | undefined;
  #isInstanceDown = false;

  constructor(
    private readonly call: AuthorizedCall,
    private readonly agentSide: AgentSide,
    private readonly outgoing: OutgoingCall,
    private readonly page: NonNullable<Call['page']>,
  ) {
    for (const [index, upstream] of call.agent.connection.upstreams().entries()) {
      const all = upstream.instances();
      const healthy = all.flatMap(({ id, healthy }) => (healthy ? id : []));
      this.#isInstanceDown ||= all.length > 1 && healthy.length < all.length;
      for (const instance of all.length > 1 && healthy.length > 0 ? healthy : [undefined]) {
        this.#sources.set(`${index} ${instance ?? ''}`, { upstream, instance });
      }
    }
  }

  async run(): Promise<void> {
    const { context, agent, caller } = this.call;
    const { request, services, snapshot } = context;
    const { size, token } = this.page;
    const reader = `${caller.id} ${agent.name}`;
    // The request is sent again for each page, and there may be many.
    request.holdings.retain(Number.POSITIVE_INFINITY);
    request.checkEverySecond(() => reauthorize(this.call, 'read'));
    try {
      const { tasks, total, partial, next } = await listTasks({
        size,
        from: token ? await services.cursors.open(token, reader) : undefined,
        sources: [...this.#sources.keys()].toSorted(),
        maxScanned: snapshot.config.limits.listScan,
        fetch: (source, from) => this.#fetchPage(source, from),
      });
      const nextPageToken = next ? await services.cursors.seal(next, reader) : '';
      await this.#answer({ tasks, nextPageToken, pageSize: size, totalSize: total }, partial || this.#isInstanceDown);
    } catch (error) {
      if (!(error instanceof AgentError)) throw error;
      request.record.outcome = 'agent_error';
      await this.#relayError(error.reply);
    }
  }

  async #fetchPage(source: string, token: string): Promise<AgentPage> {
    const { context, agent } = this.call;
    const { decoded: request, headers } = this.outgoing;
    const { upstream = agent.connection.main, instance } = this.#sources.get(source) ?? {};
    const to = destinationAt(agent, upstream, this.agentSide);
    const edits: Edit[] = [...this.outgoing.edits, { path: this.page.sizePath, value: AGENT_PAGE_SIZE }];
    if (token || this.page.token) edits.push({ path: this.page.tokenPath, value: token });
    const message = { ...request.encode(to.endpoint, edits), headers, instance, caller: this.call.caller.caller };

    this.#lastPage = undefined;
    const agentRequest = { to, operation: request.call.operation, message };
    const reply = await fetchReply(context.request, context.snapshot.config, agentRequest, this.agentSide.dialect);
    const { decoded } = reply;
    if (reply.failed) throw new AgentError(reply);
    const page = decoded && (await this.#run(readTaskPage(decoded.result, decoded.path)));
    if (!decoded || !page) throw badReply(agent.name, reply.status, new Error('it holds no list of tasks'));
    this.#lastPage = reply;

    const visible = new Map<string, ListedTask>();
    await inBatches(page.tasks, context.request, async (batch) => {
      for (const task of await this.#selectVisible(batch, { upstream, instance })) visible.set(task.id, task);
    });
    const take = (ids: readonly string[]): Promise<RawValue[]> =>
      this.#take(
        decoded,
        ids.flatMap((id) => visible.get(id) ?? []),
      );
    return { ids: [...visible.keys()], scanned: page.size, next: page.next, take };
  }

  async #selectVisible(tasks: readonly PageEntry[], { upstream, instance }: Source): Promise<ListedTask[]> {
    const { context, agent, caller } = this.call;
    const { tenant } = this.outgoing.decoded.call;
    const records = await agent.owners.find(tasks.map((task) => agent.owners.key('task', tenant, task.id)));
    const asked = new Set([...this.#sources.values()].map((source) => source.instance));
    const visible: ListedTask[] = [];
    for (const [index, task] of tasks.entries()) {
      const record = records[index];
      // Another upstream may have given the same id to another caller's task.
      if (record && agent.connection.upstreamFor(record.skill) !== upstream) continue;
      // Instances that share a database all list every task, so each task is taken from the instance that made it.
      if (record?.instance && record.instance !== instance && asked.has(record.instance)) continue;
      const granted = caller.taskScope(context.snapshot, agent, 'read', record?.skill);
      if (scopeCovers(granted, scopeNeeded(caller.caller, record))) visible.push({ ...task, record });
    }
    return visible;
  }

  /** The encoded tasks, as the caller should get them. */
  async #take(reply: DecodedResponse, wanted: readonly ListedTask[]): Promise<RawValue[]> {
    const { context, agent } = this.call;
    const events = await this.#run(this.#read(wanted));
    // A task's tokens are charged however its result is collected.
    await Promise.all(events.map(({ event }) => context.snapshot.quotas.observeTask(agent.name, event)));
    const edits: Edit[][] = [];
    for (const { event, record, aliases } of events) {
      edits.push(await publishFiles(agent, event.files, record, context.request), restoreChosenIds(event.ids, aliases));
    }
    const items = await this.#run(this.#slice(reply, edits.flat()));
    // Copied, since a slice would keep the whole page in memory.
    const taken = wanted.flatMap(({ index }) => items[index] ?? []).map((item) => Buffer.from(item));
    context.request.holdings.retain(taken.reduce((bytes, item) => bytes + item.length, 0));
    return taken;
  }

  *#read(tasks: readonly ListedTask[]): Work<TaskToShow[]> {
    const { agent, caller } = this.call;
    const events: TaskToShow[] = [];
    for (const { read, record } of tasks) {
      const aliases = new Map<string, string>();
      if (record?.owner === caller.id && record.context && record.chosenContext)
        aliases.set(record.context, record.chosenContext);
      events.push({
        event: yield* read({ usageFields: agent.usageFields, wantsId: (id) => aliases.has(id) }),
        record,
        aliases,
      });
      yield;
    }
    return events;
  }

  *#slice({ document, path }: DecodedResponse, edits: readonly Edit[]): Work<RawValue[]> {
    const edited = edits.length > 0 ? yield* this.#reread(document, edits) : document;
    return yield* edited.slice([...path, 'tasks']);
  }

  /** The agent's own result is emptied first, since any of its fields may reveal other callers' tasks. */
  async #answer(fields: Readonly<Record<string, Edit['value']>>, partial: boolean): Promise<void> {
    const last = this.#lastPage;
    if (!last?.decoded || !last.frame)
      throw badReply(this.call.agent.name, 0, new Error('no instance was left to ask'));
    const { document, path } = last.decoded;
    const empty = await this.#run(
      this.#reread(document, [{ path, value: CLIENT_CODECS[this.agentSide.dialect.binding].empty }]),
    );
    const body = await this.#run(
      empty.edit(Object.entries(fields).map(([name, value]) => ({ path: [...path, name], value }))),
    );
    const headers = { ...safeHeaders(last.headers), ...(partial && LOWER_BOUND) };
    const trailers = last.trailers && { 'grpc-status': '0' };
    return this.#send({ ...last, headers, trailers }, last.framing.replace(last.frame, body));
  }

  async #relayError(reply: AgentReply): Promise<void> {
    const { aliases } = this.call.ownership;
    const { headers, trailers, frame, framing, decoded } = reply;
    const restored = decoded?.failed ? await this.#run(restoreInError(decoded.document, aliases)) : undefined;
    return this.#send(
      trailers ? { ...reply, headers: safeHeaders(headers), trailers: restoreInTrailers(trailers, aliases) } : reply,
      frame && restored ? framing.replace(frame, restored) : frame?.bytes,
    );
  }

  *#reread(document: Document, edits: readonly Edit[]): Work<Document> {
    const { dialect } = this.agentSide;
    const { operation } = this.outgoing.decoded.call;
    const bytes = yield* document.edit(edits);
    return (yield* CLIENT_CODECS[dialect.binding].decodeResponse(bytes, 200, operation, dialect)).document;
  }

  /** A page that is over one of the readers' limits is the agent's fault. */
  async #run<T>(work: Work<T>): Promise<T> {
    try {
      return await paced(work, this.call.context.request);
    } catch (error) {
      throw error instanceof RangeError ? badReply(this.call.agent.name, 200, error) : error;
    }
  }

  async #send({ status, headers, trailers }: AgentReply, bytes: Buffer | undefined): Promise<void> {
    const { request } = this.call.context;
    const { response } = request;
    request.throwIfAborted();
    if (!trailers) return response.send(status, [...replyHeaders(headers), 'cache-control', 'no-store'], bytes ?? '');
    response.begin('grpc', status, replyHeaders(headers));
    if (bytes) await response.write(bytes);
    response.end(undefined, replyTrailers(trailers));
  }
}

/** Any other header, such as a count or an ETag, may be about everyone's tasks. */
function safeHeaders(headers: ReplyHeaders): ReplyHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => /^(content-type$|a2a-)/.test(name)));
}
