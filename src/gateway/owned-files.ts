import type { MessageContent } from '../a2a/call.ts';
import type { Edit } from '../a2a/document.ts';
import { findStrings } from '../a2a/find-strings.ts';
import type { FileRef } from '../a2a/read-reply.ts';
import { Refusal } from '../core/refusal.ts';
import { scopeCovers } from '../core/task-scope.ts';
import { inBatches, type Pacer, type Work } from '../core/work.ts';
import type { StoreWrite } from '../store/store.ts';
import { type OwnerRecord, scopeNeeded } from '../tasks/owners.ts';
import type { Agent, Snapshot } from './snapshot.ts';
import type { AuthenticatedCaller } from './steps/authenticate.ts';

const mentionKey = ({ owners }: Agent, owner: string, mention: string): string =>
  owners.key('mention', '', `${owner} ${mention}`);

/** Records which of the agent's files a message mentions. If the agent repeats one, the sender does not become its owner. */
export function* recordMentions(
  agent: Agent,
  content: MessageContent,
  owner: string,
  limit: number,
): Work<StoreWrite[]> {
  const { files, owners, name } = agent;
  if (files.ownedPrefixes.length === 0) return [];
  const mentions = new Set<string>();
  yield* findStrings(content, files.ownedPrefixes, (text) => {
    for (const mention of files.mentionsIn(text, limit + 1)) mentions.add(mention);
    if (mentions.size <= limit) return;
    throw new Refusal('too_large', `the message names more than ${limit} files of ${name} (limits.references)`);
  });
  return [...mentions].map((mention) => owners.put(mentionKey(agent, owner, mention), { owner }));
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
  // If the URL encodes its route in an unusual way, a mention of it in a message would have been missed.
  if (mentions.length === 0 || mentions.some(Boolean)) return;
  await owners.claim(owners.key('file', '', target), { owner, skill, instance });
}

/** Points the agent's file URLs at the gateway, once each file is recorded as belonging to its task's owner. */
export async function publishFiles(
  agent: Agent,
  refs: readonly FileRef[],
  task: OwnerRecord | undefined,
  pacer: Pacer,
): Promise<Edit[]> {
  const edits: Edit[] = [];
  await inBatches(refs, pacer, async (batch) => void edits.push(...(await publishBatch(agent, batch, task))));
  return edits;
}

async function publishBatch(agent: Agent, refs: readonly FileRef[], task: OwnerRecord | undefined): Promise<Edit[]> {
  const { files } = agent;
  const found = refs.flatMap((ref) => {
    const file = files.find(ref.value);
    if (file) return { ...ref, ...file };
    return files.isAtAgent(ref.value) ? { ...ref, publicUrl: files.conceal(ref.value), target: '', owned: false } : [];
  });
  if (task) {
    // A URL in the history may be the caller's own, and a caller must not come to own a file by naming it.
    const created = new Map(found.filter(({ own, owned }) => own && owned).map(({ value, target }) => [value, target]));
    await Promise.all([...created].map(([url, target]) => claimFile(agent, url, target, task)));
  }
  return found
    .filter(({ value, publicUrl }) => value !== publicUrl)
    .map(({ path, publicUrl }) => ({ path, value: publicUrl }));
}

/** For a body that is signed, in which the agent's address cannot be replaced. */
export function refuseAgentAddress({ name, files }: Agent, refs: readonly FileRef[]): void {
  if (!refs.some(({ value }) => files.isAtAgent(value))) return;
  throw new Refusal('webhook_not_allowed', "a signed notification cannot hold a file URL at the agent's own address", {
    fix: `have ${name} write file URLs below its public URL at the gateway, or leave the notification unsigned`,
  });
}

/** Another caller's file is refused exactly as one that does not exist. */
export async function requireFile(
  snapshot: Snapshot,
  agent: Agent,
  caller: AuthenticatedCaller,
  target: string,
  reason: 'unknown_route' | 'file_url_not_allowed',
): Promise<OwnerRecord | undefined> {
  const key = agent.owners.key('file', '', target);
  const [record] = await agent.owners.find([key]);
  const granted = caller.taskScope(snapshot, agent, 'read', record?.skill);
  if (!scopeCovers(granted, scopeNeeded(caller.caller, record))) {
    throw new Refusal(reason, `${agent.name} has no such file`, {
      detail: record ? `the file belongs to ${record.owner}` : 'no task has returned this URL',
      fix: 'set `shared: true` on the route if every allowed caller may read all of it',
    });
  }
  if (record) agent.owners.touch(key, record);
  return record;
}
