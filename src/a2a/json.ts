import { isUtf8 } from 'node:buffer';
import type { Path } from '../core/json.ts';
import { parseUntrustedJson } from '../core/parse-json.ts';
import type { Work } from '../core/work.ts';
import {
  type Document,
  type Edit,
  EditedBytes,
  type EditTree,
  type RawValue,
  SMALL_BYTES,
  toTree,
} from './document.ts';
import { JsonScanner, OPEN_LIST, OPEN_OBJECT, QUOTE, type Span } from './json-scanner.ts';
import { type EncodedValue, type Entry, Unparsed } from './unparsed.ts';

/** It bounds the scanner's memory. A small document cannot nest this deep. */
const MAX_REPLY_DEPTH = 10_000;

export class JsonDocument implements Document {
  readonly value: unknown;
  expandedEntries = 0;

  private constructor(
    readonly scanner: JsonScanner,
    readonly repeated: readonly Path[],
  ) {
    const { bytes } = scanner;
    this.value = bytes.length > SMALL_BYTES ? valueAt(this, scanner.spanAt(0)) : parseUntrustedJson(bytes.toString());
  }

  /** Reads an agent's reply. Throws if it is not JSON. */
  static *parse(bytes: Buffer): Work<JsonDocument> {
    const scanner = scannerFor(bytes);
    if (scanner.bytes.length > SMALL_BYTES) yield* scanner.validate(MAX_REPLY_DEPTH, false);
    return new JsonDocument(scanner, []);
  }

  /** Reads a caller's request, and also finds repeated keys. Throws a `RangeError` if it nests past `maxDepth`. */
  static *check(bytes: Buffer, maxDepth: number): Work<JsonDocument> {
    const scanner = scannerFor(bytes);
    return new JsonDocument(scanner, yield* scanner.validate(maxDepth, true));
  }

  *edit(edits: readonly Edit[]): Work<Buffer> {
    const output = new EditedBytes(this.scanner.bytes);
    yield* this.#write(this.scanner.spanAt(0), yield* toTree(edits), output);
    return output.finish();
  }

  *slice(path: Path): Work<RawValue[]> {
    const list = yield* this.#find(path);
    const items: RawValue[] = [];
    if (!list || this.scanner.bytes[list.start] !== OPEN_LIST) return items;
    for (const [, { start, end }] of this.scanner.childrenOf(list)) {
      if (items.push(this.scanner.bytes.subarray(start, end)) % 64 === 0) yield;
    }
    return items;
  }

  /** The value at `path`, as it was written. */
  *source(path: Path): Work<string | undefined> {
    const span = yield* this.#find(path);
    return span && this.scanner.bytes.toString('utf8', span.start, span.end);
  }

  *#find(path: Path): Work<Span | undefined> {
    let span: Span | undefined = this.scanner.spanAt(0);
    for (const step of path) span = (yield* this.#children(span, new Set([step]))).get(step);
    return span;
  }

  /** The wanted members or items, in the order of the document. Of a repeated key, the last counts. */
  *#children(parent: Span | undefined, wanted: Pick<Set<string | number>, 'has'>): Work<Map<string | number, Span>> {
    const found = new Map<string | number, Span>();
    if (!this.#isContainer(parent)) return found;
    let count = 0;
    for (const [key, child] of this.scanner.childrenOf(parent)) {
      if (wanted.has(key)) {
        found.delete(key);
        found.set(key, child);
      }
      if (++count % 64 === 0) yield;
    }
    return found;
  }

  #isContainer(span: Span | undefined): span is Span {
    const first = span && this.scanner.bytes[span.start];
    return first === OPEN_OBJECT || first === OPEN_LIST;
  }

  *#write(span: Span | undefined, { value, below = new Map() }: EditTree, output: EditedBytes): Work<void> {
    if (value !== undefined) return writeValue(value, output);
    const container = this.#isContainer(span) ? span : undefined;
    const present = yield* this.#children(container, below);
    let from = container?.start ?? 0;
    let count = 0;
    for (const [step, child] of present) {
      output.keep(from, child.start);
      yield* this.#write(child, below.get(step) ?? {}, output);
      from = child.end;
      if (++count % 16 === 0) yield;
    }
    if (container) output.keep(from, container.end - 1);
    else output.append('{');

    let needsComma = container !== undefined && container.length > '{}'.length;
    for (const [step, edits] of present.size < below.size ? below : []) {
      if (present.has(step)) continue;
      output.append(`${needsComma ? ',' : ''}${JSON.stringify(step)}:`);
      yield* this.#write(undefined, edits, output);
      needsComma = true;
    }
    if (container) output.keep(container.end - 1, container.end);
    else output.append('}');
  }
}

function scannerFor(bytes: Buffer): JsonScanner {
  if (!isUtf8(bytes)) throw new TypeError('not valid UTF-8');
  const hasByteOrderMark = bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf;
  return new JsonScanner(hasByteOrderMark ? bytes.subarray(3) : bytes);
}

function writeValue(value: Edit['value'], output: EditedBytes): void {
  if (value instanceof Uint8Array) return output.append(value);
  if (typeof value !== 'object') return output.append(JSON.stringify(value));
  output.append('[');
  for (const [index, item] of value.entries()) {
    if (index > 0) output.append(',');
    output.append(item);
  }
  output.append(']');
}

function valueAt(document: JsonDocument, span: Span): unknown {
  const first = document.scanner.bytes[span.start];
  if (first === OPEN_OBJECT) return new UnparsedJson('object', document, span);
  if (first === OPEN_LIST) return new UnparsedJson('list', document, span);
  const isLongString = first === QUOTE && span.end - span.start > SMALL_BYTES;
  return isLongString ? new UnparsedJson('string', document, span) : document.scanner.parse(span);
}

class UnparsedJson extends Unparsed {
  constructor(
    readonly kind: Unparsed['kind'],
    readonly document: JsonDocument,
    private readonly span: Span,
  ) {
    super();
  }

  get length(): number {
    return this.span.length - (this.kind === 'string' ? '""'.length : 0);
  }

  get encoded(): EncodedValue {
    return { encoding: 'json', bytes: this.document.scanner.bytes.subarray(this.span.start, this.span.end) };
  }

  *entries(): Iterable<Entry> {
    for (const [key, child] of this.document.scanner.childrenOf(this.span)) yield [key, valueAt(this.document, child)];
  }

  parse(): unknown {
    return this.document.scanner.parse(this.span);
  }
}
