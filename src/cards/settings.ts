import { createPublicKey, type JsonWebKey, type KeyObject } from 'node:crypto';
import type { Config } from '../config/config.ts';
import type { Problems } from '../config/problems.ts';
import type { JsonObject } from '../core/json.ts';
import { messageOf } from '../core/refusal.ts';
import { parseCard, parseJson, parseSecurity } from './parse.ts';
import { SECURITY_FIELDS } from './requirements.ts';
import { grpcAddress, isHttpUrl } from './urls.ts';

/** Reports the errors in each agent's card settings that can be found without contacting the agent. */
export function compileCardSettings(config: Config, problems: Problems): void {
  for (const [agent, { security, card, cardKey, grpc }] of Object.entries(config.agents)) {
    const check = (key: string, inspect: () => unknown): void => {
      try {
        inspect();
      } catch (error) {
        problems.add(config.at('agents', agent, key), `agents.${agent}.${key}: ${messageOf(error)}`);
      }
    };
    const checkFile = (key: string, path: string, inspect: (bytes: Buffer) => unknown): void => {
      const bytes = config.read(path, ['agents', agent, key]);
      if (bytes) check(key, () => inspect(bytes));
    };

    if (security) check('security', () => checkSecurity(security));
    if (cardKey !== undefined) checkFile('cardKey', cardKey, parseCardKey);
    if (card !== undefined && !isHttpUrl(card)) {
      checkFile('card', card, (bytes) => parseCard(parseJson(bytes), { config, agent }));
    } else if (card !== undefined && !URL.canParse(card)) {
      problems.add(config.at('agents', agent, 'card'), `agents.${agent}.card: expected a valid URL, or a path`);
    }
    if (grpc && grpcAddress({ config, agent }) === undefined) {
      problems.warn(
        config.at('agents', agent, 'grpc'),
        `gRPC is not offered for ${agent}, since it has no path prefix; set grpc.listen, or give the agent a host`,
      );
    }
  }
}

/** Stricter than reading a card, because a typing error in the operator's block would silently weaken security. */
function checkSecurity(security: JsonObject): void {
  const unknown = Object.keys(security).find((key) => !SECURITY_FIELDS.includes(key));
  if (unknown !== undefined) {
    throw new Error(`unknown key "${unknown}"; expected securitySchemes and security, written as on a card`);
  }
  const faults = parseSecurity(security, [])
    .flat()
    .flatMap(({ name, scheme }) => (scheme.kind === 'unreadable' ? `"${name}" can never be met: ${scheme.why}` : []));
  if (faults.length > 0) throw new Error([...new Set(faults)].join('; '));
}

export function parseCardKey(bytes: Buffer): KeyObject {
  const text = new TextDecoder().decode(bytes).trim();
  try {
    return createPublicKey(text.startsWith('{') ? { key: JSON.parse(text) as JsonWebKey, format: 'jwk' } : text);
  } catch (cause) {
    throw new Error('the file holds no public key; expected PEM or one JWK', { cause });
  }
}
