import type { CallerRegistry } from '../config/registry.ts';
import { type Attempt, orgOf } from '../core/caller.ts';
import { Refusal } from '../core/refusal.ts';
import type { Registration } from './credential.ts';

/** The attempt of whoever holds these genuine credentials, which belong to one caller. */
export function attemptWith(...credentials: readonly Registration[]): Attempt {
  const caller = credentials[0]?.caller;
  return caller ? { caller: caller.id, org: caller.org, credentialIds: idsOf(credentials) } : {};
}

export function idsOf(credentials: readonly Registration[]): string[] {
  return [...new Set(credentials.map(({ id }) => id))];
}

/** An unverified caller id. Only names from the config are kept, since any other text could be a misplaced secret. */
export function claimToBe(registry: CallerRegistry, callerId: unknown): Attempt {
  if (typeof callerId !== 'string') return {};
  return { claimedCaller: registry.caller(callerId)?.id, claimedOrg: registry.org(orgOf(callerId))?.name };
}

/**
 * Adds to what a refusal says of the attempt. What it says already takes precedence. It returns a copy of the same
 * class, because a cached refusal is shared between requests. Other errors are returned as they are.
 */
export function attributed<Thrown>(error: Thrown, attempt: Attempt): Thrown {
  if (!(error instanceof Refusal)) return error;
  const known = error.options.attempt;
  const merged = known?.org === undefined ? { ...attempt, ...known } : { ...claimsOf(attempt), ...known };
  const copy = new Refusal(error.reason, error.message, { ...error.options, attempt: merged });
  return Object.setPrototypeOf(copy, Object.getPrototypeOf(error));
}

function claimsOf({ claimedCaller, claimedOrg }: Attempt): Attempt {
  return { claimedCaller, claimedOrg };
}
