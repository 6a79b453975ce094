import { type Node, parseTree, visit } from 'jsonc-parser';
import type { Path } from '../core/json.ts';
import { type Document, type Edit, groupByFirstStep, type RawValue } from './document.ts';

const utf8 = new TextDecoder('utf-8', { fatal: true });

export class JsonDocument implements Document {
  private constructor(
    private readonly text: string,
    readonly value: unknown,
    readonly repeated: readonly Path[],
  ) {}

  /** Parses an agent's reply. Throws if it is not JSON. */
  static parse(source: Uint8Array | string): JsonDocument {
    const text = typeof source === 'string' ? source : utf8.decode(source);
    return new JsonDocument(text, JSON.parse(text), []);
  }

  /** Parses a caller's request, and also finds repeated keys. Throws a `RangeError` if it nests past `maxDepth`. */
  static check(bytes: Uint8Array, maxDepth: number): JsonDocument {
    const text = utf8.decode(bytes);
    const written = countKeysInText(text, maxDepth);
    const value: unknown = JSON.parse(text);
    return new JsonDocument(text, value, written === countKeys(value) ? [] : findRepeatedKeys(text));
  }

  edit(edits: readonly Edit[]): Buffer {
    return Buffer.from(this.#edited(parseTree(this.text), edits));
  }

  slice(path: Path): RawValue[] {
    const list = path.reduce<Node | undefined>(childOf, parseTree(this.text));
    return (list?.type === 'array' ? (list.children ?? []) : []).map((item) => Buffer.from(this.#source(item)));
  }

  /** The value at `path`, as it was written. */
  source(path: Path): string | undefined {
    const node = path.reduce<Node | undefined>(childOf, parseTree(this.text));
    return node && this.#source(node);
  }

  #source({ offset, length }: Node): string {
    return this.text.slice(offset, offset + length);
  }

  #edited(node: Node | undefined, edits: readonly Edit[]): string {
    const whole = edits.find(({ path }) => path.length === 0)?.value;
    if (whole instanceof Uint8Array) return utf8.decode(whole);
    if (typeof whole === 'object') return `[${whole.map((raw) => utf8.decode(raw)).join(',')}]`;
    if (whole !== undefined) return JSON.stringify(whole);

    const container = node?.type === 'object' || node?.type === 'array' ? node : undefined;
    const steps = [...groupByFirstStep(edits)].map(([step, below]) => {
      const child = childOf(container, step);
      return { step, child, text: this.#edited(child, below) };
    });
    const added = steps.filter(({ child }) => !child).map(({ step, text }) => `${JSON.stringify(step)}:${text}`);
    if (!container) return `{${added.join(',')}}`;

    const replaced = steps.flatMap(({ child, text }) => (child ? { child, text } : []));
    const last = container.offset + container.length - 1;
    let result = '';
    let from = container.offset;
    for (const { child, text } of replaced.toSorted((a, b) => a.child.offset - b.child.offset)) {
      result += this.text.slice(from, child.offset) + text;
      from = child.offset + child.length;
    }
    const comma = added.length > 0 && container.children?.length ? ',' : '';
    return result + this.text.slice(from, last) + comma + added.join(',') + this.text.charAt(last);
  }
}

function childOf(node: Node | undefined, step: string | number): Node | undefined {
  if (typeof step === 'number') return node?.children?.[step];
  return node?.children?.findLast((property) => property.children?.[0]?.value === step)?.children?.[1];
}

const QUOTE = 0x22;
const COLON = 0x3a;
const BACKSLASH = 0x5c;

/** Counts colons outside strings. A key is repeated exactly when this exceeds the keys of the parsed value. */
function countKeysInText(text: string, maxDepth: number): number {
  let keys = 0;
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = endOfString(text, at);
    else if (code === COLON) keys++;
    else if (code === 0x7d || code === 0x5d) depth--;
    else if ((code === 0x7b || code === 0x5b) && ++depth > maxDepth) {
      throw new RangeError(`it nests deeper than ${maxDepth} levels (limits.jsonDepth)`);
    }
  }
  return keys;
}

function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end !== -1; end = text.indexOf('"', end + 1)) {
    let before = end - 1;
    while (text.charCodeAt(before) === BACKSLASH) before--;
    if ((end - before) % 2 === 1) return end;
  }
  return text.length;
}

function countKeys(value: unknown): number {
  if (typeof value !== 'object' || value === null) return 0;
  let keys = 0;
  if (Array.isArray(value)) for (const item of value) keys += countKeys(item);
  else for (const key in value) keys += 1 + countKeys((value as Record<string, unknown>)[key]);
  return keys;
}

/** Each repeated key is stored with its path, which can take far more memory than the key takes in the body. */
const MAX_REPEATED_KEYS = 1000;

function findRepeatedKeys(text: string): Path[] {
  const repeated: Path[] = [];
  const open: Set<string>[] = [];
  visit(text, {
    onObjectBegin: () => void open.push(new Set()),
    onObjectEnd: () => void open.pop(),
    onObjectProperty(key, _offset, _length, _line, _column, pathOf) {
      const seen = open.at(-1);
      if (seen?.has(key) && repeated.push([...pathOf(), key]) > MAX_REPEATED_KEYS) {
        throw new RangeError(`it repeats more than ${MAX_REPEATED_KEYS} keys`);
      }
      seen?.add(key);
    },
  });
  return repeated;
}
