import type { FieldRef } from '../a2a/call.ts';
import { formatPath } from '../core/json.ts';
import type { Resolver } from '../core/network.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import { HostGuard, hostOf, LOOKUP_MS } from './hosts.ts';

/**
 * The agent gets a file URL as it was written and reads it with a parser of its own. Parsers disagree about user
 * names, backslashes, escapes and Unicode in a host, so only a plain one is taken.
 */
const PLAIN_ORIGIN = /^([a-z][a-z\d+.-]{0,31}):\/\/([\w.-]{1,254}|\[[\da-f:.]{2,45}\])(?::\d{1,5})?(?=[/?#]|$)/i;
const CONTROL = /\p{Cc}/u;

/** Refuses file URLs that would have the agent fetch from inside its own network. `allowed` is its `fileHosts`. */
export async function checkFileUrls(
  urls: readonly FieldRef[],
  allowed: readonly string[],
  resolver?: Resolver,
): Promise<void> {
  if (urls.length === 0) return;
  const guard = new HostGuard(allowed, resolver);
  const hosts = new Map<string, FieldRef>();
  for (const ref of urls) {
    const host = hostToCheck(ref, guard);
    if (host !== undefined && !guard.lists(host)) hosts.set(host, ref);
  }
  // One at a time, so that a message cannot turn into a burst of queries.
  const deadline = performance.now() + LOOKUP_MS;
  for (const [host, ref] of hosts) {
    await guard.check(host, Math.max(1, deadline - performance.now())).catch((error: unknown) => {
      // The same words whether or not the name exists, or callers could map the internal network.
      throw refuse(ref, 'does not lead to a public address', messageOf(error), host);
    });
  }
}

function hostToCheck(ref: FieldRef, guard: HostGuard): string | undefined {
  if (/^data:/i.test(ref.value)) return undefined;
  const [origin = '', scheme = '', written = ''] = (PLAIN_ORIGIN.exec(ref.value) ?? []).map((part) =>
    part.toLowerCase(),
  );
  const url = URL.canParse(origin) && !CONTROL.test(ref.value) ? new URL(origin) : undefined;
  // A host that the parser had to rewrite is a number in some other notation, such as 0x7f.1.
  if (url === undefined || (!written.startsWith('[') && url.hostname !== written)) {
    throw refuse(ref, 'must be an absolute URL with a plain ASCII host, and no user name or control character');
  }
  if (scheme === 'http' || scheme === 'https') return hostOf(url);
  // The agent would read a bucket with its own credentials.
  const store = `${scheme}://${written}`;
  if (guard.lists(store) || guard.lists(`${scheme}://`)) return undefined;
  throw refuse(ref, 'must be an http, https or data URL', `${store} is not listed`, store);
}

function refuse({ path }: FieldRef, fault: string, detail?: string, entry?: string): Refusal {
  const fix = entry && `add ${entry} to the agent's fileHosts if callers may point it there`;
  return new Refusal('file_url_not_allowed', `the file URL at ${formatPath(path)} ${fault}`, { detail, fix });
}
