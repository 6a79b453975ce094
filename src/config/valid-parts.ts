import type { z } from 'zod';
import type { Path } from '../core/json.ts';
import { validateSchema } from './validate.ts';

/** Deletes from `data` whatever the schema refuses, and parses the rest. `undefined` if it refuses the whole. */
export function parseValidParts<T>(schema: z.ZodType<T>, data: unknown): T | undefined {
  const invalid: Path[] = [];
  const value = validateSchema(schema, data, (path) => invalid.push(path));
  if (value !== undefined) return value;

  const entries = invalid.map((path) => lastEntryOn(data, path));
  if (!entries.every((entry) => entry !== undefined)) return undefined;
  for (const { parent, key } of entries) Reflect.deleteProperty(parent, key);
  for (const parent of new Set(entries.map((entry) => entry.parent))) {
    // `flat(0)` closes the gaps that the deletions left.
    if (Array.isArray(parent)) parent.splice(0, parent.length, ...parent.flat(0));
  }
  return parseValidParts(schema, data);
}

/** The entry at `path`. For a missing key, that is the entry that lacks it. */
function lastEntryOn(parent: unknown, [key, ...rest]: Path): { parent: object; key: string | number } | undefined {
  if (key === undefined || typeof parent !== 'object' || parent === null || !Object.hasOwn(parent, key)) {
    return undefined;
  }
  return lastEntryOn(Reflect.get(parent, key), rest) ?? { parent, key };
}
