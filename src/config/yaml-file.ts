import {
  type Alias,
  type Document,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  type Pair,
  parseDocument,
  visit,
  type YAMLError,
} from 'yaml';
import type { z } from 'zod';
import type { Path } from '../core/json.ts';
import { messageOf } from '../core/refusal.ts';
import type { Located } from './config.ts';
import type { Position, Problems } from './problems.ts';
import { validateSchema } from './validate.ts';

export type Environment = Readonly<Record<string, string | undefined>>;

export interface YamlSource {
  readonly file: string;
  readonly bytes: Uint8Array;
  /** Where `${NAME}` is read from. Without it, such text is left alone. */
  readonly env?: Environment;
}

type Report = (offset: number, message: string) => void;

/** Wider than a variable's name, or a shell's `${TOKEN:-default}` would itself become the secret. */
const PLACEHOLDER = /\$\$\{|\$\{([^}]*)\}/g;

/** The library's own check for repeated keys is quadratic, which shows with thousands of callers. */
export const YAML_OPTIONS = { merge: true, uniqueKeys: false } as const;

export function toData(document: Document): unknown {
  return document.toJS({ maxAliasCount: 10_000 });
}

/** Reads one YAML file against a schema. Returns nothing if it reported a problem. */
export function parseYamlFile<T>(
  { file, bytes, env }: YamlSource,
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

  // The library would take all that follows for one line, which after a comment means dropping it.
  const loneReturn = text.search(/\r(?!\r*\n)/);
  if (loneReturn !== -1) {
    const line = text.slice(0, loneReturn).split('\n').length;
    problems.add({ file, line, column: 1 }, 'this line ends in a lone CR; save the file with LF or CRLF line endings');
    return undefined;
  }

  const document = parseDocument(text, { ...YAML_OPTIONS, lineCounter, prettyErrors: false });
  // After its first fault on a line, the parser only stumbles over the rest.
  const faultyLines = new Set<number>();
  for (const fault of [...document.errors, ...document.warnings]) {
    const { line } = position(fault.pos[0]);
    const source = text.slice(lineCounter.lineStarts[line - 1], lineCounter.lineStarts[line]);
    if (!faultyLines.has(line)) report(fault.pos[0], describeSyntax(fault, source));
    faultyLines.add(line);
  }
  if (faultyLines.size > 0) return undefined;

  refuseLostKeys(document, report);
  const unexpanded = env && text.includes('${') ? expandVariables(document, env, report) : [];
  const reportedLines = new Set(unexpanded.map((offset) => position(offset).line));
  let data: unknown;
  try {
    data = toData(document);
  } catch (error) {
    const alias = findLooseAlias(document);
    const loose = alias && `*${alias.source} refers to no anchor above it; text that begins with * needs quotes`;
    report(alias?.range?.[0] ?? 0, loose ?? messageOf(error));
    return undefined;
  }

  const at = (...path: Path): Position => position(offsetOf(document, path));
  const value = validateSchema(schema, data ?? {}, (path, message) => {
    if (!reportedLines.has(at(...path).line)) problems.add(at(...path), message);
  });
  return value === undefined || problems.errors.length > before ? undefined : { value, at };
}

/** Returns the offsets of the values that it reported, where a second complaint would only be noise. */
function expandVariables(document: Document, env: Environment, report: Report): number[] {
  const faulty: number[] = [];
  visit(document, {
    Scalar(role, node) {
      if (role === 'key' || typeof node.value !== 'string') return;
      node.value = node.value.replace(PLACEHOLDER, (whole, name: string | undefined) => {
        if (name === undefined) return whole.slice(1);
        const isName = /^[a-z_]\w*$/i.test(name);
        const found = isName && Object.hasOwn(env, name) ? env[name] : undefined;
        if (found !== undefined) return found;
        const offset = node.range?.[0] ?? 0;
        report(
          offset,
          isName
            ? `the environment variable ${name} is not set; write $${whole} to keep it as text`
            : 'expected ${NAME}, in letters, digits and underscores and with no default; write $${ to keep it as text',
        );
        faulty.push(offset);
        return whole;
      });
    },
  });
  return faulty;
}

/** The parser speaks of tokens, which is no help with the mistakes that are hard to see. */
function describeSyntax({ code, message }: YAMLError, line: string): string {
  if (code === 'MULTIPLE_DOCS') return 'expected one YAML document; remove this `---`';
  if (line.includes('\u00a0')) return 'this line has a no-break space, as pasted from a web page; type a plain one';
  if (code === 'UNEXPECTED_TOKEN' && /[[{].*(?<!["'])\$\{/.test(line)) {
    return 'between { } or [ ], a value with a variable needs quotes: "${NAME}"';
  }
  return message;
}

/** Keys that would otherwise be dropped without a word. */
function refuseLostKeys(document: Document, report: Report): void {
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

/** The library says which alias has no anchor, but not where it stands. */
function findLooseAlias(document: Document): Alias | undefined {
  let loose: Alias | undefined;
  visit(document, {
    Alias(_, alias) {
      if (alias.resolve(document)) return undefined;
      loose = alias;
      return visit.BREAK;
    },
  });
  return loose;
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
