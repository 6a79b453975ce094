import { isObject, type JsonObject } from '../core/json.ts';
import { Refusal } from '../core/refusal.ts';
import type { Work } from '../core/work.ts';

export type Entry = readonly [key: string | number, value: unknown];

/** A value in a form that another process can parse. */
export interface EncodedValue {
  readonly encoding: 'json' | 'utf8' | 'struct' | 'list';
  readonly bytes: Buffer;
}

/**
 * An object, a list or a long string in a large document. Its bytes have been validated, but it is read only one level
 * at a time, and only if a reader asks. So data that the gateway does not judge never becomes objects.
 */
export abstract class Unparsed {
  abstract readonly kind: 'object' | 'list' | 'string';
  /** The characters of a string. For an object or a list, an estimate of its length as compact JSON. */
  abstract readonly length: number;
  abstract readonly encoded: EncodedValue;
  /** Shared by all the values of one document. */
  abstract readonly document: { expandedEntries: number };
  /** The members or items. `undefined` stands for bytes that were passed over, so that a reader can pause or give up. */
  abstract entries(): Iterable<Entry | undefined>;
  /** The whole value as plain data. For a large object or list, this takes long and needs much memory. */
  abstract parse(): unknown;
}

/** A string of any length. */
export type Text = string | Unparsed;

export const isText = (value: unknown): value is Text =>
  typeof value === 'string' || (value instanceof Unparsed && value.kind === 'string');

export const isList = (value: unknown): boolean =>
  value instanceof Unparsed ? value.kind === 'list' : Array.isArray(value);

export const isMap = (value: unknown): boolean =>
  value instanceof Unparsed ? value.kind === 'object' : isObject(value);

export const parsed = (value: unknown): unknown => (value instanceof Unparsed ? value.parse() : value);

/** Parses a long string, and returns any other value as it is. */
export const withText = (value: unknown): unknown => (isText(value) ? parsed(value) : value);

/** The length of a value as compact JSON. */
export function jsonLength(value: unknown): number {
  return value instanceof Unparsed ? value.length : JSON.stringify(value).length;
}

/** Whether it is an object with no members. */
export function isEmptyMap(value: unknown): boolean {
  if (!(value instanceof Unparsed)) return isObject(value) && Object.keys(value).length === 0;
  return value.kind === 'object' && value.entries()[Symbol.iterator]().next().done === true;
}

/** Every one of these is checked, with no pause. A small document cannot hold this many. */
const MAX_EXPANDED_ENTRIES = 10_000;

/** For requests: one level of an object or a list, as plain data. Returns any other value as it is. */
export function expand(value: unknown): unknown {
  if (!(value instanceof Unparsed) || value.kind === 'string') return value;
  const level = value.kind === 'list' ? [] : Object.create(null);
  for (const entry of value.entries()) {
    if (++value.document.expandedEntries > MAX_EXPANDED_ENTRIES) {
      const things = `${MAX_EXPANDED_ENTRIES} parts, fields and metadata keys`;
      throw new Refusal('too_large', `the request has more than ${things}; put bulk data inside one data part`);
    }
    if (entry) level[entry[0]] = entry[1];
  }
  return level;
}

/**
 * For replies: an object that has at least these members of `value`, or `undefined` if that is not an object. Long
 * strings are parsed, except for a part's content.
 */
export function* pick(value: unknown, keys: readonly string[]): Work<JsonObject | undefined> {
  if (!(value instanceof Unparsed)) return isObject(value) ? value : undefined;
  if (value.kind !== 'object') return undefined;
  const members: Record<string, unknown> = {};
  let count = 0;
  for (const entry of value.entries()) {
    const key = entry?.[0] as string;
    if (entry && keys.includes(key)) members[key] = key === 'text' || key === 'data' ? entry[1] : withText(entry[1]);
    if (++count % 16 === 0) yield;
  }
  return members;
}

/** For replies: runs `visit` on each item, if `list` is a list. */
export function* eachItem(list: unknown, visit: (item: unknown, index: number) => Work<void>): Work<void> {
  if (Array.isArray(list)) for (const [index, item] of list.entries()) yield* visit(item, index);
  if (!(list instanceof Unparsed) || list.kind !== 'list') return;
  let count = 0;
  for (const entry of list.entries()) {
    if (entry) yield* visit(entry[1], entry[0] as number);
    if (++count % 8 === 0) yield;
  }
}
