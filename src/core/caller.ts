/** Who is calling. Tasks and quotas belong to the caller, never to a credential. */
export interface Caller {
  /** `org/name`, or `anonymous`. */
  readonly id: string;
  readonly org: string;
  /** The caller belongs to another organisation, so an API key alone does not authenticate it. */
  readonly external: boolean;
}

export const ANONYMOUS: Caller = { id: 'anonymous', org: 'anonymous', external: false };

/** The org in a caller's id. */
export function orgOf(callerId: string): string {
  const slash = callerId.indexOf('/');
  return slash === -1 ? callerId : callerId.slice(0, slash);
}

/** Every entry in the `callers` of a rule or limit that matches this caller. `all` does not include `anonymous`. */
export function patternsMatching(callerId: string): string[] {
  return callerId === ANONYMOUS.id ? [callerId] : [callerId, `${orgOf(callerId)}/*`, 'all'];
}
