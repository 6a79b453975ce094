import type { MessageContent } from '../a2a/call.ts';
import type { Edit } from '../a2a/document.ts';
import type { EventRefs } from '../a2a/read-reply.ts';
import { Refusal } from '../core/refusal.ts';
import { scopeCovers } from '../core/task-scope.ts';
import type { StoreWrite } from '../store/store.ts';
import { type OwnerRecord, scopeNeeded } from '../tasks/owners.ts';
import type { Passage } from './call/passage.ts';
import type { Agent } from './snapshot.ts';

const mentionKey = ({ owners }: Agent, owner: string, mention: string): string =>
  owners.key('mention', '', `${owner} ${mention}`);

/** Records the agent's files that a message speaks of, so that having the agent repeat one does not make it one's own. */
export function recordMentions({ inbound, agent }: Passage, content: MessageContent, owner: string): StoreWrite[] {
  const mentions = agent.files.mentionsIn(content);
  const most = inbound.config.limits.references;
  if (mentions.length > most) {
    throw new Refusal('too_large', `the message names more than ${most} files of ${agent.name} (limits.references)`);
  }
  return mentions.map((mention) => agent.owners.put(mentionKey(agent, owner, mention), { owner }));
}

async function claimFile(
  agent: Agent,
  url: string,
  target: string,
  { owner, skill, instance }: OwnerRecord,
): Promise<void> {
  const { files, owners } = agent;
  const keys = files.mentionsIn(url).map((mention) => mentionKey(agent, owner, mention));
  const mentions = await owners.find(keys);
  for (const [index, key] of keys.entries()) if (mentions[index]) owners.touch(key, mentions[index]);
  // A URL that spells its route in some other way would not have been noticed in a message.
  if (mentions.length === 0 || mentions.some(Boolean)) return;
  await owners.claim(owners.key('file', '', target), { owner, skill, instance });
}

/** Points the agent's file URLs at the gateway, once each file is recorded as belonging to its task's owner. */
export async function publishFiles(
  agent: Agent,
  sites: EventRefs['files'],
  task: OwnerRecord | undefined,
): Promise<Edit[]> {
  const found = sites.flatMap((site) => {
    const file = agent.files.find(site.value);
    return file ? { ...site, ...file } : [];
  });
  if (task) {
    // A URL in the history may be the caller's own, and a caller must not come to own a file by naming it.
    const made = new Map(found.filter(({ own, owned }) => own && owned).map(({ value, target }) => [value, target]));
    await Promise.all([...made].map(([url, target]) => claimFile(agent, url, target, task)));
  }
  return found
    .filter(({ value, publicUrl }) => value !== publicUrl)
    .map(({ path, publicUrl }) => ({ path, value: publicUrl }));
}

/** Someone else's file is refused exactly as one that does not exist. */
export async function requireFile(
  { agent, visitor, context }: Passage,
  target: string,
  reason: 'unknown_route' | 'file_url_not_allowed',
): Promise<OwnerRecord | undefined> {
  const key = agent.owners.key('file', '', target);
  const [owned] = await agent.owners.find([key]);
  const granted = visitor.reachOf(agent, 'read', owned?.skill, context.snapshot);
  if (!scopeCovers(granted, scopeNeeded(visitor.caller, owned))) {
    throw new Refusal(reason, `${agent.name} has no such file`, {
      detail: owned ? `the file belongs to ${owned.owner}` : 'no task has returned this URL',
      fix: 'set `shared: true` on the route if every allowed caller may read all of it',
    });
  }
  if (owned) agent.owners.touch(key, owned);
  return owned;
}
