import type { Path } from '../core/json.ts';

/** A value that is already in a document's encoding, and is inserted unchanged. */
export type RawValue = Uint8Array;

/** Sets the value at `path`, creating the objects that lead to it. */
export interface Edit {
  readonly path: Path;
  readonly value: string | number | RawValue | readonly RawValue[];
}

/**
 * A JSON text, a protobuf message or a query string, seen as plain data. Edits change only the bytes that they name,
 * so large numbers and unknown fields survive.
 */
export interface Document {
  readonly value: unknown;
  /** Keys that were given more than once. `value` holds the last, but an agent might read another. */
  readonly repeated: readonly Path[];
  edit(edits: readonly Edit[]): Buffer;
  /** The items of the list at `path`. */
  slice(path: Path): RawValue[];
}

/** Groups edits by the first step of their path, and removes that step. */
export function groupByFirstStep(edits: readonly Edit[]): Map<string | number, Edit[]> {
  const groups = new Map<string | number, Edit[]>();
  for (const { path, value } of edits) {
    const [first = '', ...rest] = path;
    const group = groups.get(first) ?? [];
    group.push({ path: rest, value });
    groups.set(first, group);
  }
  return groups;
}
