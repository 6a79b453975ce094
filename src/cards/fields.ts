import { snakeCase } from '../a2a/fields.ts';
import { isObject, type JsonObject } from '../core/json.ts';

/** A member under its own name or in snake_case, as Python agents write it. An explicit null counts as absent. */
export function field(object: unknown, name: string): unknown {
  return isObject(object) ? (object[name] ?? object[snakeCase(name)] ?? undefined) : undefined;
}

/** The first of these members that holds any text. */
export function textField(object: unknown, ...names: readonly string[]): string | undefined {
  return textsOf(names.map((name) => field(object, name))).find((text) => text !== '');
}

/** The value as a list. Hand-written cards often give a single item in place of a list. */
export function listOf(value: unknown): readonly unknown[] {
  return [value].flat().filter((item) => item != null);
}

export function textsOf(value: unknown): string[] {
  return listOf(value).filter((item) => typeof item === 'string');
}

/** A copy of `object` without these members, in camelCase or snake_case. */
export function without(object: unknown, names: readonly string[]): JsonObject {
  const dropped = new Set([...names, ...names.map(snakeCase)]);
  return Object.fromEntries(Object.entries(isObject(object) ? object : {}).filter(([name]) => !dropped.has(name)));
}

/** A word without its case and punctuation, so that `HTTP+JSON` and `http_json` compare equal. */
export function plainWord(text: string): string {
  return text.toLowerCase().replace(/[^a-z\d]/g, '');
}
