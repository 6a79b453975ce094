import { type JsonObject, type Path } from '../core/json.ts';
import type { FieldRef, Part } from './call.ts';
import { ambiguousKey, FieldReader, FieldSet, invalidParams, normalizeKey } from './fields.ts';
import { unknownFieldsIn } from './unknown-fields.ts';
import { isEmptyMap, isText, withText } from './unparsed.ts';

const CONTENTS = ['text', 'data', 'file', 'raw', 'url'];
const PART = new FieldSet(...CONTENTS, 'kind', 'type', 'metadata', 'filename', 'mediaType', 'mimeType');
const FILE = new FieldSet('uri|fileWithUri|url', 'bytes|fileWithBytes', 'name', 'mimeType');
const WRAPPED_DATA = new FieldSet('data');

export interface PartContext {
  /** The proto form of 0.3 wraps a data part's object as `data.data`. */
  readonly wrapsData: boolean;
  /** The indexes of the parts in which a key is repeated. */
  readonly withRepeatedKeys: ReadonlySet<unknown>;
  readonly fileUrls: FieldRef[];
}

/** Reads the parts of a message in any version's shape, and collects their file URLs. */
export function readParts(message: FieldReader, context: PartContext): Part[] {
  const path = message.pathTo('parts');
  return message.list('parts').map((value, index) => {
    const part = readPart(new FieldReader(value, PART, [...path, index]), context);
    // Agents differ on which repeated key counts, so such a part must not satisfy any contract.
    return context.withRepeatedKeys.has(index) ? { kind: 'unknown', extras: part.extras } : part;
  });
}

function readPart(part: FieldReader, { wrapsData, fileUrls }: PartContext): Part {
  const present = CONTENTS.filter((name) => part.get(name) !== undefined);
  if (present.length > 1) throw invalidParams(part.path, `holds both ${present.join(' and ')}; a part holds one`);
  const content = present[0];
  const kind = content === 'raw' || content === 'url' ? 'file' : content;
  const tag = part.get('kind') ?? part.get('type') ?? kind;
  const tagMatches = tag === kind && (part.get('type') ?? tag) === tag;

  const extras = unknownFieldsIn(part, 'part');
  if (!isEmptyMap(part.get('metadata') ?? {})) extras.push('metadata');
  if (kind !== 'file' && part.get('filename')) extras.push('filename');

  if (kind === 'file') {
    const url = part.ref('url') ?? part.object('file', FILE)?.ref('uri');
    if (url) fileUrls.push(url);
  }
  if (!tagMatches || kind === undefined) return { kind: 'unknown', extras };
  if (kind === 'text') {
    const text = part.get('text');
    if (isText(text)) return { kind, text, extras };
    throw invalidParams(part.pathTo('text'), 'must be a string');
  }
  if (kind !== 'data') return { kind: 'file', extras };
  const wrapper = wrapsData ? part.object('data', WRAPPED_DATA) : undefined;
  return { kind, data: (wrapper ?? part).get('data'), extras: [...extras, ...(wrapper?.unknownFields ?? [])] };
}

/** The metadata keys by which a caller names a skill to one agent. */
export class LabelKeys {
  readonly #exact: ReadonlySet<string>;
  readonly #normalized: ReadonlyMap<string, string>;

  constructor(keys: readonly string[]) {
    this.#exact = new Set(keys);
    this.#normalized = new Map(keys.toReversed().map((key) => [normalizeKey(key), key]));
  }

  has(key: string): boolean {
    return this.#exact.has(key);
  }

  collect(metadata: JsonObject, path: Path, labels: string[]): void {
    for (const key in metadata) {
      if (!this.#exact.has(key)) {
        const intended = this.#normalized.get(normalizeKey(key));
        if (intended) throw ambiguousKey(path, key, intended);
        continue;
      }
      const label = withText(metadata[key]) ?? '';
      if (typeof label !== 'string') throw invalidParams([...path, key], 'must be a string that names a skill');
      if (label) labels.push(label);
    }
  }
}
