import { z } from 'zod';
import type { Path } from '../core/json.ts';
import type { Position } from './problems.ts';

/** A setting that holds a placeholder, because its environment variable is not set. */
export interface UnsetVariable extends Position {
  readonly path: Path;
  readonly variable: string;
}

/** A valid value for each schema that does not take free text. None of them names a real host or secret. */
export const placeholders = z.registry<{ readonly text: string }>();

/** The placeholder that the schema declares for the setting at `path`, if any. */
export function placeholderAt(schema: z.core.$ZodType | undefined, path: Path): string | undefined {
  if (!schema) return undefined;
  const [step, ...rest] = path;
  const declared = step === undefined && placeholders.get(schema);
  if (declared) return declared.text;
  if (schema instanceof z.ZodUnion) return schema.options.map((option) => placeholderAt(option, path)).find(Boolean);
  if (schema instanceof z.ZodPipe) return placeholderAt(schema.in, path);
  if (schema instanceof z.ZodObject) return placeholderAt(schema.shape[String(step)], rest);
  if (schema instanceof z.ZodRecord) return placeholderAt(schema.valueType, rest);
  if (schema instanceof z.ZodArray) return typeof step === 'number' ? placeholderAt(schema.element, rest) : undefined;
  const isWrapper =
    schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault;
  return isWrapper ? placeholderAt(schema.unwrap(), path) : undefined;
}
