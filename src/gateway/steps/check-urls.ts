import type { Call } from '../../a2a/call.ts';
import type { Edit } from '../../a2a/document.ts';
import { paced } from '../../core/work.ts';
import type { StoreWrite } from '../../store/store.ts';
import { checkFileUrls } from '../../tasks/addresses.ts';
import { recordMentions, requireFile } from '../owned-files.ts';
import type { AuthorizedCall } from './authorize.ts';

export interface CheckedUrls {
  /** These point the call's webhooks at the relay. */
  readonly edits: readonly Edit[];
  /** These must be stored before the agent gets the call, since it may send a push notification at once. */
  readonly writes: readonly StoreWrite[];
}

/** Checks the file URLs and webhooks in a call, which the agent would be made to fetch or call. */
export async function checkUrls(authorized: AuthorizedCall, call: Call): Promise<CheckedUrls> {
  const { context, agent, caller, ownership, skill } = authorized;
  const { snapshot } = context;
  const externalUrls = [];
  for (const ref of call.fileUrls) {
    const file = agent.files.find(ref.value);
    // An agent may read one of its own files straight from disk, so naming such a file needs the right to read it.
    if (file?.owned) await requireFile(snapshot, agent, caller, file.target, 'file_url_not_allowed');
    if (!file || !agent.files.isPublic(ref.value)) externalUrls.push(ref);
  }
  if (externalUrls.length > 0) await checkFileUrls(externalUrls, agent.settings.fileHosts);

  const edits: Edit[] = [];
  const writes: StoreWrite[] = [];
  const { task, aliases } = ownership;
  const foreignTask = task && task.scope !== 'own' ? { reach: task.scope, owner: task.record?.owner } : undefined;
  for (const { value, path } of call.webhooks) {
    const { url, write } = await snapshot.webhooks.register(value, {
      caller: caller.id,
      agent: agent.name,
      skill,
      foreignTask,
    });
    edits.push({ path, value: url });
    if (write) writes.push(write);
  }
  // The relay must be able to restore chosen ids before any reply has been recorded.
  for (const [id, chosen] of (writes.length > 0 && aliases) || []) {
    writes.push(agent.owners.put(agent.owners.key('alias', '', id), { owner: caller.id, chosen }));
  }
  if (call.content) {
    const mentions = recordMentions(
      agent,
      call.content,
      foreignTask?.owner ?? caller.id,
      snapshot.config.limits.references,
    );
    writes.push(...(await paced(mentions, context.request)));
  }
  return { edits, writes };
}
