import { JsonDocument } from '../../a2a/json.ts';
import { readTaskEvent, type TaskEvent } from '../../a2a/read-reply.ts';
import { pick } from '../../a2a/unparsed.ts';
import { hasValidCredential } from '../../config/registry.ts';
import { orgOf } from '../../core/caller.ts';
import { Refusal } from '../../core/refusal.ts';
import { inBatches, paced, type Work } from '../../core/work.ts';
import { couldAllow } from '../../policy/decide.ts';
import { restoreChosenIds } from '../../tasks/ownership.ts';
import type { WebhookOwner } from '../../tasks/webhooks.ts';
import { partyOf } from '../capacity/party.ts';
import type { RequestContext } from '../context.ts';
import { publishFiles, refuseAgentAddress } from '../owned-files.ts';
import type { Agent } from '../snapshot.ts';

/** An event is about one task in one context, and those ids come first. Each distinct id costs a look-up in the store. */
const MAX_DISTINCT_IDS = 100;

interface Notification {
  readonly document: JsonDocument;
  readonly event: TaskEvent;
  readonly distinctIds: ReadonlySet<string>;
}

/** `/hooks/<id>`: relays an agent's push notification to a caller's webhook. */
export async function serveWebhook(context: RequestContext, id: string): Promise<void> {
  const { request, snapshot, services } = context;
  const { method, query, record } = request;
  const { config, policy, agents } = snapshot;
  record.operation = 'PushNotification';
  const headers = { ...request.headers, traceparent: record.traceparent };
  const body = ({ caller, agent }: WebhookOwner): Promise<Buffer> => {
    // A notification counts as its receiver's, apart from that caller's own calls.
    const party = partyOf({ id: caller, org: orgOf(caller) }, '', `${agent}'s webhooks`);
    const refusal = request.admit(party, config.limits, Number.POSITIVE_INFINITY);
    return refusal ? Promise.reject(refusal) : context.readBody(config.limits.replyBytes);
  };
  const reply = await snapshot.webhooks.deliver(
    id,
    { method, query, headers, body },
    {
      stillAllowed({ caller, agent, skill, foreignTask }) {
        context.requireLatest();
        const entry = config.registry.caller(caller);
        if (!entry || !agents.has(agent)) return false;
        Object.assign(record, { agent, caller, org: entry.org });
        const access = { agent, action: 'push', skill, tasks: foreignTask?.reach } as const;
        return hasValidCredential(entry, services.clock()) && couldAllow(policy.index, entry, access);
      },
      restore: (owner, sent) => readNotification(context, owner, sent),
      async checkSigned({ agent: name }, sent) {
        const agent = agents.get(name);
        const parsed = agent && (await paced(parseNotification(sent, agent), request));
        if (agent && parsed) await inBatches(parsed.event.files, request, (files) => refuseAgentAddress(agent, files));
      },
    },
  );
  if (reply.status >= 300) record.outcome = 'agent_error';
  return request.response.send(reply.status, Object.entries(reply.headers).flat(), reply.body);
}

/** Counts a notification's tokens, restores the ids that the caller chose, and points file URLs at the gateway. */
async function readNotification(
  { snapshot: { agents, quotas }, request }: RequestContext,
  { agent: name, caller, skill, foreignTask }: WebhookOwner,
  body: Buffer,
): Promise<Buffer> {
  const agent = agents.get(name);
  const parsed = agent && (await paced(parseNotification(body, agent), request));
  if (!agent || !parsed) return body;
  const { document, event } = parsed;
  const owner = foreignTask ? foreignTask.owner : caller;
  // Whoever learns a relay URL can post to it, and must not be able to charge tokens to other callers' tasks.
  const tasks = await agent.owners.findTask(agent.endpoints, event.taskId ?? '');
  if (tasks.some((task) => task && task.owner === owner)) await quotas.observeTask(name, event);

  const { ids, files } = event;
  const unique = [...parsed.distinctIds];
  const records = await agent.owners.find(unique.map((id) => agent.owners.key('alias', '', id)));
  const aliases = unique.flatMap((id, index) => {
    const alias = records[index];
    return alias?.owner === caller && alias.chosen !== undefined ? [[id, alias.chosen] as const] : [];
  });
  const published = await publishFiles(agent, files, owner === undefined ? undefined : { owner, skill }, request);
  const edits = [...restoreChosenIds(ids, new Map(aliases)), ...published];
  return edits.length > 0 ? paced(document.edit(edits), request) : body;
}

/** Returns `undefined` if the body is not a task event. A2A does not say what a notification holds. */
function* parseNotification(body: Buffer, { usageFields }: Agent): Work<Notification | undefined> {
  const distinctIds = new Set<string>();
  const wantsId = (id: string): boolean =>
    (distinctIds.size < MAX_DISTINCT_IDS ? distinctIds.add(id) : distinctIds).has(id);
  try {
    const document = yield* JsonDocument.parse(body);
    const event =
      (yield* readTaskEvent(document.value, [], { usageFields, wantsId })) ??
      (yield* readTaskEvent((yield* pick(document.value, ['result']))?.result, ['result'], { usageFields, wantsId }));
    return event && { document, event, distinctIds };
  } catch (error) {
    if (error instanceof RangeError) throw new Refusal('too_large', `the notification is refused: ${error.message}`);
    return undefined;
  }
}
