import { hash } from 'node:crypto';
import type { RawValue } from '../a2a/document.ts';
import type { Cursor } from './cursor.ts';

/** One of the agent's pages, with only the tasks that the caller may see. */
export interface AgentPage {
  readonly ids: readonly string[];
  /** How many tasks the agent put on it. */
  readonly scanned: number;
  readonly next: string;
  /** The tasks with these ids, as the caller should get them. */
  take(ids: readonly string[]): Promise<RawValue[]>;
}

export interface TaskListing {
  readonly tasks: readonly RawValue[];
  readonly total: number;
  /** Whether the scan was cut short, which makes `total` a lower bound. */
  readonly partial: boolean;
  readonly next: Cursor | undefined;
}

export interface ListRequest {
  readonly size: number;
  readonly from: Cursor | undefined;
  /** The instances to ask, in a fixed order. */
  readonly sources: readonly string[];
  /** How many of the agent's tasks to look through at most. */
  readonly maxScanned: number;
  readonly fetch: (source: string, token: string) => Promise<AgentPage>;
}

/** The most that A2A lets a page hold. */
export const AGENT_PAGE_SIZE = 100;

/** How many returned tasks a cursor lists: enough for the agent's current page, even after its tasks have shifted. */
const REMEMBERED = 2 * AGENT_PAGE_SIZE;

const shortHash = (id: string): string => hash('sha256', id, 'base64url').slice(0, 7);

/**
 * An agent has no notion of owners, so its pages are read and filtered until the caller's page is full. The first
 * call reads on to the end in order to count, and passes the total on in the cursor.
 */
export async function listTasks({ size, from, sources, maxScanned, fetch }: ListRequest): Promise<TaskListing> {
  const tasks: RawValue[] = [];
  const counted = new Set<string>();
  // New tasks shift old ones within a page, so the cursor lists the tasks already returned instead of a position.
  const seen = new Set(from?.seen);
  let resume: Pick<Cursor, 'source' | 'token'> | undefined;
  let budget = maxScanned;

  for (const source of sources.filter((candidate) => candidate >= (from?.source ?? ''))) {
    let token = source === from?.source ? from.token : '';
    do {
      if (budget <= 0) resume ??= { source, token };
      if (budget <= 0 || (resume && from)) return finish(from?.partial ?? true);
      const page = await fetch(source, token);
      budget -= Math.max(page.scanned, AGENT_PAGE_SIZE);
      const fresh = page.ids.filter((id) => !counted.has(id) && !seen.has(shortHash(id)));
      for (const id of fresh) counted.add(id);

      const taken = fresh.slice(0, size - tasks.length);
      if (taken.length > 0) tasks.push(...(await page.take(taken)));
      for (const id of taken) seen.add(shortHash(id));
      if (taken.length < fresh.length) resume ??= { source, token };
      token = page.next;
    } while (token !== '');
  }
  return finish(false);

  function finish(partial: boolean): TaskListing {
    const before = from?.given ?? 0;
    const total = Math.max(from?.total ?? 0, before + counted.size);
    const next = resume && {
      ...resume,
      seen: [...seen].slice(-REMEMBERED),
      given: before + tasks.length,
      total,
      partial,
    };
    return { tasks, total, partial, next };
  }
}
