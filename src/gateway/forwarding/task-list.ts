import type { Call } from '../../a2a/call.ts';
import type { Edit, RawValue } from '../../a2a/document.ts';
import { readTaskPage, refsIn, type TaskEvent } from '../../a2a/read-reply.ts';
import type { DecodedResponse } from '../../bindings/binding.ts';
import { CLIENT_CODECS } from '../../bindings/codecs.ts';
import { isObject } from '../../core/json.ts';
import { scopeCovers } from '../../core/task-scope.ts';
import { AGENT_PAGE_SIZE, type AgentPage, listTasks } from '../../tasks/list.ts';
import { type OwnerRecord, scopeNeeded } from '../../tasks/owners.ts';
import { restoreChosenIds } from '../../tasks/ownership.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { Upstream } from '../../upstream/upstream.ts';
import type { Admitted, CheckedRequest, Passage } from '../call/passage.ts';
import { replyHeaders, replyTrailers } from '../http/headers.ts';
import { publishFiles } from '../owned-files.ts';
import { restoreInError, restoreInTrailers } from './agent-errors.ts';
import { badReply } from './errors.ts';
import { type Answer, ask } from './forwarder.ts';

interface Source {
  readonly upstream: Upstream;
  readonly instance: string | undefined;
}

interface Listed {
  readonly report: TaskEvent;
  readonly index: number;
  readonly owned: OwnerRecord | undefined;
}

/** Tells a caller that `totalSize` leaves out tasks that could not be counted. */
const LOWER_BOUND = { 'x-a2a-total-size': 'at-least' };

/** Thrown to end a listing with the agent's own error. */
class AgentError {
  constructor(readonly answer: Answer) {}
}

/** Answers ListTasks with the caller's tasks alone, gathered from the agent's pages. */
export class TaskList {
  sent = false;
  /** Each place that may hold tasks, by a name that sorts the same on every replica. */
  readonly #sources = new Map<string, Source>();
  #last: Answer | undefined;
  #instanceDown = false;

  constructor(
    private readonly passage: Passage,
    private readonly admitted: Admitted,
    private readonly page: NonNullable<Call['page']>,
  ) {
    for (const [index, upstream] of passage.agent.link.upstreams().entries()) {
      const all = upstream.instances();
      const healthy = all.flatMap(({ id, healthy }) => (healthy ? id : []));
      this.#instanceDown ||= all.length > 1 && healthy.length < all.length;
      for (const instance of all.length > 1 && healthy.length > 0 ? healthy : [undefined]) {
        this.#sources.set(`${index} ${instance ?? ''}`, { upstream, instance });
      }
    }
  }

  async run(request: CheckedRequest): Promise<void> {
    const { inbound, agent, visitor, context } = this.passage;
    const { size, token } = this.page;
    const reader = `${visitor.caller.id} ${agent.name}`;
    try {
      const { tasks, total, partial, next } = await listTasks({
        size,
        from: token ? await context.cursors.open(token, reader) : undefined,
        sources: [...this.#sources.keys()].toSorted(),
        maxScanned: inbound.config.limits.listScan,
        fetch: (source, from) => this.#fetch(request, source, from),
      });
      const nextPageToken = next ? await context.cursors.seal(next, reader) : '';
      const fields = { tasks, nextPageToken, pageSize: size, totalSize: total };
      await this.#answer(request.call, fields, partial || this.#instanceDown);
    } catch (error) {
      if (!(error instanceof AgentError)) throw error;
      inbound.record.outcome = 'agent_error';
      await this.#relayError(error.answer);
    }
  }

  #relayError(answer: Answer): Promise<void> {
    const { aliases } = this.admitted.holding;
    const { headers, trailers, frame, framing, payload } = answer;
    const restored = payload?.failed ? restoreInError(payload.document, aliases) : undefined;
    return this.#send(
      trailers ? { ...answer, headers: ownHeaders(headers), trailers: restoreInTrailers(trailers, aliases) } : answer,
      frame && restored ? framing.replace(frame, restored) : frame?.bytes,
    );
  }

  async #fetch({ decoded, call, headers }: CheckedRequest, source: string, token: string): Promise<AgentPage> {
    const { inbound, agent } = this.passage;
    const { upstream = agent.link.main, instance } = this.#sources.get(source) ?? {};
    const to = agent.link.destination(upstream, this.admitted.endpoint);
    const edits: Edit[] = [...this.admitted.holding.edits, { path: this.page.sizePath, value: AGENT_PAGE_SIZE }];
    if (token || this.page.token) edits.push({ path: this.page.tokenPath, value: token });
    const request = { ...decoded.outgoing(to.endpoint, edits), headers, grpcPort: to.grpcPort, instance };
    const { timeouts, limits } = inbound.config;

    inbound.throwIfInterrupted();
    const onSent = (): void => void (this.sent = true);
    const question = { agent: agent.name, operation: call.operation, to, request, onSent };
    const answer = await ask({ ...question, timeoutMs: timeouts.reply, maxBytes: limits.replyBytes });
    const { payload, status, trailers } = answer;
    if (payload?.failed || (trailers?.['grpc-status'] ?? '0') !== '0') throw new AgentError(answer);
    if (!isObject(payload?.result)) throw badReply(agent.name, status, new Error('it holds no list of tasks'));
    this.#last = answer;

    const { tasks, next } = readTaskPage(payload.result, payload.path);
    const listed = await this.#visible(tasks, call.tenant, { upstream, instance });
    const take = (ids: readonly string[]): Promise<RawValue[]> =>
      this.#take(
        call,
        payload,
        ids.flatMap((id) => listed.get(id) ?? []),
      );
    return { ids: [...listed.keys()], scanned: tasks.length, next, take };
  }

  async #visible(
    tasks: readonly (TaskEvent | undefined)[],
    tenant: string,
    { upstream, instance }: Source,
  ): Promise<Map<string, Listed>> {
    const { agent, visitor, context } = this.passage;
    const records = await agent.owners.find(tasks.map((task) => agent.owners.key('task', tenant, task?.taskId ?? '')));
    const asked = new Set([...this.#sources.values()].map((source) => source.instance));
    const listed = new Map<string, Listed>();
    for (const [index, report] of tasks.entries()) {
      const owned = records[index];
      // Another upstream may have given the same id to someone else's task.
      if (owned && agent.link.upstreamFor(owned.skill) !== upstream) continue;
      // Instances that share a database all list every task, so each is taken from the one that made it.
      if (report?.taskId === undefined || (owned?.instance && owned.instance !== instance && asked.has(owned.instance)))
        continue;
      const granted = visitor.reachOf(agent, 'read', owned?.skill, context.snapshot);
      if (scopeCovers(granted, scopeNeeded(visitor.caller, owned))) listed.set(report.taskId, { report, index, owned });
    }
    return listed;
  }

  async #take(call: Call, { document, path }: DecodedResponse, wanted: readonly Listed[]): Promise<RawValue[]> {
    const { agent, visitor, context } = this.passage;
    // A task's tokens count however its result is collected.
    await Promise.all(wanted.map(({ report }) => context.quotas.observeTask(agent.name, report)));
    const edits: Edit[] = [];
    for (const { report, owned } of wanted) {
      const { ids, files } = refsIn(report);
      edits.push(...(await publishFiles(agent, files, owned)));
      if (owned?.owner !== visitor.caller.id || !owned.context || !owned.chosenContext) continue;
      edits.push(...restoreChosenIds(ids, new Map([[owned.context, owned.chosenContext]])));
    }
    const shown = edits.length > 0 ? this.#open(call, document.edit(edits)).document : document;
    const items = shown.slice([...path, 'tasks']);
    return wanted.flatMap(({ index }) => items[index] ?? []);
  }

  /** The agent's own reply is emptied first, since any of its fields may speak of other callers' tasks. */
  #answer(call: Call, fields: Readonly<Record<string, Edit['value']>>, partial: boolean): Promise<void> {
    const last = this.#last;
    if (!last?.payload || !last.frame)
      throw badReply(this.passage.agent.name, 0, new Error('no instance was left to ask'));
    const { document, path } = last.payload;
    const empty = this.#open(call, document.edit([{ path, value: CLIENT_CODECS[call.dialect.binding].empty }]));
    const body = empty.document.edit(Object.entries(fields).map(([name, value]) => ({ path: [...path, name], value })));
    const headers = { ...ownHeaders(last.headers), ...(partial && LOWER_BOUND) };
    return this.#send(
      { ...last, headers, trailers: last.trailers && { 'grpc-status': '0' } },
      last.framing.replace(last.frame, body),
    );
  }

  #open({ dialect, operation }: Call, bytes: Buffer): DecodedResponse {
    return CLIENT_CODECS[dialect.binding].decodeResponse(bytes, 200, operation, dialect);
  }

  async #send({ status, headers, trailers }: Answer, bytes: Buffer | undefined): Promise<void> {
    const { reply } = this.passage.inbound;
    if (!trailers) return reply.send(status, [...replyHeaders(headers), 'cache-control', 'no-store'], bytes ?? '');
    reply.begin('grpc', status, replyHeaders(headers));
    if (bytes) await reply.write(bytes);
    reply.end(undefined, replyTrailers(trailers));
  }
}

/** Any other header, such as a count or an ETag, may be about everyone's tasks. */
function ownHeaders(headers: ReplyHeaders): ReplyHeaders {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => /^(content-type$|a2a-)/.test(name)));
}
