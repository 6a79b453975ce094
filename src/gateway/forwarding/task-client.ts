import { isTerminal } from '../../a2a/call.ts';
import type { Endpoint } from '../../a2a/card.ts';
import { wireMethod } from '../../a2a/operations.ts';
import { readTaskEvent, type TaskEvent } from '../../a2a/read-reply.ts';
import type { Principal } from '../../authn/principal.ts';
import { CLIENT_CODECS } from '../../bindings/codecs.ts';
import { orgOf } from '../../core/caller.ts';
import { SECOND } from '../../core/clock.ts';
import { isObject } from '../../core/json.ts';
import { GRPC_CODES, REASONS } from '../../core/refusal.ts';
import type { OwnerRecord } from '../../tasks/owners.ts';
import type { Context } from '../context.ts';
import type { Agent } from '../snapshot.ts';
import { addIdentity } from '../steps/rewrite.ts';
import { type Answer, ask } from './forwarder.ts';

/** A caller is waiting to hear whether it may start another task. */
const HAS_ENDED_MS = 2 * SECOND;

interface Task {
  readonly id: string;
  readonly owned: OwnerRecord;
  readonly endpoint: Endpoint;
}

/** Calls of the gateway's own about a task, made in its owner's name. */
export class Errands {
  constructor(
    private readonly agent: Agent,
    private readonly context: Context,
  ) {}

  /** Returns whether the agent says that the task has ended. */
  async cancel(task: Task, timeoutMs = this.context.snapshot.config.timeouts.reply): Promise<boolean> {
    const report = reportIn(await this.#call('CancelTask', task, timeoutMs));
    if (report) await this.context.quotas.observeTask(this.agent.name, report);
    return isTerminal(report?.state);
  }

  /** A task that the agent no longer knows has ended too. */
  async hasEnded(id: string): Promise<boolean> {
    const { owners, endpoints } = this.agent;
    const records = await owners.find(endpoints.map(({ tenant = '' }) => owners.key('task', tenant, id)));
    const index = records.findIndex(Boolean);
    const [owned, endpoint] = [records[index], endpoints[index]];
    if (!owned || !endpoint) return true;

    const task = { id, owned, endpoint };
    const answer = await this.#call('GetTask', task, HAS_ENDED_MS);
    const report = reportIn(answer);
    if (report) {
      const overBudget = await this.context.quotas.observeTask(this.agent.name, report);
      return isTerminal(report.state) || (overBudget !== undefined && this.cancel(task, HAS_ENDED_MS));
    }
    const { status, trailers, payload } = answer;
    const error = isObject(payload?.document.value) ? payload.document.value.error : undefined;
    return (
      trailers?.['grpc-status'] === String(GRPC_CODES.NOT_FOUND) ||
      (endpoint.binding === 'rest' ? status === 404 : isObject(error) && error.code === REASONS.task_not_found.jsonRpc)
    );
  }

  async #call(name: 'GetTask' | 'CancelTask', { id, owned, endpoint }: Task, timeoutMs: number): Promise<Answer> {
    const { link, name: agent } = this.agent;
    const to = link.destination(link.upstreamFor(owned.skill), endpoint);
    const composed = CLIENT_CODECS[endpoint.binding].encodeTaskRequest(name, to.endpoint, id);
    const headers = await addIdentity(
      [...composed.headers],
      absent(owned.owner),
      this.agent,
      owned.skill,
      this.context,
    );
    const request = { ...composed, headers, grpcPort: to.grpcPort, instance: owned.instance };
    const { operation } = wireMethod(name, endpoint);
    const maxBytes = this.context.snapshot.config.limits.replyBytes;
    return ask({ agent, operation, to, request, timeoutMs, maxBytes });
  }
}

function reportIn({ payload }: Answer): TaskEvent | undefined {
  return payload && !payload.failed ? readTaskEvent(payload.result, payload.path) : undefined;
}

/** The owner of a task, who is not here to show a credential. */
function absent(id: string): Principal {
  return {
    caller: { id, org: orgOf(id), external: false },
    scopes: new Set(),
    claims: {},
    credential: 'none',
    unmet: () => undefined,
  };
}
