import { formatPath, isObject, type JsonObject, type Path } from '../core/json.ts';
import { quote, Refusal } from '../core/refusal.ts';
import type { FieldRef } from './call.ts';

const MAX_ID_LENGTH = 1024;
/** Control characters and halves of surrogate pairs, which agents variously keep, drop or replace. */
const UNSTABLE = /[\p{Cc}\p{Cs}]/u;

export const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (upper) => `_${upper.toLowerCase()}`);

/** Normalizing a run of combining marks takes quadratic time, and no field has a name this long. */
const MAX_NORMALIZED_LENGTH = 128;

/** What is left of a key once the most forgiving decoder is done with it. Go's reads `ſ` as `s`, for one. */
export function normalizeKey(key: string): string {
  const bare = key.replace(/[_-]+|\[.*/gs, '');
  return (bare.length > MAX_NORMALIZED_LENGTH ? bare : bare.normalize('NFKC')).toUpperCase();
}

export function invalidParams(path: Path, fault: string): Refusal {
  const where = formatPath(path);
  return new Refusal('invalid_params', `${where.length > 120 ? `${where.slice(0, 120)}...` : where} ${fault}`.trim());
}

export function ambiguousKey(path: Path, key: string, meant: string): Refusal {
  return invalidParams(path, `has ${quote(key)}, which only some agents read as ${meant}; write ${meant}`);
}

/** The keys that one kind of object may have. Each is given as its name, then any others it goes by: `parts|content`. */
export class FieldSet {
  readonly names = new Map<string, string>();
  readonly folded = new Map<string, string>();

  constructor(...keys: readonly string[]) {
    for (const [name = '', ...aliases] of keys.map((key) => key.split('|'))) {
      for (const spelling of [name, ...aliases]) {
        this.names.set(spelling, name).set(snakeCase(spelling), name);
        this.folded.set(normalizeKey(spelling), spelling);
      }
    }
  }
}

const NONE: readonly string[] = [];

/**
 * One object of a request, held to a single reading: a field may come in any one of its spellings, but never in two,
 * and never in a spelling that only some agents would recognise. A null is the same as nothing.
 */
export class FieldReader {
  /** Keys that the shape lacks. */
  unknownFields: readonly string[] = NONE;
  /** Fields that came under another spelling than their name. */
  #spellings: Map<string, string> | undefined;
  readonly #object: JsonObject;

  constructor(
    value: unknown,
    shape: FieldSet,
    readonly path: Path,
  ) {
    if (!isObject(value)) throw invalidParams(path, 'must be an object');
    this.#object = value;
    let extras: string[] | undefined;
    for (const key in value) {
      const name = shape.names.get(key);
      if (name === key) continue;
      if (name === undefined) {
        const meant = shape.folded.get(normalizeKey(key));
        if (meant) throw ambiguousKey(path, key, meant);
        if (value[key] !== null) this.unknownFields = extras = push(extras, key);
        continue;
      }
      const twin = Object.hasOwn(value, name) ? name : this.#spellings?.get(name);
      if (twin) throw invalidParams(path, `has both ${twin} and ${key}, and agents differ on which counts; send one`);
      this.#spellings = (this.#spellings ?? new Map<string, string>()).set(name, key);
    }
  }

  /** The spelling in which a field came. */
  key(name: string): string {
    return this.#spellings?.get(name) ?? name;
  }

  pathTo(name: string): Path {
    return [...this.path, this.key(name)];
  }

  get(name: string): unknown {
    return this.#object[this.key(name)] ?? undefined;
  }

  text(name: string): string | undefined {
    const value = this.get(name);
    if (value === undefined || typeof value === 'string') return value;
    throw invalidParams(this.pathTo(name), 'must be a string');
  }

  /** A string and its place. In protobuf an empty string is the same as none, and so it is here. */
  ref(name: string): FieldRef | undefined {
    const value = this.text(name);
    return value ? { value, path: this.pathTo(name) } : undefined;
  }

  id(name: string): FieldRef | undefined {
    const site = this.ref(name);
    return site && checkId(site);
  }

  list(name: string): readonly unknown[] {
    const value = this.get(name) ?? NONE;
    if (Array.isArray(value)) return value;
    throw invalidParams(this.pathTo(name), 'must be a list');
  }

  object(name: string, shape: FieldSet): FieldReader | undefined {
    const value = this.get(name);
    return value === undefined ? undefined : new FieldReader(value, shape, this.pathTo(name));
  }

  /** An object whose keys are the caller's own. */
  map(name: string): JsonObject | undefined {
    const value = this.get(name);
    if (value === undefined || isObject(value)) return value;
    throw invalidParams(this.pathTo(name), 'must be an object');
  }
}

function push(list: string[] | undefined, item: string): string[] {
  list?.push(item);
  return list ?? [item];
}

export function checkId(site: FieldRef): FieldRef {
  if (site.value.length > MAX_ID_LENGTH) throw invalidParams(site.path, `is longer than ${MAX_ID_LENGTH} characters`);
  if (UNSTABLE.test(site.value)) throw invalidParams(site.path, 'holds a control character');
  return site;
}
