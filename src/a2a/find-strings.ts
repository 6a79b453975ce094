import type { Path } from '../core/json.ts';
import type { Work } from '../core/work.ts';
import { Unparsed } from './unparsed.ts';

/** `path` is absent for a key. It is valid only during the call. */
type StringVisitor = (text: string, path: Path | undefined) => void;

const CHUNK_BYTES = 128 * 1024;
/** The bytes of a value are searched before it is read, if it is this long and no deeper than this. */
const PRESEARCH = { length: 256, depth: 8 };

/** Visits every string and key, at any depth, that has one of these texts in it. The texts must be printable ASCII. */
export function* findStrings(value: unknown, texts: readonly string[], visit: StringVisitor): Work<void> {
  const path: (string | number)[] = [];
  const isWanted = (text: unknown): text is string =>
    typeof text === 'string' && texts.some((each) => text.includes(each));
  let escaped: RegExp | undefined;
  let count = 0;

  function* mayContain({ encoded: { bytes } }: Unparsed): Work<boolean> {
    const overlap = Math.max(...texts.map(({ length }) => length)) * '\\u0000'.length;
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      const chunk = bytes.subarray(at, at + CHUNK_BYTES + overlap);
      const isFound = chunk.includes('\\')
        ? (escaped ??= inAnySpelling(texts)).test(chunk.toString('latin1'))
        : texts.some((text) => chunk.includes(text));
      if (isFound) return true;
      yield;
    }
    return false;
  }

  function* search(node: object): Work<void> {
    const isUnparsed = node instanceof Unparsed;
    const isPresearched = isUnparsed && path.length <= PRESEARCH.depth && node.length >= PRESEARCH.length;
    if (isPresearched && !(yield* mayContain(node))) return;
    if (isUnparsed && node.kind === 'string') return searchScalar(node.parse());
    for (const entry of isUnparsed ? node.entries() : Array.isArray(node) ? node.entries() : Object.entries(node)) {
      if (++count % 64 === 0) yield;
      if (!entry) continue;
      const [key, child] = entry;
      if (isWanted(key)) visit(key, undefined);
      path.push(key);
      if (typeof child === 'object' && child !== null) yield* search(child);
      else searchScalar(child);
      path.pop();
    }
  }

  function searchScalar(scalar: unknown): void {
    if (isWanted(scalar)) visit(scalar, path);
  }

  if (typeof value === 'object' && value !== null) yield* search(value);
  else searchScalar(value);
}

/** Matches the texts with any of their characters written as a JSON escape. It may match more. */
function inAnySpelling(texts: readonly string[]): RegExp {
  const spell = (character: string): string => {
    const hex = character.charCodeAt(0).toString(16);
    return `(?:\\\\?\\x${hex}|\\\\u00${hex})`;
  };
  return new RegExp(texts.map((text) => text.replace(/./g, spell)).join('|'), 'i');
}
