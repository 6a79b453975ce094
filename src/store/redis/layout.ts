import { fnv1a } from '../../core/text.ts';

/** A Redis Cluster hash tag. Keys with the same tag are in the same slot, and can be sent in one batch. */
export const METER_TAG = '{q}';
const RECORD_TAGS = Array.from({ length: 16 }, (_, shard) => `{r${shard}}`);

/**
 * Names keys. One call's limits span callers, orgs and agents, so all meters share a slot. On a cluster, records
 * spread over a few slots: enough to use its nodes, and few enough that requests are still batched.
 */
export class KeyLayout {
  readonly tags: readonly string[];
  readonly #prefix: string;
  readonly #sharded: boolean;

  constructor(prefix: string, sharded: boolean) {
    this.#prefix = prefix;
    this.#sharded = sharded;
    this.tags = sharded ? [METER_TAG, ...RECORD_TAGS] : [METER_TAG];
  }

  tagOf(recordKey: string): string {
    return this.#sharded ? (RECORD_TAGS[fnv1a(recordKey) >>> 28] ?? METER_TAG) : METER_TAG;
  }

  record(tag: string, key: string): string {
    return this.key(tag, `r:${key}`);
  }

  meter(key: string): string {
    return this.key(METER_TAG, `m:${key}`);
  }

  usage(month: string): string {
    return this.key(METER_TAG, `u:${month}`);
  }

  key(tag: string, name: string): string {
    return this.#prefix + tag + name;
  }
}
