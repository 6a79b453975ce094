import type { z } from 'zod';
import type { Config } from '../config/config.ts';
import type { AgentConfig } from '../config/schema/agent.ts';
import { name } from '../config/schema/values.ts';
import { didYouMean } from '../config/suggest.ts';
import { validateSchema } from '../config/validate.ts';
import type { Path } from '../core/json.ts';
import { quote } from '../core/refusal.ts';

/** Reads something that the user typed by the same rules as the config file. */
export function parseInput<T>(label: string, schema: z.ZodType<T>, text: string): T {
  return validateSchema(schema, text, (_, message) => {
    throw new Error(`${label}: ${message}${message.includes(JSON.stringify(text)) ? '' : `, not ${quote(text)}`}`);
  }) as T;
}

export interface CallerName {
  readonly id: string;
  readonly org: string;
  readonly name: string;
  /** Its path in gateway.yaml. */
  readonly path: Path;
}

export function parseCallerName(id: string): CallerName {
  const [org, own, ...rest] = id.split('/');
  if (!org || !own || rest.length > 0) {
    throw new Error(`expected a caller as org/name, such as finance/ledger, not ${quote(id)}`);
  }
  parseInput('org', name, org);
  parseInput('caller', name, own);
  return { id, org, name: own, path: ['orgs', org, 'callers', own] };
}

export function requireAgent(config: Config, agent: string): AgentConfig {
  const found = Object.hasOwn(config.agents, agent) ? config.agents[agent] : undefined;
  if (!found) throw new Error(`unknown agent ${quote(agent)}; ${didYouMean(agent, Object.keys(config.agents))}`);
  return found;
}

export function agentUrl(config: Config, agent: string): string {
  return `${config.publicUrl}/agents/${agent}/`;
}
