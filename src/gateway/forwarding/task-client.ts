import { isTerminal } from '../../a2a/call.ts';
import type { Endpoint } from '../../a2a/card.ts';
import { wireMethod } from '../../a2a/operations.ts';
import { readTaskEvent, type TaskEvent } from '../../a2a/read-reply.ts';
import { pick } from '../../a2a/unparsed.ts';
import { ANONYMOUS_PRINCIPAL } from '../../authn/principal.ts';
import { CLIENT_CODECS } from '../../bindings/codecs.ts';
import { orgOf } from '../../core/caller.ts';
import { SECOND } from '../../core/clock.ts';
import { GRPC_CODES, REASONS } from '../../core/refusal.ts';
import { paced, type Work } from '../../core/work.ts';
import type { OwnerRecord } from '../../tasks/owners.ts';
import { partyOf } from '../capacity/party.ts';
import type { RequestContext } from '../context.ts';
import { InFlightRequest } from '../in-flight.ts';
import type { Agent } from '../snapshot.ts';
import { identityHeaders } from '../steps/rewrite.ts';
import { type AgentReply, fetchReply } from './fetch-reply.ts';
import { destinationAt } from './forwarder.ts';

/** Short, because a caller is waiting to learn whether it may start another task. */
const HAS_ENDED_TIMEOUT_MS = 2 * SECOND;

interface Task {
  readonly id: string;
  readonly record: OwnerRecord;
  readonly endpoint: Endpoint;
}

interface TaskAnswer {
  readonly event: TaskEvent | undefined;
  readonly isNotFound: boolean;
}

/** The calls that the gateway itself makes about a task, on behalf of the task's owner. Each has an audit line. */
export class AgentTaskClient {
  constructor(
    private readonly context: RequestContext,
    private readonly agent: Agent,
  ) {}

  /** Returns whether the agent says that the task has ended. */
  async cancel(task: Task, timeoutMs?: number): Promise<boolean> {
    const { event } = await this.#call('CancelTask', task, timeoutMs);
    if (event) await this.context.snapshot.quotas.observeTask(this.agent.name, event);
    return isTerminal(event?.state);
  }

  /** A task that the agent no longer knows has ended too. One that is over its budget is cancelled. */
  async hasEnded(id: string): Promise<boolean> {
    const { owners, endpoints, name } = this.agent;
    const records = await owners.findTask(endpoints, id);
    const index = records.findIndex(Boolean);
    const [record, endpoint] = [records[index], endpoints[index]];
    if (!record || !endpoint) return true;

    const task = { id, record, endpoint };
    const { event, isNotFound } = await this.#call('GetTask', task, HAS_ENDED_TIMEOUT_MS);
    if (!event) return isNotFound;
    const overBudget = await this.context.snapshot.quotas.observeTask(name, event);
    return isTerminal(event.state) || (overBudget !== undefined && this.cancel(task, HAS_ENDED_TIMEOUT_MS));
  }

  async #call(name: 'GetTask' | 'CancelTask', task: Task, timeoutMs: number | undefined): Promise<TaskAnswer> {
    const { context, agent } = this;
    const { inFlight, clock, audit } = context.services;
    const { id: taskId, endpoint } = task;
    const { owner, skill, instance } = task.record;
    const caller = { id: owner, org: orgOf(owner), external: false };
    const request = new InFlightRequest(
      inFlight,
      clock(),
      partyOf({ ...caller, id: `the gateway for ${owner}` }, '', agent.name),
    );
    const { record } = request;
    const { binding, version } = endpoint;
    Object.assign(record, { initiator: 'gateway', agent: agent.name, caller: owner, org: caller.org });
    Object.assign(record, { operation: name, binding, version, skill, taskId });
    try {
      request.holdings.admit();
      request.holdings.takeSlot(context.snapshot.config.limits, name === 'CancelTask');
      const to = destinationAt(agent, agent.connection.upstreamFor(skill), { endpoint, dialect: endpoint });
      const encoded = CLIENT_CODECS[binding].encodeTaskRequest(name, to.endpoint ?? endpoint, taskId);
      const identity = await identityHeaders(context, agent, { ...ANONYMOUS_PRINCIPAL, caller }, skill);
      const message = { ...encoded, headers: [...encoded.headers, 'x-request-id', record.id, ...identity], instance };
      const { operation } = wireMethod(name, endpoint);
      const reply = await fetchReply(request, context.snapshot.config, { to, operation, message, timeoutMs }, endpoint);
      const answer = await paced(readAnswer(reply, endpoint, agent), request);
      Object.assign(record, { status: reply.status, taskState: answer.event?.state });
      if (reply.failed) record.outcome = 'agent_error';
      return answer;
    } catch (error) {
      throw request.fail(error);
    } finally {
      request.close();
      audit.write(request.finish());
    }
  }
}

function* readAnswer(reply: AgentReply, endpoint: Endpoint, { usageFields }: Agent): Work<TaskAnswer> {
  const { decoded } = reply;
  const event =
    decoded && !decoded.failed ? yield* readTaskEvent(decoded.result, decoded.path, { usageFields }) : undefined;
  return { event, isNotFound: !event && (yield* isTaskNotFound(reply, endpoint)) };
}

function* isTaskNotFound({ status, trailers, decoded }: AgentReply, { binding }: Endpoint): Work<boolean> {
  if (binding === 'grpc') return trailers?.['grpc-status'] === String(GRPC_CODES.NOT_FOUND);
  if (binding === 'rest') return status === 404;
  const envelope = yield* pick(decoded?.document.value, ['error']);
  return (yield* pick(envelope?.error, ['code']))?.code === REASONS.task_not_found.jsonRpc;
}
