import type { Call } from '../../a2a/call.ts';
import type { Edit } from '../../a2a/document.ts';
import type { Principal } from '../../authn/principal.ts';
import { ANONYMOUS } from '../../core/caller.ts';
import { dispatchKey } from '../../policy/modes.ts';
import { extendChain } from '../../quota/chain.ts';
import type { StoreWrite } from '../../store/store.ts';
import type { RequestContext } from '../context.ts';
import { requestHeaders, SKILL_HEADER } from '../http/headers.ts';
import type { Agent } from '../snapshot.ts';
import type { DecodedCall } from '../targets/target.ts';
import type { AuthorizedCall } from './authorize.ts';
import type { CheckedUrls } from './check-urls.ts';

/** A call as the agent is to get it. */
export interface OutgoingCall {
  readonly decoded: DecodedCall;
  /** A flat list of names and values. */
  readonly headers: readonly string[];
  readonly edits: readonly Edit[];
  /** To be stored before the call is sent. */
  readonly writes: readonly StoreWrite[];
}

/** Replaces the caller's credentials by its identity, and collects the edits to the body. Refuses a call in a loop. */
export async function rewrite(
  authorized: AuthorizedCall,
  decoded: DecodedCall,
  urls: CheckedUrls,
): Promise<OutgoingCall> {
  const { context, agent, caller, ownership, skill } = authorized;
  const { request, snapshot } = context;
  const filter = (name: string, value: string | undefined): string | undefined =>
    snapshot.credentialFilter.header(name, value, agent);
  const headers = requestHeaders(request.headers, agent.withheldHeaders, filter);
  const traceparent = filter('traceparent', request.record.traceparent);
  if (traceparent !== undefined) headers.push('traceparent', traceparent);
  headers.push(
    'x-request-id',
    request.record.id,
    ...extendChain((name) => filter(name, request.header(name)), agent.name, agent.settings.maxDepth),
    ...(await identityHeaders(context, agent, caller.principal, skill)),
  );
  const edits = [...ownership.edits, ...urls.edits, ...dispatchEdits(agent, decoded.call, skill)];
  return { decoded, headers, edits, writes: urls.writes };
}

/** The headers that tell an agent who is calling, and which skill was authorized. */
export async function identityHeaders(
  { snapshot, services }: RequestContext,
  { name, dispatchHeader }: Agent,
  principal: Principal,
  skill: string | undefined,
): Promise<string[]> {
  const headers: string[] = [];
  if (principal.caller.id !== ANONYMOUS.id) {
    const token = await services.identityTokens.tokenFor(snapshot.config.publicUrl, principal, name, skill);
    headers.push('x-a2a-caller', principal.caller.id, 'x-a2a-identity', token);
  }
  if (skill === undefined) return headers;
  const value = encodeHeaderValue(skill);
  headers.push(SKILL_HEADER, value);
  if (dispatchHeader !== undefined && dispatchHeader !== SKILL_HEADER) headers.push(dispatchHeader, value);
  return headers;
}

/** For an agent that dispatches on a metadata key: the edits that write the authorized skill to that key. */
function dispatchEdits({ settings }: Agent, { content }: Call, skill: string | undefined): Edit[] {
  const key = dispatchKey(settings.skills);
  if (key === undefined || skill === undefined || !content) return [];
  // Some agents read the message's metadata and others read the request's, so both are set.
  const { messagePath } = content;
  return [messagePath, messagePath.slice(0, -1)].map((path) => ({ path: [...path, 'metadata', key], value: skill }));
}

/** A skill's id comes from a card and may be any text. Percent-encodes `%` and whatever a header cannot hold. */
function encodeHeaderValue(text: string): string {
  return text.replace(/[^ -$&-~]+|^ | $/g, (run) => encodeURIComponent(Buffer.from(run).toString()));
}
