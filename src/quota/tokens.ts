import { isObject, type JsonObject } from '../core/json.ts';

export interface UsageEvent {
  readonly kind: 'task' | 'message' | 'status' | 'artifact';
  /** Every metadata object in the frame. */
  readonly metadata: readonly JsonObject[];
  readonly textLength: number;
}

/** The output that has been seen for one send. */
export interface TokenCount {
  /** Characters of text. */
  readonly received: number;
  /** Absent until the agent reports a count, which then replaces the estimate. */
  readonly reported?: number | undefined;
  /** The part of `reported` that is from finished model calls. */
  readonly settled: number;
  /** The latest report, as it was given. */
  readonly last?: number | undefined;
}

/** The output of earlier sends, which a task may repeat. */
export type EarlierUsage = Pick<TokenCount, 'received' | 'last'>;

export const ZERO_COUNT: TokenCount = { received: 0, settled: 0 };

const ADK_PATH = ['adk_usage_metadata', 'totalTokenCount'];
const CHARACTERS_PER_TOKEN = 4;
/** Keeps sums exact, whatever an agent claims. */
const MAX_REPORT = 1e9;

/** The paths in an event's metadata that a `TokenCounter` reads. */
export function usageFieldsOf(usagePath: readonly string[] | undefined): (readonly string[])[] {
  return [usagePath ?? ADK_PATH, ['adk_partial']];
}

export function tokensOf(sentLength: number, { received, reported }: TokenCount): number {
  return reported ?? Math.ceil((sentLength + received) / CHARACTERS_PER_TOKEN);
}

/** Two calls that read one task see the same work, so the larger count wins. Returns `known` if they are equal. */
export function maxCount(known: TokenCount, seen: TokenCount): TokenCount {
  if (seen.reported === undefined) {
    return known.reported === undefined && seen.received > known.received ? seen : known;
  }
  return seen.reported > (known.reported ?? -1) || (seen.reported === known.reported && seen.settled > known.settled)
    ? seen
    : known;
}

/**
 * Counts what one call sees of a send. A token count on an event is for one model call, so those are added. A count on a
 * task is a copy or a total, so it is not added.
 */
export class TokenCounter {
  readonly #path: readonly string[];
  #lastKind: UsageEvent['kind'] | undefined;

  constructor(
    usagePath: readonly string[] | undefined,
    public count: TokenCount = ZERO_COUNT,
  ) {
    this.#path = usagePath ?? ADK_PATH;
  }

  observe({ kind, metadata, textLength }: UsageEvent, earlier: EarlierUsage = ZERO_COUNT): void {
    const before = this.count;
    const isTask = kind === 'task';
    // A task repeats what its events have already carried.
    const received = isTask ? Math.max(before.received, textLength - earlier.received) : before.received + textLength;
    const report = this.#reportIn(metadata);
    if (report === undefined || (isTask && report === earlier.last)) {
      this.count = { received, reported: before.reported, settled: before.settled, last: before.last };
      return;
    }
    // A partial event carries the running count of a model call, which its last event reports in full.
    const isPartial = metadata.some((entry) => entry.adk_partial === true);
    // An answer often goes out twice, as a status and as an artifact.
    const isCopy = !isPartial && report === before.last && this.#lastKind !== undefined && this.#lastKind !== kind;
    const reported = isTask ? Math.max(before.settled, report) : before.settled + (isCopy ? 0 : report);
    if (!isCopy) this.#lastKind = isPartial ? undefined : kind;
    this.count = { received, reported, settled: isPartial ? before.settled : reported, last: report };
  }

  /** The same report may appear on an event and on the message inside it, so only the largest counts. */
  #reportIn(metadata: readonly JsonObject[]): number | undefined {
    let largest: number | undefined;
    for (const entry of metadata) {
      let value: unknown = entry;
      for (const key of this.#path) value = isObject(value) ? value[key] : undefined;
      // Protobuf's JSON writes 64-bit numbers as text.
      if (typeof value === 'string' && /^\d+$/.test(value)) value = Number(value);
      if (typeof value === 'number' && value >= 0) largest = Math.max(largest ?? 0, Math.ceil(value));
    }
    return largest === undefined ? undefined : Math.min(largest, MAX_REPORT);
  }
}
