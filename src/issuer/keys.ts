import { createPrivateKey, createPublicKey, generateKeyPairSync, hash, type KeyObject } from 'node:crypto';
import { type JWK, type JWTPayload, SignJWT } from 'jose';
import { type Clock, HOUR, MINUTE } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import { asRefusal } from '../core/refusal.ts';
import type { RecordStore, StoreWrite } from '../store/store.ts';

export interface SigningKey {
  readonly kid: string;
  readonly alg: 'ES256';
  readonly privateKey: KeyObject;
  /** Its generation. */
  readonly number: number;
  /** When it starts to sign. */
  readonly from: number;
  readonly publicKey: KeyObject;
  readonly jwk: JWK;
  /** As it is stored. */
  readonly record: string;
}

interface Options {
  readonly clock: Clock;
  readonly log: Log;
  /** Zero turns rotation off. */
  readonly rotationMs: number;
}

const OLDEST = 'signing-key:oldest';
const recordKey = (generation: number): string => `signing-key:${generation}`;

/**
 * The gateway's signing keys, in numbered generations. The first replica to store a generation decides its key. A key is
 * published before it starts to sign and stays published afterwards, so a verifier never sees an unknown key.
 */
export class SigningKeys {
  /** How long a key still verifies after it has stopped signing. No token may be valid for longer. */
  readonly retentionMs: number;
  /** Oldest first. */
  #generations: readonly SigningKey[] = [];
  #timer: NodeJS.Timeout | undefined;

  private constructor(
    private readonly records: RecordStore,
    private readonly options: Options,
  ) {
    this.retentionMs = options.rotationMs === 0 ? Number.POSITIVE_INFINITY : Math.max(options.rotationMs, HOUR);
  }

  static async open(records: RecordStore, options: Options): Promise<SigningKeys> {
    const keys = new SigningKeys(records, options);
    await keys.refresh();
    const interval = Math.max(100, Math.min(MINUTE, options.rotationMs / 4 || MINUTE));
    const warn = (error: unknown): void => {
      const { message, options: about } = asRefusal(error);
      options.log.warn({ problem: about.detail ?? message }, 'signing keys not refreshed');
    };
    keys.#timer = setInterval(() => void keys.refresh().catch(warn), interval).unref();
    return keys;
  }

  /** The same object until the next key takes over. */
  current(): SigningKey {
    const now = this.options.clock();
    const key = this.#generations.findLast(({ from }) => from <= now) ?? this.#generations[0];
    if (!key) throw new Error('there is no signing key');
    return key;
  }

  publicKey(kid: string): KeyObject | undefined {
    return this.#generations.find((generation) => generation.kid === kid)?.publicKey;
  }

  sign(typ: string, claims: JWTPayload): Promise<string> {
    const { kid, alg, privateKey } = this.current();
    return new SignJWT(claims).setProtectedHeader({ alg, typ, kid }).sign(privateKey);
  }

  jwks(): { keys: JWK[] } {
    return { keys: this.#generations.map(({ jwk }) => jwk) };
  }

  /** Catches up with the store, makes the next key if it is missing, and deletes those that are no longer needed. */
  async refresh(): Promise<void> {
    const now = this.options.clock();
    const oldest = Number(await this.records.claim(OLDEST, String(this.#generations[0]?.number ?? 0)));
    let last = await this.#claim(oldest, now);
    const found = [last];
    while (last.from <= now && (await this.#hasSuccessor(last))) {
      const { rotationMs } = this.options;
      last = await this.#claim(last.number + 1, Math.max(last.from + rotationMs, now + Math.min(rotationMs, HOUR)));
      found.push(last);
    }

    const retired = found.filter((_, at) => (found[at + 1]?.from ?? now) + this.retentionMs < now);
    this.#generations = found.slice(retired.length);
    if (retired.length === 0) return;
    const deletions = retired.map(({ number }): StoreWrite => ({ kind: 'delete', key: recordKey(number) }));
    await this.records.apply([{ kind: 'put', key: OLDEST, value: String(oldest + retired.length) }, ...deletions]);
  }

  close(): void {
    clearInterval(this.#timer);
  }

  /** With rotation off, keys that were created while it was on are still loaded. */
  async #hasSuccessor({ number }: SigningKey): Promise<boolean> {
    return this.options.rotationMs > 0 || (await this.records.get([recordKey(number + 1)]))[0] !== undefined;
  }

  /** Stores the key already in memory, if there is one, so that a store that lost its data gets the same keys back. */
  async #claim(number: number, from: number): Promise<SigningKey> {
    const held = this.#generations.find((generation) => generation.number === number);
    const record = await this.records.claim(recordKey(number), held?.record ?? newRecord(from));
    return record === held?.record ? held : readRecord(number, record);
  }
}

function newRecord(from: number): string {
  const { privateKey } = generateKeyPairSync('ec', {
    namedCurve: 'P-256',
    publicKeyEncoding: { type: 'spki', format: 'pem' },
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  });
  return JSON.stringify({ from, pem: privateKey });
}

function readRecord(number: number, record: string): SigningKey {
  const { from, pem } = JSON.parse(record) as { from: number; pem: string };
  const privateKey = createPrivateKey(pem);
  const publicKey = createPublicKey(privateKey);
  const { crv, kty, x, y } = publicKey.export({ format: 'jwk' });
  // The RFC 7638 thumbprint.
  const kid = hash('sha256', JSON.stringify({ crv, kty, x, y }), 'base64url');
  const alg = 'ES256';
  return { number, from, record, kid, alg, privateKey, publicKey, jwk: { kty, crv, x, y, kid, alg, use: 'sig' } };
}
