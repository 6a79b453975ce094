import { LRUCache } from 'lru-cache';

/** An LRU cache that allocates as it fills. With `max`, each reload would allocate room for all entries at once. */
export function growingCache<Value extends NonNullable<unknown>>(entries: number): LRUCache<string, Value> {
  return new LRUCache({ maxSize: entries, sizeCalculation: () => 1 });
}
