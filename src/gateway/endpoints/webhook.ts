import { JsonDocument } from '../../a2a/json.ts';
import { readTaskEvent, refsIn } from '../../a2a/read-reply.ts';
import { hasValidCredential } from '../../config/registry.ts';
import { isObject } from '../../core/json.ts';
import { couldAllow } from '../../policy/decide.ts';
import { restoreChosenIds } from '../../tasks/ownership.ts';
import type { WebhookOwner } from '../../tasks/webhooks.ts';
import type { Context } from '../context.ts';
import type { Inbound } from '../http/request.ts';
import { publishFiles } from '../owned-files.ts';
import type { Agent } from '../snapshot.ts';

/** `/hooks/<id>`: an agent's push notification, on its way to a caller's webhook. */
export async function serveHook(inbound: Inbound, id: string, context: Context): Promise<void> {
  const { method, query, headers, record, config } = inbound;
  const body = (): Promise<Buffer> => inbound.readBody(config.limits.replyBytes);
  const reply = await context.webhooks.deliver(
    id,
    { method, query, headers, body },
    {
      stillAllowed({ caller, agent, skill, foreignTask }) {
        const { config, policy, agents } = context.current();
        const known = config.registry.caller(caller);
        if (!known || !agents.has(agent)) return false;
        Object.assign(record, { agent, caller, org: known.org });
        const question = { agent, action: 'push', skill, tasks: foreignTask?.reach } as const;
        return hasValidCredential(known, context.clock()) && couldAllow(policy.index, known, question);
      },
      restore: (owner, sent) => readNotification(context, owner, sent),
    },
  );
  if (reply.status >= 300) record.outcome = 'agent_error';
  return inbound.reply.send(reply.status, Object.entries(reply.headers).flat(), reply.body);
}

/** Counts a notification's tokens, and gives it the ids that its receiver chose, and the file URLs that it can reach. */
async function readNotification(
  { snapshot, quotas }: Context,
  { agent: name, caller, skill, foreignTask }: WebhookOwner,
  body: Buffer,
): Promise<Buffer> {
  let document: JsonDocument;
  try {
    document = JsonDocument.parse(body);
  } catch {
    // A2A does not say what a notification holds.
    return body;
  }
  const { value } = document;
  const report = readTaskEvent(value, []) ?? (isObject(value) ? readTaskEvent(value.result, ['result']) : undefined);
  const agent = snapshot.agents.get(name);
  if (!agent || !report) return body;
  const owner = foreignTask ? foreignTask.owner : caller;
  // Whoever learns a relay URL can post to it, and must not be able to run up the tokens of others.
  if (await owns(agent, owner, report.taskId)) await quotas.observeTask(name, report);

  const { ids, files } = refsIn(report);
  const unique = [...new Set(ids.map((site) => site.value))];
  const records = await agent.owners.find(unique.map((id) => agent.owners.key('alias', '', id)));
  const aliases = unique.flatMap((id, index) => {
    const alias = records[index];
    return alias?.owner === caller && alias.chosen !== undefined ? [[id, alias.chosen] as const] : [];
  });
  const published = await publishFiles(agent, files, owner === undefined ? undefined : { owner, skill });
  const edits = [...restoreChosenIds(ids, new Map(aliases)), ...published];
  return edits.length > 0 ? document.edit(edits) : body;
}

/** A notification does not say which tenant its task is in. */
async function owns({ owners, endpoints }: Agent, owner: string | undefined, taskId = ''): Promise<boolean> {
  const tenants = new Set(endpoints.map(({ tenant = '' }) => tenant));
  const records = await owners.find([...tenants].map((tenant) => owners.key('task', tenant, taskId)));
  return records.some((record) => record && record.owner === owner);
}
