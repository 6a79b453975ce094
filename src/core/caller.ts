/** Who is calling. Tasks and quotas belong to the caller, never to a credential. */
export interface Caller {
  /** `org/name`, or `anonymous`. */
  readonly id: string;
  readonly org: string;
  /** The caller belongs to another organisation, so an API key alone does not authenticate it. */
  readonly external: boolean;
}

export const ANONYMOUS: Caller = { id: 'anonymous', org: 'anonymous', external: false };

/** Followed by a caller's id, this is the URI in each client certificate that the gateway issues. */
export const CALLER_URN = 'urn:a2a-gateway:caller:';

/** What is known of a client that failed to authenticate. It is for the audit log, and never for metrics or limits. */
export interface Attempt {
  /** The owner of a genuine credential, such as an expired key. */
  readonly caller?: string;
  readonly org?: string;
  readonly credentialIds?: readonly string[];
  /** The client that an outside issuer names in a genuine token. */
  readonly clientId?: string;
  /** Who the client says it is, with no proof. */
  readonly claimedCaller?: string;
  readonly claimedOrg?: string;
}

/** The org in a caller's id. */
export function orgOf(callerId: string): string {
  const slash = callerId.indexOf('/');
  return slash === -1 ? callerId : callerId.slice(0, slash);
}

/** Every entry in the `callers` of a rule or limit that matches this caller. `all` does not include `anonymous`. */
export function patternsMatching(callerId: string): string[] {
  return callerId === ANONYMOUS.id ? [callerId] : [callerId, `${orgOf(callerId)}/*`, 'all'];
}
