import { createHmac, randomBytes } from 'node:crypto';
import type { TaskScope } from '../core/task-scope.ts';
import type { StoreWrite } from '../store/store.ts';
import { seal, unseal } from './sealing.ts';

/** Whose webhook a relay id stands for. */
export interface WebhookOwner {
  readonly caller: string;
  readonly agent: string;
  readonly skill: string | undefined;
  /** Present if it was set on another caller's task. `reach` is the task scope that this needs. */
  readonly foreignTask?: { readonly reach: TaskScope; readonly owner: string | undefined } | undefined;
}

export interface WebhookRecord extends WebhookOwner {
  /** As the caller gave it. */
  readonly url: string;
  readonly savedAt: number;
}

export function newRelayId(): string {
  return randomBytes(24).toString('base64url');
}

export function isRelayId(text: string): boolean {
  return /^[\w-]{32}$/.test(text);
}

/**
 * A webhook URL often holds a secret, and a relay id is one. So a record is named and encrypted by keys derived from
 * its id, which only the agent keeps: a copy of the store reveals neither.
 */
function derive(id: string, purpose: 'name' | 'key'): Buffer {
  return createHmac('sha256', id).update(purpose).digest();
}

export function recordKey(id: string): string {
  return `hook:${derive(id, 'name').toString('base64url')}`;
}

export function putRecord(id: string, record: WebhookRecord, ttlMs: number): StoreWrite {
  const value = seal(derive(id, 'key'), JSON.stringify(record)).toString('base64');
  return { kind: 'put', key: recordKey(id), value, ttlMs };
}

export function readRecord(id: string, value: string): WebhookRecord {
  return JSON.parse(unseal(derive(id, 'key'), Buffer.from(value, 'base64'))) as WebhookRecord;
}
