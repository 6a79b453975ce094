import { formatPath, type JsonObject, type Path } from '../core/json.ts';
import { quote, Refusal } from '../core/refusal.ts';
import type { FieldRef } from './call.ts';
import { expand, isList, isMap, withText } from './unparsed.ts';

const MAX_ID_LENGTH = 1024;
/** Control characters and halves of surrogate pairs, which agents variously keep, drop or replace. */
const UNSAFE_IN_ID = /[\p{Cc}\p{Cs}]/u;

export const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (upper) => `_${upper.toLowerCase()}`);

/** No field has a name this long, and normalizing a run of combining marks takes quadratic time. */
const TOO_LONG_TO_NORMALIZE = /^(?:[_-]*[^[_-]){129}/;

/** A key as the most lenient JSON decoders compare it. For example, Go's ignores case and reads `ſ` as `s`. */
export function normalizeKey(key: string): string {
  if (TOO_LONG_TO_NORMALIZE.test(key)) return key;
  return key
    .replace(/[_-]+|\[.*/gs, '')
    .normalize('NFKC')
    .toUpperCase();
}

export function invalidParams(path: Path, fault: string): Refusal {
  const where = formatPath(path);
  return new Refusal('invalid_params', `${where.length > 120 ? `${where.slice(0, 120)}...` : where} ${fault}`.trim());
}

export function ambiguousKey(path: Path, key: string, intended: string): Refusal {
  return invalidParams(path, `has ${quote(key)}, which only some agents read as ${intended}; write ${intended}`);
}

/** The fields that one kind of object may have. Each is written as its name and any aliases: `parts|content`. */
export class FieldSet {
  readonly names = new Map<string, string>();
  readonly normalized = new Map<string, string>();

  constructor(...keys: readonly string[]) {
    for (const [name = '', ...aliases] of keys.map((key) => key.split('|'))) {
      for (const alias of [name, ...aliases]) {
        this.names.set(alias, name).set(snakeCase(alias), name);
        this.normalized.set(normalizeKey(alias), alias);
      }
    }
  }
}

/**
 * Reads one object of a request, and refuses it if agents could read it in different ways. A field may use its name, an
 * alias or snake_case, but only one of them. A key that only lenient decoders would match is refused. A null counts as
 * absent.
 */
export class FieldReader {
  /** Keys that are not in the field set. */
  readonly unknownFields: string[] = [];
  /** The key of each field that was sent under an alias or in snake_case. */
  #sentAs: Map<string, string> | undefined;
  readonly #object: JsonObject;

  constructor(
    given: unknown,
    fieldSet: FieldSet,
    readonly path: Path,
  ) {
    if (!isMap(given)) throw invalidParams(path, 'must be an object');
    const value = expand(given) as JsonObject;
    this.#object = value;
    for (const key in value) {
      const name = fieldSet.names.get(key);
      if (name === key) continue;
      if (name === undefined) {
        const intended = fieldSet.normalized.get(normalizeKey(key));
        if (intended) throw ambiguousKey(path, key, intended);
        if (value[key] !== null) this.unknownFields.push(key);
        continue;
      }
      const duplicate = Object.hasOwn(value, name) ? name : this.#sentAs?.get(name);
      if (duplicate)
        throw invalidParams(path, `has both ${duplicate} and ${key}, and agents differ on which counts; send one`);
      (this.#sentAs ??= new Map()).set(name, key);
    }
  }

  /** The key under which a field was sent. */
  key(name: string): string {
    return this.#sentAs?.get(name) ?? name;
  }

  pathTo(name: string): Path {
    return [...this.path, this.key(name)];
  }

  /** The value may be `Unparsed`. */
  get(name: string): unknown {
    return this.#object[this.key(name)] ?? undefined;
  }

  text(name: string): string | undefined {
    const value = withText(this.get(name));
    if (value === undefined || typeof value === 'string') return value;
    throw invalidParams(this.pathTo(name), 'must be a string');
  }

  /** A string with its path. An empty string counts as absent, as it does in protobuf. */
  ref(name: string): FieldRef | undefined {
    const value = this.text(name);
    return value ? { value, path: this.pathTo(name) } : undefined;
  }

  id(name: string): FieldRef | undefined {
    const ref = this.ref(name);
    return ref && checkId(ref);
  }

  list(name: string): readonly unknown[] {
    const value = this.get(name) ?? [];
    if (isList(value)) return expand(value) as unknown[];
    throw invalidParams(this.pathTo(name), 'must be a list');
  }

  object(name: string, fieldSet: FieldSet): FieldReader | undefined {
    const value = this.get(name);
    return value === undefined ? undefined : new FieldReader(value, fieldSet, this.pathTo(name));
  }

  /** An object with arbitrary keys, such as metadata. Its values may be `Unparsed`. */
  map(name: string): JsonObject | undefined {
    const value = this.get(name);
    if (value === undefined || isMap(value)) return expand(value) as JsonObject | undefined;
    throw invalidParams(this.pathTo(name), 'must be an object');
  }
}

export function checkId(ref: FieldRef): FieldRef {
  if (ref.value.length > MAX_ID_LENGTH) throw invalidParams(ref.path, `is longer than ${MAX_ID_LENGTH} characters`);
  if (UNSAFE_IN_ID.test(ref.value)) throw invalidParams(ref.path, 'holds a control character');
  return ref;
}
