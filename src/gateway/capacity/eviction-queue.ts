/** Items that have no share of their own. When there are too many, the largest group loses its oldest item. */
export class EvictionQueue<Item> {
  readonly #groups = new Map<string, Set<Item>>();
  readonly #groupOf = new Map<Item, string>();

  get size(): number {
    return this.#groupOf.size;
  }

  sizeOf(group: string): number {
    return this.#groups.get(group)?.size ?? 0;
  }

  /** Moves the item, if it is in a group already. */
  add(item: Item, group: string): void {
    this.delete(item);
    this.#groupOf.set(item, group);
    this.#groups.set(group, (this.#groups.get(group) ?? new Set<Item>()).add(item));
  }

  delete(item: Item): void {
    const group = this.#groupOf.get(item);
    if (group === undefined) return;
    this.#groupOf.delete(item);
    const items = this.#groups.get(group);
    if (items?.delete(item) && items.size === 0) this.#groups.delete(group);
  }

  evict(): Item | undefined {
    let largest = new Set<Item>();
    for (const items of this.#groups.values()) if (items.size > largest.size) largest = items;
    const [oldest] = largest;
    if (oldest !== undefined) this.delete(oldest);
    return oldest;
  }
}
