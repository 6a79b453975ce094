import { isDeepStrictEqual } from 'node:util';
import type { YAMLMap, YAMLSeq } from 'yaml';
import { type Document, isCollection, isMap, isNode, isPair, isScalar, isSeq, type Pair, parseDocument } from 'yaml';
import { pairOf, toData, YAML_OPTIONS } from '../../config/yaml-file.ts';
import { formatPath, isObject, type Path } from '../../core/json.ts';
import { escapeVariables, formatBlock, formatInline, formatPairs, needsLines } from './yaml-format.ts';

const BOM = '\uFEFF';

type Splice = readonly [from: number, to: number, text: string];

/**
 * Changes a YAML file by splicing its text, since printing a parsed document would restyle every line. Each change
 * is parsed back and compared with the expected data, so a layout that splicing cannot handle is refused, not damaged.
 */
export class YamlEditor {
  readonly #file: string;
  readonly #bom: string;
  readonly #newline: string;
  readonly #step: string;
  #text: string;
  #document: Document;
  #data: object;

  constructor(file: string, text: string) {
    this.#file = file;
    this.#bom = text.startsWith(BOM) ? BOM : '';
    this.#text = text.slice(this.#bom.length);
    this.#newline = text.includes('\r\n') ? '\r\n' : '\n';
    this.#step = /^( +)[^\s#]/m.exec(text)?.[1] ?? '  ';
    this.#document = parseDocument(this.#text, YAML_OPTIONS);
    const [error] = this.#document.errors;
    if (error) throw new Error(`${file}: ${error.message}`);
    this.#data = dataOf(this.#document);
  }

  get text(): string {
    return this.#bom + this.#text;
  }

  /** The value as written, with no defaults. */
  get(path: Path): unknown {
    return path.reduce(childOf, this.#data);
  }

  /** Adds a key, and any missing above it, or replaces a scalar. */
  set(path: Path, value: unknown): void {
    const escaped = escapeVariables(value);
    this.#apply(path, this.#spliceToSet(path, escaped), (parent, key) => Reflect.set(parent, key, escaped));
  }

  append(path: Path, item: unknown): void {
    const existing = this.get(path);
    if (withoutEmpties(existing) == null) return this.set(path, [item]);
    const node = this.#document.getIn(path, true);
    const escaped = escapeVariables(item);
    const splice = isSeq(node) ? this.#spliceToExtend(node, [escaped]) : this.#spliceToMakeList(node, escaped);
    this.#apply(path, splice, (parent, key) => Reflect.set(parent, key, [existing, escaped].flat()));
  }

  remove(path: Path): void {
    const parent = this.#document.getIn(path.slice(0, -1), true);
    const step = path.at(-1);
    const item = isSeq(parent) ? parent.items[Number(step)] : pairOf(parent, step);
    const splice = isCollection(parent) && item ? this.#spliceToRemove(parent, item) : undefined;
    this.#apply(path, splice, (above, key) =>
      Array.isArray(above) ? above.splice(Number(key), 1) : Reflect.deleteProperty(above, key),
    );
  }

  #apply(path: Path, splice: Splice | undefined, change: (parent: object, key: string | number) => void): void {
    const expected = structuredClone(this.#data);
    const parent = path.slice(0, -1).reduce<object>((node, step) => {
      if (childOf(node, step) == null) Reflect.set(node, step, {});
      return Object(childOf(node, step));
    }, expected);
    change(parent, path.at(-1) ?? '');

    const text = splice && this.#text.slice(0, splice[0]) + splice[2] + this.#text.slice(splice[1]);
    const document = parseDocument(text ?? '', YAML_OPTIONS);
    const data = text !== undefined && document.errors.length === 0 && dataOf(document);
    if (!data || !isDeepStrictEqual(withoutEmpties(data), withoutEmpties(expected))) {
      const hint = 'it may be shared through a YAML anchor; write it out in full, or edit it by hand';
      throw new Error(`${this.#file}: cannot change ${formatPath(path)} and nothing else: ${hint}`);
    }
    this.#text = text;
    this.#document = document;
    this.#data = data;
  }

  #spliceToSet(path: Path, value: unknown): Splice | undefined {
    const nested = (from: number): unknown => path.slice(from).reduceRight((inner, key) => ({ [key]: inner }), value);
    let node: unknown = this.#document.contents;
    if (isBlank(node) && !isMap(node)) return this.#linesAfter(this.#text.length, '', Object(nested(0)));

    for (const [depth, step] of path.entries()) {
      const pair = pairOf(node, step);
      if (isMap(node) && !pair) return this.#spliceToExtend(node, Object(nested(depth)));
      if (isMap(node) && pair && isBlank(pair.value)) return this.#spliceToFill(node, pair, nested(depth + 1));
      node = isSeq(node) ? node.items[Number(step)] : pair?.value;
    }
    return isScalar(node) ? [startOf(node), endOf(node), formatInline(value)] : undefined;
  }

  /** Gives a value to a key that has none, or only `null`, `[]` or `{}`. */
  #spliceToFill(map: YAMLMap, pair: Pair, value: unknown): Splice {
    const afterColon = this.#text.indexOf(':', endOf(pair.key)) + 1;
    const end = Math.max(afterColon, endOf(pair));
    if (map.flow || !needsLines(value)) return [afterColon, end, ` ${formatInline(value)}`];
    const [lineEnd, , lines] = this.#linesAfter(end, this.#indentAt(startOf(pair)) + this.#step, value);
    return [afterColon, lineEnd, this.#text.slice(end, lineEnd) + lines];
  }

  /** Adds the pairs or items in `more` at the end of a collection. */
  #spliceToExtend(collection: YAMLMap | YAMLSeq, more: object): Splice {
    if (!collection.flow) return this.#linesAfter(endOf(collection), this.#indentAt(startOf(collection)), more);
    const last = collection.items.at(-1);
    if (!last) return [startOf(collection), endOf(collection), formatInline(more)];
    const added = Array.isArray(more) ? more.map(formatInline).join(', ') : formatPairs(more);
    return [endOf(last), endOf(last), `, ${added}`];
  }

  /** Turns a list that is written as its only item into a list of two. */
  #spliceToMakeList(only: unknown, item: unknown): Splice | undefined {
    if (!isNode(only)) return undefined;
    const [from, to] = [startOf(only), endOf(only)];
    if (!isMap(only) || only.flow) return [from, to, `[${this.#text.slice(from, to)}, ${formatInline(item)}]`];
    const [lineEnd, , lines] = this.#linesAfter(to, this.#indentAt(from), [item]);
    return [from, lineEnd, `- ${this.#text.slice(from, lineEnd).replace(/\n(?!$)/g, '\n  ')}${lines}`];
  }

  #spliceToRemove(collection: YAMLMap | YAMLSeq, item: unknown): Splice {
    const [from, to] = [startOf(item), endOf(item)];
    if (!collection.flow) {
      const first = isSeq(collection) ? this.#text.lastIndexOf('-', from - 1) : from;
      return [this.#lineStart(first), this.#lineEnd(to), ''];
    }
    const commaAfter = /^\s*, */.exec(this.#text.slice(to))?.[0];
    if (commaAfter) return [from, to + commaAfter.length, ''];
    const before = this.#text.slice(0, from).trimEnd();
    const previous = collection.items.at(-2);
    const followsComma = previous !== undefined && this.#text.slice(endOf(previous), before.length).trim() === ',';
    return [followsComma ? before.length - 1 : from, to, ''];
  }

  #linesAfter(offset: number, indent: string, value: object): Splice {
    const at = this.#lineEnd(offset);
    const lines = formatBlock(value, this.#step).map((line) => indent + line + this.#newline);
    const lacksNewline = at > 0 && this.#text[at - 1] !== '\n';
    return [at, at, (lacksNewline ? this.#newline : '') + lines.join('')];
  }

  #indentAt(offset: number): string {
    return ' '.repeat(offset - this.#lineStart(offset));
  }

  #lineStart(offset: number): number {
    return this.#text.lastIndexOf('\n', offset) + 1;
  }

  /** The offset after the line that contains the character before `offset`. */
  #lineEnd(offset: number): number {
    return this.#text.indexOf('\n', offset - 1) + 1 || this.#text.length;
  }
}

/** Copies through JSON, so that aliases share no objects and an unintended change to one is detected. */
function dataOf(document: Document): object {
  return JSON.parse(JSON.stringify(toData(document) ?? {})) as object;
}

/** A heading with nothing under it parses as null, and means the same as an empty list or mapping. */
function withoutEmpties(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const entries = Object.entries(value).map(([key, child]) => [key, withoutEmpties(child)] as const);
  return entries.length === 0 ? null : new Map(entries);
}

function childOf(node: unknown, step: string | number): unknown {
  return (isObject(node) || Array.isArray(node)) && Object.hasOwn(node, step) ? Reflect.get(node, step) : undefined;
}

function isBlank(node: unknown): boolean {
  return node == null || (isScalar(node) && node.value === null) || (isCollection(node) && node.items.length === 0);
}

function startOf(node: unknown): number {
  if (isPair(node)) return startOf(node.key);
  return isNode(node) ? (node.range?.[0] ?? 0) : 0;
}

/** Where the last thing written in a node ends. A block's own range includes the comments that follow it. */
function endOf(node: unknown): number {
  if (isPair(node)) {
    const end = endOf(node.value);
    return end > startOf(node.value) ? end : endOf(node.key);
  }
  if (isCollection(node) && !node.flow) return endOf(node.items.at(-1));
  return isNode(node) ? (node.range?.[1] ?? 0) : 0;
}
