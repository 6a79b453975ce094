import { randomBytes } from 'node:crypto';
import { Refusal } from '../core/refusal.ts';
import type { RecordStore } from '../store/store.ts';
import { seal, unseal } from './sealing.ts';

/** Where the next page of a caller's tasks begins. */
export interface Cursor {
  /** Which of the agent's instances. */
  readonly source: string;
  /** The agent's own token for the page on which the listing continues. */
  readonly token: string;
  /** Short hashes of the tasks that the caller was given last. */
  readonly seen: readonly string[];
  /** How many tasks the caller has been given so far. */
  readonly given: number;
  readonly total: number;
  /** Whether some tasks went uncounted. */
  readonly partial: boolean;
}

const PADDED_TO = 256;

/** Encrypts cursors, because an agent's page token may reveal another caller's task id, or the number of tasks. */
export class Cursors {
  #key: Buffer | undefined;

  constructor(private readonly records: RecordStore) {}

  /** `reader` says whose cursor it is; it cannot be opened with another reader. */
  async seal(cursor: Cursor, reader: string): Promise<string> {
    // Even the length of the agent's token would tell roughly how far into everyone's tasks it points.
    const padding = ' '.repeat(PADDED_TO - (Buffer.byteLength(cursor.source + cursor.token) % PADDED_TO));
    return seal(await this.#sharedKey(), JSON.stringify(cursor) + padding, reader).toString('base64url');
  }

  async open(token: string, reader: string): Promise<Cursor> {
    const key = await this.#sharedKey();
    try {
      return JSON.parse(unseal(key, Buffer.from(token, 'base64url'), reader)) as Cursor;
    } catch {
      throw new Refusal('invalid_params', 'pageToken is not one that you were given; start again without it');
    }
  }

  async #sharedKey(): Promise<Buffer> {
    this.#key ??= Buffer.from(await this.records.claim('cursor-key', randomBytes(32).toString('hex')), 'hex');
    return this.#key;
  }
}
