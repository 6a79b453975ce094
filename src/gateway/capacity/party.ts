import { ANONYMOUS, type Caller } from '../../core/caller.ts';

/** The accounts that a request's use of the gateway is counted in. */
export interface Party {
  readonly callerAtAgent: string;
  readonly caller: string;
  readonly org: string;
  readonly agent: string;
}

/** Anonymous callers are told apart by their addresses. */
export function partyOf({ id, org }: Pick<Caller, 'id' | 'org'>, address: string, agent: string): Party {
  const caller = id === ANONYMOUS.id ? `${id} at ${address}` : id;
  return { callerAtAgent: `${caller} on ${agent}`, caller, org, agent };
}

/** For a request whose caller is not known yet. No org can have this name. */
export function unknownParty(address: string): Party {
  return { callerAtAgent: address, caller: address, org: '', agent: '' };
}
