import {
  type Alias,
  type Document,
  isMap,
  isNode,
  isPair,
  isScalar,
  isSeq,
  LineCounter,
  type Pair,
  parseDocument,
  visit,
  type YAMLError,
} from 'yaml';
import type { z } from 'zod';
import { formatPath, type Path } from '../core/json.ts';
import { messageOf } from '../core/refusal.ts';
import type { Located } from './config.ts';
import { placeholderAt, type UnsetVariable } from './placeholders.ts';
import type { Position, Problems } from './problems.ts';
import { parseValidParts } from './valid-parts.ts';
import { validateSchema } from './validate.ts';

export type Environment = Readonly<Record<string, string | undefined>>;

export interface YamlSource {
  readonly file: string;
  readonly bytes: Uint8Array;
  /** Where `${NAME}` is read from. Without it, such text is left alone. */
  readonly env?: Environment;
  /** With this, an unset variable is not an error: it is reported here, and its setting gets a placeholder. */
  readonly onUnset?: (unset: UnsetVariable) => void;
  /** With this, a file that is well-formed YAML gives a value despite its problems: the valid parts of what this returns. */
  readonly salvage?: (data: unknown) => unknown;
}

type Report = (offset: number, message: string) => void;

type Unexpanded = Pick<UnsetVariable, 'path' | 'variable'> & { readonly offset: number };

/** Matches any text in the braces. Otherwise `${TOKEN:-default}` would be kept as text, and be used as the secret. */
const VARIABLE = /\$\$\{|\$\{([^}]*)\}/g;
const VARIABLE_NAME = /^[a-z_]\w*$/i;

/** The library's own check for repeated keys takes quadratic time, which is slow with thousands of callers. */
export const YAML_OPTIONS = { merge: true, uniqueKeys: false } as const;

export function toData(document: Document): unknown {
  return document.toJS({ maxAliasCount: 10_000 });
}

/** Reads one YAML file against a schema. Returns `undefined` if it reported a problem, and salvaged nothing. */
export function parseYamlFile<T>(
  { file, bytes, env, onUnset, salvage }: YamlSource,
  schema: z.ZodType<T>,
  problems: Problems,
): (Located & { readonly value: T }) | undefined {
  const before = problems.errors.length;
  const lineCounter = new LineCounter();
  const position = (offset: number): Position => {
    const { line, col } = lineCounter.linePos(offset);
    return { file, line: Math.max(line, 1), column: Math.max(col, 1) };
  };
  const report: Report = (offset, message) => problems.add(position(offset), message);

  let text: string;
  try {
    text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    report(0, 'this file is not UTF-8; save it as UTF-8');
    return undefined;
  }

  // The library does not treat a lone CR as a line end, so a comment would hide the rest of the file.
  const loneReturn = text.search(/\r(?!\r*\n)/);
  if (loneReturn !== -1) {
    const line = text.slice(0, loneReturn).split('\n').length;
    problems.add({ file, line, column: 1 }, 'this line ends in a lone CR; save the file with LF or CRLF line endings');
    return undefined;
  }

  const document = parseDocument(text, { ...YAML_OPTIONS, lineCounter, prettyErrors: false });
  // Only the first error on each line is reported, because the others follow from it.
  const errorLines = new Set<number>();
  for (const error of [...document.errors, ...document.warnings]) {
    const { line } = position(error.pos[0]);
    const source = text.slice(lineCounter.lineStarts[line - 1], lineCounter.lineStarts[line]);
    if (!errorLines.has(line)) report(error.pos[0], describeSyntax(error, source));
    errorLines.add(line);
  }
  if (errorLines.size > 0) return undefined;

  checkKeys(document, report);
  const unexpanded = env && text.includes('${') ? expandVariables(document, env, schema) : [];
  let data: unknown;
  try {
    data = toData(document);
  } catch (error) {
    const alias = findUnresolvedAlias(document);
    const unresolved = alias && `*${alias.source} refers to no anchor above it; text that begins with * needs quotes`;
    report(alias?.range?.[0] ?? 0, unresolved ?? messageOf(error));
    return undefined;
  }

  const at = (...path: Path): Position => position(offsetOf(document, path));
  const invalid = new Set<string>();
  const unexpandedPaths = new Set(unexpanded.map(({ path }) => formatPath(path)));
  const value = validateSchema(schema, data ?? {}, (path, message) => {
    invalid.add(formatPath(path));
    if (!unexpandedPaths.has(formatPath(path))) problems.add(at(...path), message);
  });
  for (const { path, offset, variable } of unexpanded) {
    // A setting such as a choice between modes has no valid placeholder, so it needs the real value.
    const hasPlaceholder = VARIABLE_NAME.test(variable) && !invalid.has(formatPath(path));
    if (onUnset && hasPlaceholder) onUnset({ ...position(offset), path, variable });
    else report(offset, describeUnexpanded(variable));
  }
  if (value !== undefined && problems.errors.length === before) return { value, at };
  const salvaged = salvage && parseValidParts(schema, salvage(data));
  return salvaged && { value: salvaged, at };
}

/** Gives each entry of the list at `key` its own position. */
export function locateEach<T>(entries: readonly T[], file: Located, key: string): (T & Located)[] {
  return entries.map((entry, index) => ({ ...entry, at: (...path: Path) => file.at(key, index, ...path) }));
}

/** Returns the variables that it could not expand. A value with such a variable is replaced by a placeholder. */
function expandVariables(document: Document, env: Environment, schema: z.ZodType): Unexpanded[] {
  const unexpanded: Unexpanded[] = [];
  visit(document, {
    Scalar(role, node, ancestors) {
      if (role === 'key' || typeof node.value !== 'string') return;
      let placeholder: string | undefined;
      const expanded = node.value.replace(VARIABLE, (whole, variable: string | undefined) => {
        if (variable === undefined) return whole.slice(1);
        const found = VARIABLE_NAME.test(variable) && Object.hasOwn(env, variable) ? env[variable] : undefined;
        if (found !== undefined) return found;
        const path = pathOf([...ancestors, node]);
        unexpanded.push({ path, offset: node.range?.[0] ?? 0, variable });
        placeholder = placeholderAt(schema, path) ?? 'variable-is-not-set';
        return whole;
      });
      node.value = placeholder ?? expanded;
    },
  });
  return unexpanded;
}

function describeUnexpanded(variable: string): string {
  return VARIABLE_NAME.test(variable)
    ? `the environment variable ${variable} is not set; write $\${${variable}} to keep it as text`
    : 'expected ${NAME}, in letters, digits and underscores and with no default; write $${ to keep it as text';
}

/** The path of the last node, given all nodes from the root to it. A merge key (`<<`) adds no step. */
function pathOf(nodes: readonly unknown[]): Path {
  return nodes.flatMap((node, depth): Path => {
    if (isSeq(node)) return [node.items.indexOf(nodes[depth + 1])];
    return isPair(node) && isScalar(node.key) && typeof node.key.value !== 'symbol' ? [String(node.key.value)] : [];
  });
}

/** Replaces the parser's message for the mistakes that are hard to see. */
function describeSyntax({ code, message }: YAMLError, line: string): string {
  if (code === 'MULTIPLE_DOCS') return 'expected one YAML document; remove this `---`';
  if (line.includes('\u00a0')) return 'this line has a no-break space, as pasted from a web page; type a plain one';
  if (code === 'UNEXPECTED_TOKEN' && /[[{].*(?<!["'])\$\{/.test(line)) {
    return 'between { } or [ ], a value with a variable needs quotes: "${NAME}"';
  }
  return message;
}

/** Reports keys that would otherwise be dropped silently. */
function checkKeys(document: Document, report: Report): void {
  visit(document, {
    Map(_, map) {
      const seen = new Set<string>();
      for (const { key } of map.items) {
        if (!isScalar(key) || typeof key.value === 'symbol') continue;
        const name = String(key.value);
        if (seen.has(name)) report(key.range?.[0] ?? 0, `${name} is given twice; keep one`);
        if (name === '__proto__') report(key.range?.[0] ?? 0, '__proto__ cannot be a key; choose another name');
        seen.add(name);
      }
    },
  });
}

/** The library says which alias has no anchor, but not where it is. */
function findUnresolvedAlias(document: Document): Alias | undefined {
  let unresolved: Alias | undefined;
  visit(document, {
    Alias(_, alias) {
      if (alias.resolve(document)) return undefined;
      unresolved = alias;
      return visit.BREAK;
    },
  });
  return unresolved;
}

/** The offset of the key or item at `path`, or of the nearest one above it that is written out. */
function offsetOf(document: Document, path: Path): number {
  let node: unknown = document.contents;
  let offset = 0;
  for (const step of path) {
    const pair = pairOf(node, step);
    const item: unknown = isSeq(node) && typeof step === 'number' ? node.items[step] : undefined;
    const marker = pair?.key ?? item;
    if (!isNode(marker)) break;
    offset = marker.range?.[0] ?? offset;
    node = pair ? pair.value : item;
  }
  return offset;
}

export function pairOf(node: unknown, step: string | number | undefined): Pair | undefined {
  return isMap(node) ? node.items.find(({ key }) => isScalar(key) && String(key.value) === step) : undefined;
}
