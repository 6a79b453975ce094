import type { Call } from '../../a2a/call.ts';
import type { StoreWrite } from '../../store/store.ts';
import { checkFileUrls } from '../../tasks/addresses.ts';
import { TaskOwnership } from '../../tasks/ownership.ts';
import type { Passage } from '../call/passage.ts';
import { recordMentions, requireFile } from '../owned-files.ts';
import type { Agent } from '../snapshot.ts';

/** Whether `checkUrls` has anything to look at. Any message may mention one of the agent's files. */
export function mayHoldUrls({ files }: Agent, { webhooks, fileUrls, content }: Call): boolean {
  return webhooks.length + fileUrls.length > 0 || (content !== undefined && !files.none);
}

/** Checks the URLs that an agent would be made to call, and points webhooks at the relay. Returns what to store first. */
export async function checkUrls(
  passage: Passage,
  call: Call,
  holding: TaskOwnership,
  skill: string | undefined,
): Promise<StoreWrite[]> {
  const { agent, visitor, context } = passage;
  const foreign = [];
  for (const site of call.fileUrls) {
    const file = agent.files.find(site.value);
    // An agent may well read one of its own files straight from its disk, so naming one takes the right to it.
    if (file?.owned) await requireFile(passage, file.target, 'file_url_not_allowed');
    if (!file || !agent.files.isPublic(site.value)) foreign.push(site);
  }
  await checkFileUrls(foreign, agent.settings.fileHosts);

  const changes: StoreWrite[] = [];
  const { caller } = visitor;
  const { task } = holding;
  const foreignTask = task && task.reach !== 'own' ? { reach: task.reach, owner: task.owned?.owner } : undefined;
  for (const { value, path } of call.webhooks) {
    const url = await context.webhooks.register(value, { caller, agent: agent.name, skill, foreignTask }, changes);
    holding.edits.push({ path, value: url });
  }
  if (changes.length > 0) holding.recordAliases(changes);
  if (call.content) changes.push(...recordMentions(passage, call.content, foreignTask?.owner ?? caller.id));
  return changes;
}
