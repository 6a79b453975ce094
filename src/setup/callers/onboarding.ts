import { RE2JS } from 're2js';
import type { Card } from '../../a2a/card.ts';
import { servedEndpoints } from '../../cards/publish.ts';
import type { Config } from '../../config/config.ts';
import { isObject } from '../../core/json.ts';
import type { CredentialChoice } from '../agents/credential-choice.ts';
import { simplestEndpoint } from '../agents/sample-call.ts';
import { privateCaFile } from '../certs/certificates.ts';
import { agentUrl, requireAgent } from '../input.ts';
import type { Secrets } from './credentials.ts';
import type { AllowOption } from './grants.ts';
import { curlSnippet, type Example, type SdkSnippet, sdkSnippet } from './snippets.ts';

/** What a new caller needs to know of one agent. */
export interface Onboarding {
  readonly agent: string;
  readonly url: string;
  readonly curl?: string;
  readonly sdk?: SdkSnippet;
  readonly note?: string;
}

export interface Access extends AllowOption {
  readonly card?: Card;
  readonly credentials?: CredentialChoice;
}

/** Where the gateway serves the agent's simplest endpoint. */
export function publicEndpoint(
  config: Config,
  agent: string,
  card: Card,
): Pick<Example, 'endpoint' | 'endpointUrl'> | undefined {
  const endpoint = simplestEndpoint(servedEndpoints(config, agent, card));
  return endpoint && { endpoint, endpointUrl: agentUrl(config, agent) + endpoint.publicPath.replace(/^\//, '') };
}

export function onboardingFor(config: Config, caller: string, secrets: Secrets, access: Access): Onboarding {
  const { agent, card, credentials } = access;
  const basics = { agent, url: agentUrl(config, agent) };
  if (!card || !credentials) return basics;
  if (credentials.tokenBy === 'token' || (credentials.certificate && !secrets.certificate)) {
    return {
      ...basics,
      note: `The caller brings its own ${credentials.certificate ? 'certificate' : 'bearer token'}.`,
    };
  }
  const target = publicEndpoint(config, agent, card);
  if (!target) return { ...basics, note: 'It speaks only gRPC; its card has the address.' };

  const { skill, text, note } = firstMessage(config, card, access);
  const example = {
    ...target,
    agentUrl: basics.url,
    tokenUrl: `${config.publicUrl}/oauth/token`,
    ca: privateCaFile(config),
    caller,
    secrets,
    credentials,
    skill,
    text,
  };
  return { ...basics, curl: curlSnippet(example), sdk: sdkSnippet(example), note };
}

/** Chooses "Hello", or if a contract would refuse that, an example from the card that the contract allows. */
function firstMessage(
  config: Config,
  card: Card,
  { agent, skills }: Access,
): Pick<Example, 'skill' | 'text'> & { note?: string } {
  const { enforce, contracts } = requireAgent(config, agent).skills;
  const greeting = { skill: skills[0], text: 'Hello' };
  if (enforce !== 'contract' || greeting.skill === undefined) return greeting;

  for (const skill of skills) {
    const pattern = contracts[skill]?.text;
    const text = pattern && [greeting.text, ...examplesOf(card, skill)].find((one) => RE2JS.matches(pattern, one));
    if (text) return { skill, text };
  }
  const contract = `agents.${agent}.skills.contracts.${greeting.skill}`;
  return { ...greeting, note: `Replace "Hello" with a message that fits ${contract}; anything else is refused.` };
}

function examplesOf({ source }: Card, skill: string): string[] {
  const skills: unknown[] = Array.isArray(source.skills) ? source.skills : [];
  const examples = skills.filter(isObject).find(({ id }) => id === skill)?.examples;
  return Array.isArray(examples) ? examples.filter((example) => typeof example === 'string') : [];
}

/** What an agent must reach and trust for push notifications to arrive. */
export function describePush(config: Config, agent: string): string {
  if (requireAgent(config, agent).delivery === 'direct') {
    return `${agent} calls webhooks itself (delivery: direct), so it must be able to reach them`;
  }
  const relay = config.relay.url ?? config.publicUrl;
  const ca = relay.startsWith('https:') && !config.relay.listen ? privateCaFile(config) : undefined;
  const trust = ca ? ` and trust ${ca} beside its usual CAs` : '';
  return `for push notifications, ${agent} must reach ${relay}/hooks/${trust}; if it cannot, set relay.listen and relay.url, or delivery: direct`;
}
