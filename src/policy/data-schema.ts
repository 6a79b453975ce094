import { Ajv, type Options } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import formats, { type FormatName } from 'ajv-formats';
import canonicalize from 'canonicalize';
import { RE2JS } from 're2js';
import type { JsonObject } from '../core/json.ts';
import { quote } from '../core/refusal.ts';

/** Returns what is wrong with a data part, or `undefined` if it is valid. */
export type DataCheck = (data: unknown) => string | undefined;

/** Formats run on JavaScript's backtracking regex engine, so those with slow patterns, such as `url`, are left out. */
const FORMATS: FormatName[] = [
  'date',
  'time',
  'date-time',
  'duration',
  'email',
  'hostname',
  'ipv4',
  'ipv6',
  'uri',
  'uuid',
];

function linearRegExp(pattern: string): { test(text: string): boolean; toString(): string } {
  const compiled = RE2JS.compile(RE2JS.translateRegExp(pattern));
  // Ajv tells patterns apart by `toString`.
  return { test: (text) => compiled.test(text), toString: () => pattern };
}

const OPTIONS: Options = {
  code: { regExp: Object.assign(linearRegExp, { code: 'linearRegExp' }) },
  ownProperties: true,
  addUsedSchema: false,
  strictTypes: false,
  strictTuples: false,
  logger: false,
};

/** Gives a function that compiles a JSON Schema, and throws if it is not one. */
export function schemaCompiler(): (schema: JsonObject) => DataCheck {
  let current: Ajv | undefined;
  let draft7: Ajv | undefined;
  return (schema) => {
    if (schema.$async) throw new Error('$async is not part of JSON Schema');
    const ajv = String(schema.$schema).includes('draft-07')
      ? (draft7 ??= withLinearKeywords(new Ajv(OPTIONS)))
      : (current ??= withLinearKeywords(new Ajv2020(OPTIONS)));
    const validate = ajv.compile(schema);
    return (data) => {
      try {
        if (validate(data)) return undefined;
      } catch {
        return 'its data cannot be checked';
      }
      const { instancePath = '', message = 'is not valid' } = validate.errors?.at(-1) ?? {};
      return `its data${instancePath && ` at ${quote(instancePath)}`} ${message}`;
    };
  };
}

function withLinearKeywords(ajv: Ajv): Ajv {
  formats.default(ajv, FORMATS);
  // Ajv's own `uniqueItems` compares every pair of objects.
  return ajv.removeKeyword('uniqueItems').addKeyword({
    keyword: 'uniqueItems',
    type: 'array',
    schemaType: 'boolean',
    errors: false,
    error: { message: 'must not repeat an item' },
    validate: (unique: boolean, items: readonly unknown[]) =>
      !unique || new Set(items.map((item) => canonicalize(item))).size === items.length,
  });
}
