import type { JsonSchema } from './json-schema.ts';

const INTRODUCTION = `# Configuration

<!-- Generated from src/config/schema by \`npm run generate\`. -->

The gateway reads \`gateway.yaml\` and every YAML file under \`policies/\` that is not a \`*.test.yaml\`.
\`a2a-gateway check\` validates them, and a running gateway [reloads](operations.md#reloads) them when they change.
Editors can complete and check them with [gateway.schema.json](../schemas/gateway.schema.json) and
[policy.schema.json](../schemas/policy.schema.json), which \`init\` links.

Only \`agents\` is required; a key marked "required" below is needed once its parent is given. Unknown keys are errors.`;

const VALUES = `## Values

| Value | Written as |
|---|---|
| duration | A number with \`ms\`, \`s\`, \`m\`, \`h\` or \`d\`: \`250ms\`, \`1.5h\` |
| size | A number of bytes, or one with \`KiB\`, \`MiB\`, \`GiB\`, \`KB\`, \`MB\` or \`GB\`: \`64KiB\` |
| whole number | 1 or more |
| rate | A whole number per \`second\`, \`minute\`, \`hour\`, \`day\` or \`month\`: \`60/minute\` |
| date or time | \`2027-01-31\`, which begins at midnight UTC, or a time with its zone: \`2027-01-31T12:00:00Z\` |
| host:port | \`127.0.0.1:8443\`, or \`"[::1]:8443"\` in quotes |
| address or range | \`10.0.0.1\` or \`10.0.0.0/8\` |
| path | Absolute, or relative to \`gateway.yaml\` |
| list | \`[a, b]\`. A list of plain values may be written as its only item |

## Environment variables

\`\${NAME}\` anywhere in a value, in either kind of file, is replaced by that environment variable.

- Between \`{ }\` or \`[ ]\` the value needs quotes: \`admin: { token: "\${ADMIN_TOKEN}" }\`.
- A variable that is not set is an error. There are no defaults, so \`\${NAME:-text}\` is an error too.
- A variable cannot replace a key, a whole list or mapping, or \`true\` or \`false\`.
- Write \`$\${NAME}\` to keep \`\${NAME}\` as text.`;

/** The names that VALUES explains, by the start of the schema's title. */
const VALUE_NAMES = new Map([
  ['a duration', 'duration'],
  ['a size', 'size'],
  ['a whole number above', 'whole number'],
  ['a whole number per', 'rate'],
  ['a date', 'date or time'],
  ['host:port', 'host:port'],
  ['an address', 'address or range'],
  ['a SHA-256', '64 hex digits'],
]);

/** Their keys are listed elsewhere in the same table, as their descriptions say. */
const REPEATS = new Set(['skills.contracts.<name>.followUp', 'skills.upstreams']);

const SCALARS = new Map([
  ['string', 'text'],
  ['boolean', 'true or false'],
]);

/** docs/configuration.md */
export function renderReference({ gateway, policy }: Record<'gateway' | 'policy', JsonSchema>): string {
  const { agents, orgs, issuers, limits, timeouts, ...rest } = fieldsOf(gateway);
  const below = (schema: JsonSchema | undefined): string[] => rowsBelow(entryOf(schema ?? {}), '');
  const { rules, limits: quotas } = fieldsOf(policy);
  const sections = [
    ['The gateway', 'At the top of `gateway.yaml`.', rowsBelow({ properties: rest }, '')],
    ['Agents', 'Under `agents.<name>`.', below(agents)],
    ['Organisations and callers', 'Under `orgs.<name>`. A caller is known as `org/name`.', below(orgs)],
    ['Outside issuers', 'Under `issuers.<name>`.', below(issuers)],
    [
      'Limits and timeouts',
      'At the top of `gateway.yaml`. Quotas are set in policy files.',
      [...rowsBelow(limits ?? {}, 'limits.'), ...rowsBelow(timeouts ?? {}, 'timeouts.')],
    ],
    ['Rules', `Each item of \`rules\` in a policy file. ${rules?.description}`, below(rules)],
    ['Quotas', `Each item of \`limits\` in a policy file. ${quotas?.description}`, below(quotas)],
  ] as const;
  const header = '| Key | Value | Default | Meaning |\n|---|---|---|---|';
  const pages = sections.map(([title, where, rows]) => `## ${title}\n\n${where}\n\n${header}\n${rows.join('\n')}`);
  const links = sections.map(([title]) => `[${title}](#${title.toLowerCase().replaceAll(' ', '-')})`);
  return `${[INTRODUCTION, links.join(' · '), VALUES, ...pages].join('\n\n')}\n`;
}

function rowsBelow(schema: JsonSchema, prefix: string): string[] {
  return Object.entries(fieldsOf(schema)).flatMap(([key, field]) => {
    const given = JSON.stringify(field.default)?.replaceAll('"', '').replaceAll(',', ', ');
    const fallback = given === undefined || given === '{}' || given === '[]' ? '' : `\`${given}\``;
    const cells = [`\`${prefix}${key}\``, kindOf(field), schema.required?.includes(key) ? 'required' : fallback];
    return [`| ${[...cells, field.description ?? ''].join(' | ')} |`, ...rowsInside(field, prefix + key)];
  });
}

function rowsInside(schema: JsonSchema, path: string): string[] {
  if (REPEATS.has(path)) return [];
  if (schema.anyOf) {
    const rows = branchesOf(schema)
      .map((branch) => rowsInside(branch, path))
      .filter((form) => form.length > 0);
    if (rows.length < 2) return rows.flat();
    return rows.flatMap((form, index) => form.map((row) => row.replace('` |', `\` (form ${index + 1}) |`)));
  }
  if (schema.properties) return rowsBelow(schema, `${path}.`);
  if (schema.items) return rowsInside(entryOf(schema), `${path}[]`);
  return typeof schema.additionalProperties === 'object' ? rowsInside(entryOf(schema), `${path}.<name>`) : [];
}

function kindOf(schema: JsonSchema): string {
  const { title } = schema;
  if (title) return [...VALUE_NAMES].find(([start]) => title.startsWith(start))?.[1] ?? title;
  if (schema.anyOf) return [...new Set(branchesOf(schema).map(kindOf))].join(' or ');
  const words = schema.enum ?? (schema.const === undefined ? undefined : [schema.const]);
  if (words) return words.map((word) => `\`${word}\``).join(', ');
  if (schema.items) return entryOf(schema).properties ? 'list' : `list (${kindOf(entryOf(schema))})`;
  return SCALARS.get(String(schema.type)) ?? 'mapping';
}

/** The choices of a union, without the shorthand for a list of one. */
function branchesOf({ anyOf = [] }: JsonSchema): JsonSchema[] {
  return anyOf[0]?.items && anyOf.length === 2 ? anyOf.slice(0, 1) : anyOf;
}

function fieldsOf(schema: JsonSchema): Record<string, JsonSchema> {
  return (schema.properties ?? {}) as Record<string, JsonSchema>;
}

function entryOf(schema: JsonSchema): JsonSchema {
  return (schema.items ?? schema.additionalProperties ?? {}) as JsonSchema;
}
