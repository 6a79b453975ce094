import type { FieldReader } from './fields.ts';

type Fits = (value: unknown) => boolean;

const matches =
  (pattern: RegExp): Fits =>
  (value) =>
    typeof value === 'string' && pattern.test(value);

const isMediaType = matches(/^(?:[\w.+*-]{1,32}(?:\/[\w.+*-]{1,96})?(?:; ?charset=[\w-]{1,16})?)?$/);
const isFlag: Fits = (value) => typeof value === 'boolean';

/**
 * What A2A's own small fields look like in ordinary use. Many agents check none of them, and some hand the whole
 * request to a model, so prose in one would slip past a contract on the parts.
 */
const ORDINARY = {
  message: {
    messageId: matches(/^[\w.:+/=-]{0,128}$/),
    role: (value) => value === 1 || value === 'user' || value === 'ROLE_USER',
    kind: (value) => value === 'message',
  },
  part: { mediaType: isMediaType, mimeType: isMediaType },
  settings: {
    acceptedOutputModes: (value) => Array.isArray(value) && value.length <= 16 && value.every(isMediaType),
    historyLength: (value) => typeof value === 'number' || matches(/^\d{1,10}$/)(value),
    blocking: isFlag,
    returnImmediately: isFlag,
  },
} satisfies Record<string, Record<string, Fits>>;

/** The fields of an object that A2A does not define, and those that it defines but that hold something unusual. */
export function unknownFieldsIn(fields: FieldReader, kind: keyof typeof ORDINARY): readonly string[] {
  const checks: Record<string, Fits> = ORDINARY[kind];
  let strays = fields.unknownFields;
  for (const name in checks) {
    const value = fields.get(name);
    if (value !== undefined && !checks[name]?.(value)) strays = [...strays, name];
  }
  return strays;
}
