import { range } from '../load/callers.ts';
import { ask } from '../load/connection.ts';
import {
  AGENT,
  answers,
  type Call,
  exactly,
  OTHER_SKILL,
  rpc,
  SENT,
  SKILL,
  saying,
  send,
  toAgent,
} from '../load/messages.ts';
import { type Contender, compare, RUN_UP } from '../measure.ts';
import { agentConfig, CALLER, CLIENT_SECRET, get, POLICY, startGateway, startTlsGateway } from '../proxies/gateway.ts';
import { COST_COLUMNS, costCells, figure, figureOf, type Section, table } from '../report.ts';
import type { Proxy, Rig } from '../rig.ts';

const LISTED_TASKS = 100;
const PAGE_SIZE = 50;
/** Signing them takes longer than checking them, so they are counted out beforehand. */
const NEW_TOKENS_PER_SECOND = 1500;
const ORDINARY = 'An ordinary send';

type Row = Omit<Contender, 'proxy'> & { readonly proxy?: Proxy };

/** Beside the usual agent, one with contracts and one whose quota is spent. */
function startWithMoreAgents(rig: Rig): Promise<Proxy> {
  const data = { type: 'object', required: ['sku'], properties: { sku: { type: 'string' }, note: { type: 'string' } } };
  const contracts = { [SKILL]: { text: '^What would [\\w ?]+$', freeText: true, data } };
  const upstream = rig.agent.url;
  const declared = agentConfig(rig);
  const agents = {
    [AGENT]: declared,
    spent: declared,
    strict: { upstream, skills: { enforce: 'contract', contracts } },
  };
  const limits = [...POLICY.limits, { name: 'spent', callers: ['all'], agents: ['spent'], messages: ['0/day'] }];
  return startGateway(rig, { config: { agents }, policy: { ...POLICY, limits } });
}

/** Has the agent list tasks that the caller owns. */
async function listTasks({ agent, token }: Rig, proxy: Proxy): Promise<Call> {
  const replies = await Promise.all(range(LISTED_TASKS).map(() => ask(proxy, send(token))));
  const tasks = replies.map(({ body }) => JSON.parse(body).result.task);
  agent.listing = JSON.stringify({ tasks, nextPageToken: '', pageSize: LISTED_TASKS, totalSize: LISTED_TASKS });
  return rpc('ListTasks', { pageSize: PAGE_SIZE }, token, ({ status, body }) => {
    return status === 200 && body.split('TASK_STATE_COMPLETED').length === PAGE_SIZE + 1;
  });
}

function firstSeenTokens({ issuer, options }: Rig, seconds: number): Row {
  const calls = Math.ceil(NEW_TOKENS_PER_SECOND * seconds);
  const needed = calls + options.repeats * (calls + Math.ceil(calls * RUN_UP));
  const sends = range(needed).map(() => send(issuer.bearer()));
  return { name: 'A send with a first-seen token', calls: sends, extent: { calls }, warmUp: { calls } };
}

function contracts({ token }: Rig): Row[] {
  const parts = [{ data: { sku: 'SKU-1042', note: 'x'.repeat(820) } }];
  const withData = rpc('SendMessage', { message: { ...saying().message, parts } }, token, exactly(SENT.jsonrpc));
  return [
    { name: 'A send held to a text contract', calls: [toAgent('strict', send(token))] },
    { name: 'A send held to a data contract, with no label', calls: [toAgent('strict', withData)] },
  ];
}

function refusals({ token, issuer }: Rig): Row[] {
  const refused = (name: string, call: Call, accepts: Call['accepts']): Row => {
    return { name: `Refused: ${name}`, calls: [{ ...call, accepts }], local: true };
  };
  // An address that keeps sending bad credentials is soon throttled.
  const turnedAway: Call['accepts'] = ({ status }) => status === 401 || status === 429;
  return [
    refused('a forged token', send(issuer.forged()), turnedAway),
    refused('a skill that is not allowed', send({ ...token, 'x-a2a-skill': OTHER_SKILL }), answers(403, '-31403')),
    refused('over quota', toAgent('spent', send(token)), answers(429, '-31429')),
  ];
}

function ownPages(): Row[] {
  const form = { grant_type: 'client_credentials', client_id: CALLER, client_secret: CLIENT_SECRET };
  const token: Call = {
    method: 'POST',
    path: '/oauth/token',
    headers: { 'content-type': 'application/x-www-form-urlencoded' },
    body: String(new URLSearchParams(form)),
    accepts: answers(200, '"access_token"'),
  };
  const card = get(`/agents/${AGENT}/.well-known/agent-card.json`, answers(200, `/agents/${AGENT}/`));
  return [
    { name: 'The card', calls: [card], local: true },
    { name: 'The token endpoint', calls: [token], local: true },
  ];
}

export async function untuned(rig: Rig): Promise<Section> {
  const seconds = rig.options.seconds / 3;
  const proxy = await startWithMoreAgents(rig);
  const secure = await startTlsGateway(rig);
  const handshakes = { proxy: secure.proxy, reconnect: true, concurrency: 16 };
  const rows: Row[] = [
    { name: ORDINARY, calls: [send(rig.token)], warmUp: { seconds: rig.options.warmUp } },
    { name: 'A send on a new TLS connection', ...handshakes, calls: [send(rig.token)], tls: secure.tls },
    { name: 'A send on a new mTLS connection', ...handshakes, calls: [send({})], tls: secure.mutual },
    firstSeenTokens(rig, seconds),
    { name: `ListTasks, ${PAGE_SIZE} of ${LISTED_TASKS} tasks`, calls: [await listTasks(rig, proxy)] },
    ...contracts(rig),
    ...refusals(rig),
    ...ownPages(),
  ];
  const usual = { proxy, extent: { seconds }, warmUp: { seconds: rig.options.warmUp / 4 } };
  const costs = await compare(
    rig,
    rows.map((row) => ({ ...usual, ...row })),
  );
  const ordinary = figureOf(costs, 'micros')(ORDINARY);
  return {
    title: 'Less common work',
    note: 'These have no target, and their repeats are a third as long. Certificates are RSA-2048, and TLS sessions are not resumed.',
    table: table([
      ['Work', ...COST_COLUMNS, 'In ordinary sends'],
      ...costs.map((cost) => [cost.name, ...costCells(cost), figure(cost.micros / ordinary)]),
    ]),
    targets: [],
  };
}
