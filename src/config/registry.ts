import type { Caller } from '../core/caller.ts';
import type { CallerConfig, OrgConfig } from './schema/orgs.ts';
import { didYouMean } from './suggest.ts';

/** A caller with its credentials and scopes. */
export interface CallerEntry extends Caller, CallerConfig {
  /** Its name within its org. */
  readonly name: string;
}

export interface OrgEntry extends Omit<OrgConfig, 'callers'> {
  readonly name: string;
  readonly callers: readonly CallerEntry[];
}

/** The orgs and callers of gateway.yaml, by name. */
export class CallerRegistry {
  readonly orgs: readonly OrgEntry[];
  readonly callers: readonly CallerEntry[];
  readonly #orgsByName: ReadonlyMap<string, OrgEntry>;
  readonly #callersById: ReadonlyMap<string, CallerEntry>;

  constructor(orgs: Readonly<Record<string, OrgConfig>>) {
    this.orgs = Object.entries(orgs).map(([org, settings]) => ({
      ...settings,
      name: org,
      callers: Object.entries(settings.callers).map(([name, caller]) => ({
        id: `${org}/${name}`,
        org,
        external: settings.external,
        name,
        ...caller,
      })),
    }));
    this.callers = this.orgs.flatMap(({ callers }) => callers);
    this.#orgsByName = new Map(this.orgs.map((org) => [org.name, org]));
    this.#callersById = new Map(this.callers.map((caller) => [caller.id, caller]));
  }

  org(name: string): OrgEntry | undefined {
    return this.#orgsByName.get(name);
  }

  caller(id: string): CallerEntry | undefined {
    return this.#callersById.get(id);
  }

  /** For an id that a user typed. Throws an error that suggests the nearest id, which may be one of `alsoValid`. */
  requireCaller(id: string, ...alsoValid: readonly string[]): CallerEntry {
    const caller = this.caller(id);
    if (caller) return caller;
    throw new Error(`unknown caller ${id}; ${didYouMean(id, [...this.#callersById.keys(), ...alsoValid])}`);
  }
}

/** A caller whose last credential was removed or has expired counts as revoked. */
export function hasValidCredential({ keys, secrets, certs, tokens }: CallerEntry, now: number): boolean {
  return [...keys, ...secrets, ...certs, ...tokens].some(({ expires }) => expires === undefined || expires > now);
}
