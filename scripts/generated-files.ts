import { jsonSchemas } from './json-schema.ts';
import { renderProtoTables } from './proto-tables.ts';
import { renderReference } from './reference.ts';

/** The content of each generated file, by its path in the repository. */
export function generatedFiles(): Record<string, string> {
  const schemas = jsonSchemas();
  return {
    'schemas/gateway.schema.json': `${JSON.stringify(schemas.gateway, null, 2)}\n`,
    'schemas/policy.schema.json': `${JSON.stringify(schemas.policy, null, 2)}\n`,
    'docs/configuration.md': renderReference(schemas),
    'src/a2a/proto-0.3.generated.ts': renderProtoTables('0.3'),
    'src/a2a/proto-1.0.generated.ts': renderProtoTables('1.0'),
  };
}
