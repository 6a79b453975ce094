/** A hash tag, and the name of the batch in which its keys travel. */
const METERS = '{q}';
const SHARDS = Array.from({ length: 16 }, (_, shard) => `{r${shard}}`);

/**
 * Names keys. One call's limits span callers, orgs and agents, so all meters share a slot. On a cluster, records
 * spread over a few slots: enough to use its nodes, and few enough that requests still travel in batches.
 */
export class KeyLayout {
  readonly meterLane = METERS;
  readonly lanes: readonly string[];
  readonly #prefix: string;
  readonly #sharded: boolean;

  constructor(prefix: string, sharded: boolean) {
    this.#prefix = prefix;
    this.#sharded = sharded;
    this.lanes = sharded ? [METERS, ...SHARDS] : [METERS];
  }

  laneOf(recordKey: string): string {
    if (!this.#sharded) return METERS;
    // FNV-1a. It is part of the storage format.
    let hash = 0x811c9dc5;
    for (let at = 0; at < recordKey.length; at++) hash = Math.imul(hash ^ recordKey.charCodeAt(at), 0x01000193);
    return SHARDS[hash >>> 28] ?? METERS;
  }

  record(lane: string, key: string): string {
    return this.key(lane, `r:${key}`);
  }

  meter(key: string): string {
    return this.key(METERS, `m:${key}`);
  }

  usage(month: string): string {
    return this.key(METERS, `u:${month}`);
  }

  key(lane: string, name: string): string {
    return this.#prefix + lane + name;
  }
}
