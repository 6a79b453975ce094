import { dirname, relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { SERVER_TLS } from './certs/certificates.ts';
import { escapeVariables, formatInline } from './editing/yaml-format.ts';

/** The policy file that `caller add` writes to. */
export const CALLERS_POLICY = 'callers.yaml';

/** Relative when the package is a dependency of the user's project, so that the link works in other checkouts. */
function schemaLink(kind: 'gateway' | 'policy', file: string): string {
  const url = new URL(`../../schemas/${kind}.schema.json`, import.meta.url);
  const path = relative(dirname(file), fileURLToPath(url)).replaceAll(sep, '/');
  return `# yaml-language-server: $schema=${/^(\.\.\/)?node_modules\//.test(path) ? path : url.href}`;
}

export interface TemplateValues {
  readonly name: string;
  readonly upstream: string;
  readonly card?: string;
  readonly listen: string;
  readonly admin: string;
  readonly publicUrl?: string;
}

export function gatewayTemplate(file: string, values: TemplateValues): string {
  const yaml = (value: unknown): string => formatInline(escapeVariables(value));
  const publicUrl = values.publicUrl ? `publicUrl: ${yaml(values.publicUrl)}` : '# publicUrl: https://a2a.example.com';
  return `${schemaLink('gateway', file)}
# Changes apply without a restart. \`a2a-gateway check\` validates them first.

listen: ${yaml(values.listen)}
${publicUrl}  # the URL that callers use; localhost by default
tls: ${yaml(SERVER_TLS)}
admin: { listen: ${yaml(values.admin)} }  # /metrics, /healthz and /readyz; keep it private

agents:
  ${yaml(values.name)}:
    upstream: ${yaml(values.upstream)}${values.card ? `\n    card: ${yaml(values.card)}` : ''}
    # A caller may use every skill or none, until you choose how skills are enforced:
    # skills:
    #   enforce: contract  # or route, agent, declared
    #   contracts:
    #     price-lookup: { text: 'price SKU-\\d{1,8}' }

# Who may call. \`a2a-gateway caller add\` writes here, and keeps only hashes of secrets.
orgs:
`;
}

export function policyTemplate(file: string): string {
  return `${schemaLink('policy', file)}
# \`a2a-gateway caller add\` writes here. Edit it freely, or add more files beside it.

# Nothing is allowed until a rule allows it. Any matching deny wins.
rules:

# Every matching limit applies.
limits:
`;
}
