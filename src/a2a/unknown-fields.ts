import type { FieldReader } from './fields.ts';
import { expand, isList } from './unparsed.ts';

type Validator = (value: unknown) => boolean;

const matches =
  (pattern: RegExp): Validator =>
  (value) =>
    typeof value === 'string' && pattern.test(value);

const isMediaType = matches(/^(?:[\w.+*-]{1,32}(?:\/[\w.+*-]{1,96})?(?:; ?charset=[\w-]{1,16})?)?$/);
const areMediaTypes = (items: unknown[]): boolean => items.length <= 16 && items.every(isMediaType);
const isFlag: Validator = (value) => typeof value === 'boolean';

/**
 * The usual values of A2A's small fields. Many agents do not validate them, and some give the whole request to a model.
 * Free text in one of them would therefore bypass a contract, which checks the parts.
 */
const USUAL_VALUES = {
  message: {
    messageId: matches(/^[\w.:+/=-]{0,128}$/),
    role: (value) => value === 1 || value === 'user' || value === 'ROLE_USER',
    kind: (value) => value === 'message',
  },
  part: { mediaType: isMediaType, mimeType: isMediaType },
  settings: {
    acceptedOutputModes: (value) => isList(value) && areMediaTypes(expand(value) as unknown[]),
    historyLength: (value) => typeof value === 'number' || matches(/^\d{1,10}$/)(value),
    blocking: isFlag,
    returnImmediately: isFlag,
  },
} satisfies Record<string, Record<string, Validator>>;

/** The fields of an object that A2A does not define, and the defined fields that have an unusual value. */
export function unknownFieldsIn(fields: FieldReader, kind: keyof typeof USUAL_VALUES): string[] {
  const checks: Record<string, Validator> = USUAL_VALUES[kind];
  const unknown = [...fields.unknownFields];
  for (const name in checks) {
    const value = fields.get(name);
    if (value !== undefined && !checks[name]?.(value)) unknown.push(name);
  }
  return unknown;
}
