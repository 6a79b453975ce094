import type { Call } from '../../a2a/call.ts';
import type { Edit } from '../../a2a/document.ts';
import type { Principal } from '../../authn/principal.ts';
import { ANONYMOUS } from '../../core/caller.ts';
import { dispatchKey } from '../../policy/modes.ts';
import { extendChain } from '../../quota/chain.ts';
import type { Context } from '../context.ts';
import { requestHeaders, SKILL_HEADER, withoutParameters } from '../http/headers.ts';
import type { Inbound } from '../http/request.ts';
import type { Agent } from '../snapshot.ts';

/** The caller's query, less any API key in it. */
export function forwardedQuery(inbound: Inbound, { settings, admission }: Agent): string {
  return settings.upstreamAuth === 'passthrough'
    ? inbound.query
    : withoutParameters(inbound.query, admission.credentialQuery);
}

/** The caller's headers as the agent gets them, so far without an identity. Refuses a call that is going in circles. */
export function forwardedHeaders(inbound: Inbound, agent: Agent): string[] {
  const { settings, admission, withheldHeaders } = agent;
  const cookies = settings.upstreamAuth === 'passthrough' ? undefined : admission.credentialCookies;
  const headers = requestHeaders(inbound.headers, withheldHeaders, cookies);
  headers.push(
    'x-request-id',
    inbound.record.id,
    ...extendChain((name) => inbound.header(name), agent.name, settings.maxDepth),
  );
  return headers;
}

/** Adds the headers that tell an agent who is calling. An anonymous caller gets none. */
export async function addIdentity(
  headers: string[],
  principal: Principal,
  agent: Agent,
  skill: string | undefined,
  { identities, snapshot }: Context,
): Promise<string[]> {
  if (principal.caller.id !== ANONYMOUS.id) {
    const token = await identities.tokenFor(snapshot.config.publicUrl, principal, agent.name, skill);
    headers.push('x-a2a-caller', principal.caller.id, 'x-a2a-identity', token);
  }
  if (skill === undefined) return headers;
  const text = headerText(skill);
  const dispatch = agent.dispatchHeader;
  headers.push(SKILL_HEADER, text);
  if (dispatch !== undefined && dispatch !== SKILL_HEADER) headers.push(dispatch, text);
  return headers;
}

/** For an agent that dispatches on a metadata key, adds the edits that write the authorized skill there. */
export function addDispatchKey(edits: Edit[], { settings }: Agent, { content }: Call, skill: string | undefined): void {
  const key = dispatchKey(settings.skills);
  if (key === undefined || skill === undefined || !content) return;
  // Some agents read the message's metadata and some the request's, and none must be left to guess.
  const { messagePath } = content;
  for (const path of [messagePath, messagePath.slice(0, -1)])
    edits.push({ path: [...path, 'metadata', key], value: skill });
}

/** A skill's id comes from a card and may be any text. What a header cannot hold is percent-encoded, and so is `%`. */
function headerText(text: string): string {
  // By way of UTF-8, which replaces the lone surrogates on which the encoder would throw.
  return text.replace(/[^ -$&-~]+|^ | $/g, (run) => encodeURIComponent(Buffer.from(run).toString()));
}
