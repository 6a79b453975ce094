import { z } from 'zod';
import { formatPath, isObject, type Path } from '../core/json.ts';
import { didYouMean } from './suggest.ts';

type Issue = z.core.$ZodIssue;

const NOUNS: Readonly<Record<string, string>> = {
  record: 'a mapping of names to values',
  array: 'a list',
  string: 'text',
  boolean: 'true or false',
};

/** Checks parsed YAML against a schema, and reports each problem in plain words. */
export function validateSchema<T>(
  schema: z.ZodType<T>,
  data: unknown,
  report: (path: Path, message: string) => void,
): T | undefined {
  const result = schema.safeParse(data, { error: describe, reportInput: true });
  if (result.success) return result.data;

  const issues = result.error.issues.flatMap((issue) => flattenIssue(issue, []));
  if (issues.filter((issue) => fillEmptySection(data, issue)).length > 0) return validateSchema(schema, data, report);

  for (const issue of issues) {
    const path = issue.path as Path;
    if (issue.code === 'unrecognized_keys') {
      const known = issue.message.split(' ');
      for (const key of issue.keys) report([...path, key], `unknown key ${key}; ${didYouMean(key, known)}`);
    } else {
      const message = issue.code === 'invalid_key' ? (issue.issues[0]?.message ?? issue.message) : issue.message;
      report(path, path.length > 0 ? `${formatPath(path)}: ${message}` : message);
    }
  }
  return undefined;
}

function describe(issue: z.core.$ZodRawIssue): string | undefined {
  switch (issue.code) {
    case 'unrecognized_keys':
      // Passes the known keys to `validateSchema`, which writes one message for each unknown key.
      return issue.inst instanceof z.ZodObject ? Object.keys(issue.inst.shape).join(' ') : undefined;
    case 'invalid_type':
      return `${issue.input === undefined ? 'missing; ' : ''}expected ${describeType(issue)}`;
    case 'invalid_union': {
      // No single branch describes a missing value, so use the description of the key.
      const description = issue.inst instanceof z.ZodType ? issue.inst.description : undefined;
      return issue.input === undefined && description ? `missing. ${description}` : undefined;
    }
    case 'invalid_value':
      return `expected ${issue.values.length > 1 ? 'one of ' : ''}${issue.values.join(', ')}`;
    default:
      return undefined;
  }
}

function describeType({ inst, expected, input }: z.core.$ZodRawIssue<z.core.$ZodIssueInvalidType>): string {
  if (inst instanceof z.ZodObject) {
    const keys = Object.keys(inst.shape);
    return `a mapping with the keys ${keys.slice(0, 5).join(', ')}${keys.length > 5 ? ', ...' : ''}`;
  }
  const lacksQuotes = expected === 'string' && (typeof input === 'number' || typeof input === 'boolean');
  return lacksQuotes ? 'text (in quotes, if it looks like a number)' : (NOUNS[expected] ?? expected);
}

/** For a union, returns only the issues of the branch that is closest to the input. */
function flattenIssue(issue: Issue, above: readonly PropertyKey[]): Issue[] {
  const path = [...above, ...issue.path];
  if (issue.code !== 'invalid_union' || /^(expected|missing)/.test(issue.message)) return [{ ...issue, path }];
  const branches = issue.errors.map((branch) => branch.flatMap((inner) => flattenIssue(inner, path)));
  const distance = (branch: readonly Issue[]): number =>
    branch.reduce((sum, inner) => {
      if (inner.code === 'unrecognized_keys') return sum + inner.keys.length;
      if (inner.path.length > path.length) return sum + 1;
      if (inner.code === 'invalid_value') return sum + (typeof inner.input === 'string' ? 1 : 100);
      return sum + (inner.code === 'invalid_type' ? 100 : 1);
    }, 0);
  const wanted = issue.input == null ? branches.slice(0, 1) : branches;
  return wanted.toSorted((a, b) => distance(a) - distance(b))[0] ?? [{ ...issue, path }];
}

/** A heading with nothing under it, such as `callers:` once its last entry is commented out, means "none". */
function fillEmptySection(data: unknown, issue: Issue): boolean {
  if (issue.code !== 'invalid_type' || issue.input !== null) return false;
  const empty = { object: {}, record: {}, array: [] }[issue.expected as string];
  const key = issue.path.at(-1);
  const parent = issue.path.slice(0, -1).reduce<unknown>((node, step) => Reflect.get(Object(node), step), data);
  return empty !== undefined && typeof key === 'string' && isObject(parent) && Reflect.set(parent, key, empty);
}
