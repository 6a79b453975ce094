import type { Path } from '../core/json.ts';
import type { Work } from '../core/work.ts';

/** A document up to this size is parsed whole. In a larger one, objects, lists and longer strings stay `Unparsed`. */
export const SMALL_BYTES = 16 * 1024;

/** How many bytes are validated between two chances to pause. */
export const STEP_BYTES = 16 * 1024;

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
  /** Read it with the functions in `unparsed.ts`, since it is `Unparsed` if the document is large. */
  readonly value: unknown;
  /** Keys that were given more than once. `value` holds the last, but an agent might read another. */
  readonly repeated: readonly Path[];
  edit(edits: readonly Edit[]): Work<Buffer>;
  /** The items of the list at `path`. */
  slice(path: Path): Work<RawValue[]>;
}

/** Edits, arranged by the steps of their paths. */
export interface EditTree {
  value?: Edit['value'];
  below?: Map<string | number, EditTree>;
}

export function* toTree(edits: readonly Edit[]): Work<EditTree> {
  const root: EditTree = {};
  for (const [index, { path, value }] of edits.entries()) {
    let node = root;
    for (const step of path) {
      const below = (node.below ??= new Map());
      if (!below.has(step)) below.set(step, {});
      node = below.get(step);
    }
    node.value ??= value;
    if (index % 256 === 255) yield;
  }
  return root;
}

/** A short id may be replaced by a long one in many places, so without a limit a document could grow a hundredfold. */
const MAX_GROWTH_BYTES = 64 * 1024 * 1024;

/** The edited copy of a document, written from start to end. */
export class EditedBytes {
  length = 0;
  #buffer: Buffer;

  constructor(private readonly source: Buffer) {
    this.#buffer = Buffer.allocUnsafe(source.length + 512);
  }

  /** Appends a range of the original. */
  keep(start: number, end: number): void {
    this.#reserve(end - start);
    this.length += this.source.copy(this.#buffer, this.length, start, end);
  }

  append(content: string | Uint8Array): void {
    const size = Buffer.byteLength(content);
    this.#reserve(size);
    if (typeof content === 'string') this.#buffer.write(content, this.length);
    else this.#buffer.set(content, this.length);
    this.length += size;
  }

  insert(at: number, content: Uint8Array): void {
    this.#reserve(content.length);
    this.#buffer.copyWithin(at + content.length, at, this.length).set(content, at);
    this.length += content.length;
  }

  finish(): Buffer {
    return this.#buffer.subarray(0, this.length);
  }

  #reserve(more: number): void {
    const needed = this.length + more;
    if (needed <= this.#buffer.length) return;
    if (needed > this.source.length + MAX_GROWTH_BYTES) throw new RangeError('it grows too large when it is edited');
    const larger = Buffer.allocUnsafe(Math.ceil(needed * 1.25));
    this.#buffer.copy(larger, 0, 0, this.length);
    this.#buffer = larger;
  }
}
