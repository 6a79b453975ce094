import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { Card, Endpoint } from '../../a2a/card.ts';
import { withQuery } from '../../bindings/binding.ts';
import { parseCard } from '../../cards/parse.ts';
import { allowRule, type Config } from '../../config/config.ts';
import type { AgentConfig } from '../../config/schema/agent.ts';
import { bareHost } from '../../core/network.ts';
import { messageOf, quote } from '../../core/refusal.ts';
import { chooseCredentials, placeKey } from '../agents/credential-choice.ts';
import { withDetectedVersion } from '../agents/detect-version.ts';
import { tryReadCard } from '../agents/read-card.ts';
import { type SampleCall, sampleGet, sampleSend, simplestEndpoint } from '../agents/sample-call.ts';
import { describePush, publicEndpoint } from '../callers/onboarding.ts';
import { privateCaFile } from '../certs/certificates.ts';
import type { LoadedConfig } from '../editing/draft.ts';
import { agentUrl, requireAgent } from '../input.ts';
import { type Finding, findingsFor } from './findings.ts';
import { get, type ProbeResponse, ProbeTimeout, probe } from './probe.ts';

/** A message that the operator has asked to be sent. */
export interface TestSend {
  readonly text: string;
  readonly key: string;
}

const DEFAULT_ENDPOINT: Endpoint = { binding: 'jsonrpc', version: '0.3', path: '/' };

/** Checks one agent as a caller would: through the gateway, and directly. */
export async function checkAgent(
  { config, draft }: LoadedConfig,
  agent: string,
  testSend: TestSend | undefined,
): Promise<Finding[]> {
  const settings = requireAgent(config, agent);
  const url = agentUrl(config, agent);
  const ca = privateCaFile(config);
  const knowsUpstream = ['upstream', 'skills'].every((key) => draft.unsetAt('agents', agent, key).length === 0);
  const [published, original] = await Promise.all([
    probe(get(`${url}.well-known/agent-card.json`), { ca }),
    knowsUpstream ? readCardAnonymously(config, agent) : undefined,
  ]);
  const bypass = knowsUpstream
    ? await checkBypass(agent, settings, original)
    : [findingsFor(agent, 'direct').note('not tried: its address is in an environment variable that is not set here')];
  if (published instanceof Error) {
    return [findingsFor(agent, 'card').fail(`no answer from ${url}: ${published.message}`), ...bypass];
  }

  const { finding, card = original } = checkCard(config, agent, published);
  const cardToUse = testSend && original ? await withDetectedVersion(config, agent, original) : card;
  const { endpoint = DEFAULT_ENDPOINT, endpointUrl = url } =
    (cardToUse && publicEndpoint(config, agent, cardToUse)) ?? {};
  const takesPush = config.registry.orgs.some(({ webhooks }) => webhooks.length > 0);
  return [
    finding,
    checkAnonymousCall(config, agent, await probe(sampleGet(endpointUrl, endpoint), { ca })),
    ...bypass,
    ...(takesPush ? [findingsFor(agent, 'webhooks').note(describePush(config, agent))] : []),
    ...(testSend
      ? [await sendTestMessage(config, agent, card, sampleSend(endpointUrl, endpoint, testSend.text), testSend.key)]
      : []),
  ];
}

async function readCardAnonymously(config: Config, agent: string): Promise<Card | undefined> {
  const settings = requireAgent(config, agent);
  const upstreamTls = settings.upstreamTls && { ...settings.upstreamTls, cert: undefined, key: undefined };
  const agents = { [agent]: { ...settings, upstreamAuth: undefined, upstreamTls } };
  const card = await tryReadCard({ ...config, agents }, agent);
  return card instanceof Error ? undefined : card;
}

function checkCard(config: Config, agent: string, { status, text }: ProbeResponse): { finding: Finding; card?: Card } {
  const report = findingsFor(agent, 'card');
  const settings = requireAgent(config, agent);
  if (status === 401 && settings.cardAccess === 'authenticated') {
    return { finding: report.note('served only to callers with a credential, so its addresses were not checked') };
  }
  if (status !== 200) return { finding: report.fail(describeFailure({ status, text })) };
  try {
    const card = parseCard(JSON.parse(text), { config, agent });
    // The gateway writes these two fields itself, with the URLs of the operator's issuers.
    const fromAgent = JSON.stringify({ ...card.source, securitySchemes: undefined, authentication: undefined });
    const leaks = internalAddresses(fromAgent, settings, new URL(config.publicUrl).host);
    const finding =
      leaks.length > 0
        ? report.fail(`shows internal addresses (${leaks.join(', ')}); take them out of the agent's card`)
        : report.ok('is served, and shows no internal address');
    return { finding, card };
  } catch (error) {
    return { finding: report.fail(`cannot be read: ${messageOf(error)}`) };
  }
}

function upstreamUrls({ upstream, skills }: AgentConfig): string[] {
  return [upstream, ...Object.values(skills.upstreams)].flatMap((one) => (Array.isArray(one) ? one : []));
}

/** The hosts in a card's URLs that are the agent's, or that mean nothing outside a private network. */
function internalAddresses(card: string, settings: AgentConfig, publicHost: string): string[] {
  const agentHosts = new Set(upstreamUrls(settings).map((url) => new URL(url).host));
  const { hostname: publicName } = new URL(`http://${publicHost}`);
  const urls = (card.match(/\b(?:https?|wss?):\/\/(?:\[[\da-f:.]+\]|[\w.-]+)(?::\d+)?/gi) ?? [])
    .filter((url) => URL.canParse(url))
    .map((url) => new URL(url));
  const isInternal = ({ host, hostname }: URL): boolean => {
    if (host === publicHost) return false;
    if (agentHosts.has(host)) return true;
    if (hostname === publicName || hostname === settings.host) return false;
    const name = bareHost(hostname);
    return isIP(name) ? ipaddr.process(name).range() !== 'unicast' : /^[^.]+$|\.(local|internal|svc)$/.test(name);
  };
  return [...new Set(urls.filter(isInternal).map(({ host }) => host))];
}

function checkAnonymousCall(config: Config, agent: string, answer: ProbeResponse | Error): Finding {
  const report = findingsFor(agent, 'guard');
  if (answer instanceof Error) return report.fail(`no answer to a call: ${answer.message}`);
  if (answer.status === 401) return report.ok('a call with no credential is refused');
  if (answer.status === 503) return report.note('not checked, since the gateway answers 503 for this agent');
  const open = allowRule(config, agent, 'anonymous');
  return open && answer.status < 500
    ? report.note(`calls with no credential are let in by the rule ${open.name}`)
    : report.fail(`a call with no credential got HTTP ${answer.status}, not 401`);
}

async function checkBypass(agent: string, settings: AgentConfig, card: Card | undefined): Promise<Finding[]> {
  const report = findingsFor(agent, 'direct');
  const remedy = 'whoever can reach it skips every check, so block all but the gateway (firewall or NetworkPolicy)';
  const urls = upstreamUrls(settings);
  if (urls.length === 0) {
    return [
      card
        ? report.warn(`serves its card directly to this machine; ${remedy}`)
        : report.note('not checked: no instance was found that serves its card to this machine'),
    ];
  }
  const endpoint = card && simplestEndpoint(card.endpoints);
  const checkUrl = async (url: string): Promise<Finding> => {
    const target = endpoint ? new URL(url).origin + endpoint.path : url;
    const answer = await probe(sampleGet(target, endpoint ?? DEFAULT_ENDPOINT), { unverified: true });
    if (answer instanceof ProbeTimeout) {
      return report.warn(`${url} is open to this machine, and may be hung: ${answer.message}`);
    }
    if (answer instanceof Error) return report.ok(`${url} does not answer this machine`);
    if (answer.status === 401 || answer.status === 403) return report.ok(`${url} refuses calls that skip the gateway`);
    return report.warn(`${url} also answers this machine directly; ${remedy}`);
  };
  return Promise.all([...new Set(urls)].map(checkUrl));
}

async function sendTestMessage(
  config: Config,
  agent: string,
  card: Card | undefined,
  call: SampleCall,
  key: string,
): Promise<Finding> {
  const report = findingsFor(agent, 'send');
  const credentials = chooseCredentials(card, [], { kinds: ['key'], external: false, builtinIssuer: false });
  if (!credentials) return report.fail('its card does not take an API key alone, and --send has nothing else');
  const { headers, query } = placeKey(credentials.keyIn, key);
  const answer = await probe(
    { ...call, url: withQuery(call.url, query), headers: { ...call.headers, ...headers } },
    { ca: privateCaFile(config), deadline: config.timeouts.reply },
  );
  if (answer instanceof Error) return report.fail(`no answer: ${answer.message}`);
  return answer.status === 200 && errorIn(answer.text) === undefined
    ? report.ok(`the agent answered ${quote(answer.text)}`)
    : report.fail(describeFailure(answer));
}

function describeFailure({ status, text }: Pick<ProbeResponse, 'status' | 'text'>): string {
  return `HTTP ${status}: ${(errorIn(text) ?? text).slice(0, 300)}`;
}

/** What went wrong, if anything did. JSON-RPC errors arrive as HTTP 200. */
function errorIn(text: string): string | undefined {
  try {
    const { error } = JSON.parse(text) as { error?: { message?: unknown } };
    if (!error) return undefined;
    return typeof error.message === 'string' ? error.message : text;
  } catch {
    return text;
  }
}
