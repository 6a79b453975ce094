import { RE2JS } from 're2js';
import type { JsonObject } from '../core/json.ts';
import type { DataCheck } from './data-schema.ts';

/** A compiled `text` or `data` of a contract. */
export interface Matcher {
  /** An RE2 pattern or a JSON Schema. */
  readonly source: string | JsonObject;
  readonly pattern?: RE2JS;
  /** Returns what is wrong with a value, or `undefined` if it matches. */
  readonly test: (value: unknown) => string | undefined;
}

/** Gives a function that compiles a matcher, and rejects if its source is not valid. */
export function matcherCompiler(): (source: Matcher['source']) => Promise<Matcher> {
  let compileSchema: ((schema: JsonObject) => DataCheck) | undefined;
  return async (source) => {
    if (typeof source === 'string') {
      const pattern = RE2JS.compile(source);
      return {
        source,
        pattern,
        test: (text) => (pattern.testExact(text as string) ? undefined : 'its text does not match the pattern'),
      };
    }
    compileSchema ??= (await import('./data-schema.ts')).schemaCompiler();
    return { source, test: compileSchema(source) };
  };
}
