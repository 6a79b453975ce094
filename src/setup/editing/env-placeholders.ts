import { isPair, isScalar, isSeq, parseDocument, type Scalar, visit } from 'yaml';
import type { z } from 'zod';
import { validateSchema } from '../../config/validate.ts';
import { toData, YAML_OPTIONS } from '../../config/yaml-file.ts';
import { formatPath, type Path } from '../../core/json.ts';

/** A setting whose environment variable is not set. */
export interface UnsetVariable {
  readonly path: Path;
  readonly variable: string;
  readonly line: number;
}

/** One value of each kind that a setting can take. None of them leads anywhere. */
const STAND_INS = [
  'variable-is-not-set',
  'https://unset.invalid',
  'redis://unset.invalid',
  'unset.invalid:1',
  '1',
  '1s',
  '1/day',
  '192.0.2.1',
  '0'.repeat(64),
  '2000-01-01',
  'UTC',
  '/unset',
  'offloaded',
];

/**
 * The text of a config file, with a value of the right kind in place of each variable that is not set. Whoever adds
 * a caller should not need the Redis password, or any other secret of the running gateway.
 */
export function withPlaceholders(text: string, schema: z.ZodType): { text: string; unset: UnsetVariable[] } {
  if (!text.includes('${')) return { text, unset: [] };
  const document = parseDocument(text, YAML_OPTIONS);
  const sites: (UnsetVariable & { node: Scalar })[] = [];
  visit(document, {
    Scalar(role, node, above) {
      if (role === 'key' || typeof node.value !== 'string') return;
      const names = [...node.value.matchAll(/(?<!\$)\$\{([a-z_]\w*)\}/gi)].map(([, name = '']) => name);
      const variable = names.find((name) => process.env[name] === undefined);
      if (variable === undefined) return;
      const line = text.slice(0, node.range?.[0]).split('\n').length;
      sites.push({ path: pathOf([...above, node]), variable, line, node });
    },
  });
  if (sites.length === 0 || document.errors.length > 0) return { text, unset: [] };

  let unfit = sites;
  for (const standIn of STAND_INS) {
    for (const { node } of unfit) node.value = standIn;
    const faults = new Set<string>();
    validateSchema(schema, toData(document), (path) => faults.add(formatPath(path)));
    unfit = unfit.filter(({ path }) => faults.has(formatPath(path)));
    if (unfit.length === 0) break;
  }

  const filled = sites.filter((site) => !unfit.includes(site));
  const replace = (current: string, { node }: { node: Scalar }): string => {
    const [from = 0, to = 0] = node.range ?? [];
    const lineBreaks = current.slice(from, to).replace(/[^\n]/g, '');
    return current.slice(0, from) + JSON.stringify(node.value) + lineBreaks + current.slice(to);
  };
  return { text: filled.reduceRight(replace, text), unset: filled };
}

function pathOf(lineage: readonly unknown[]): Path {
  return lineage.flatMap((node, depth): Path => {
    if (isSeq(node)) return [node.items.indexOf(lineage[depth + 1])];
    return isPair(node) && isScalar(node.key) ? [String(node.key.value)] : [];
  });
}
