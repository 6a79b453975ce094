import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { startScriptedAgent, taskIn } from '../support/agents/scripted.ts';
import { ALLOW_ALL, callerWithKey, orgsOf } from '../support/callers.ts';
import { type Gateway, startGateway } from '../support/gateway.ts';
import { openStream, request } from '../support/http.ts';
import { rpc, saying } from '../support/rpc.ts';

// The gateway has a small heap. If it made objects of one of these bodies it would end, and every later test would fail.
const HEAP = { NODE_OPTIONS: '--max-old-space-size=96' };
const EMPTY_ROWS = `[${'{},'.repeat(3_000_000)}{}]`;
const ROWS = '"@rows"';
const withRows = (json: string, rows = EMPTY_ROWS) => json.replace(ROWS, rows);

const agent = await startScriptedAgent();
const [full, limited, reader] = ['acme/full', 'other/limited', 'other/reader'].map((id) => callerWithKey(id));
let gateway: Gateway;

beforeAll(async () => {
  const [{ id: skill }] = agent.card.skills;
  const data = {
    type: 'array',
    items: { type: 'object', additionalProperties: false, properties: { n: { type: 'integer' } } },
  };
  const agents = {
    sales: { upstream: agent.url, routes: [{ path: '/files/*', action: 'read' }] },
    strict: {
      upstream: agent.url,
      skills: { enforce: 'contract', contracts: { [skill]: { data, text: 'a+', maxLength: 1e6 } } },
    },
  };
  const rules = [
    { ...ALLOW_ALL.rules[0], callers: [full!.id] },
    { name: 'one-skill', allow: ['send'], callers: [limited!.id], agents: ['strict'], skills: [skill] },
    { name: 'reads', allow: ['read'], callers: [reader!.id] },
  ];
  gateway = await startGateway({
    config: { agents, orgs: orgsOf([full!, limited!, reader!]) },
    policy: { rules },
    env: HEAP,
  });
});
afterAll(() => Promise.all([gateway?.stop(), agent.stop()]));

function call(method: string, params: object, { caller = full!, to = 'sales', rows = EMPTY_ROWS } = {}) {
  const { headers, body } = rpc(method, params, caller.headers);
  return request(gateway.agentUrl(to), { headers, body: withRows(body, rows) });
}

/** Has the agent answer the next call with these members, and gives the request that it received. */
async function answer(members: (params: any) => object) {
  const exchange = await agent.nextCall();
  const body = JSON.stringify({ jsonrpc: '2.0', id: 1, ...members(exchange.json.params) });
  exchange.response.setHeader('content-type', 'application/json').end(withRows(body));
  return exchange;
}

describe('millions of rows', () => {
  const parts = [{ data: '@rows' }, { url: `${agent.url}/files/report` }];
  const published = () => `${gateway.agentUrl('sales')}files/report`;

  it('reach the agent unchanged beside a chosen context id, and come back beside an edited URL', async () => {
    const received = answer(({ message: { contextId } }) => ({
      result: { task: taskIn('COMPLETED', { contextId, artifacts: [{ parts }] }) },
    }));
    const reply = await call('SendMessage', saying('', { contextId: 'chat-1', parts: [{ data: '@rows' }] }));
    const { body, json } = await received;
    expect([body.includes(EMPTY_ROWS), reply.body.includes(EMPTY_ROWS)]).toEqual([true, true]);
    expect(json.params.message.contextId).not.toBe('chat-1');
    const { contextId, artifacts } = reply.json.result.task;
    expect([contextId, artifacts[0].parts[1].url]).toEqual(['chat-1', published()]);
  });

  it.each(['history', 'artifacts', 'metadata'])("pass as a task's %s", async (name) => {
    void answer(() => ({ result: { task: taskIn('COMPLETED', { [name]: '@rows' }) } }));
    expect((await call('SendMessage', saying('hi'))).body.includes(EMPTY_ROWS)).toBe(true);
  });

  it("pass in an agent's error, in which a chosen id is restored", async () => {
    void answer(({ message }) => ({ error: { code: -32603, data: '@rows', message: `${message.contextId} is busy` } }));
    const reply = await call('SendMessage', saying('hi', { contextId: 'chat-2' }));
    expect([reply.json.error.message, reply.body.includes(EMPTY_ROWS)]).toEqual(['chat-2 is busy', true]);
  });

  it('pass in an event', async () => {
    void agent.nextCall().then(({ response }) => {
      const event = JSON.stringify({
        jsonrpc: '2.0',
        id: 1,
        result: { task: taskIn('COMPLETED', { artifacts: [{ parts }] }) },
      });
      response.writeHead(200, { 'content-type': 'text/event-stream' }).end(`data: ${withRows(event)}\n\n`);
    });
    const { text } = await request(gateway.agentUrl('sales'), rpc('SendStreamingMessage', saying('hi'), full!.headers));
    expect([text.includes(EMPTY_ROWS), text.includes(published())]).toEqual([true, true]);
  });

  it("are left out of a list if they are in another caller's task", async () => {
    const own = (await call('SendMessage', saying('hi'))).json.result.task;
    void answer(() => ({ result: { tasks: [taskIn('COMPLETED', { history: '@rows' }), own] } }));
    expect((await call('ListTasks', {})).json.result.tasks).toEqual([own]);
  });

  it.each([
    [
      'a bad id',
      `{"jsonrpc":"2.0","id":1.5,"method":"SendMessage","params":${ROWS}}`,
      '"id":1.5,"error":{"code":-32602',
    ],
    ['rows as the id', `{"jsonrpc":"2.0","id":${ROWS},"method":"SendMessage"}`, 'id must be a string or a number'],
    ['a batch', ROWS, 'batches are not part of A2A'],
    ['rows as parts', rpc('SendMessage', saying('', { parts: '@rows' })).body, 'more than 10000 parts'],
  ])('are refused, eight at once, with %s', async (_, text, expected) => {
    const before = agent.requests.all.length;
    const options = { headers: rpc('SendMessage', {}, reader!.headers).headers, body: withRows(text) };
    const replies = await Promise.all(Array.from({ length: 8 }, () => request(gateway.agentUrl('sales'), options)));
    for (const reply of replies) expect(reply.text).toContain(expected);
    expect(agent.requests.all).toHaveLength(before);
  });
});

it('relays thousands of tiny events from one chunk, in order', async () => {
  const { id: taskId, contextId } = taskIn('WORKING');
  const numbers = Array.from({ length: 3000 }, (_, at) => at);
  void agent.nextCall().then(({ response }) => {
    const events = numbers.map((artifactId) => {
      const result = { artifactUpdate: { taskId, contextId, artifact: { artifactId } } };
      return `data: ${JSON.stringify({ jsonrpc: '2.0', id: 1, result })}\n\n`;
    });
    response.writeHead(200, { 'content-type': 'text/event-stream' }).end(events.join(''));
  });
  const stream = await openStream(gateway.agentUrl('sales'), rpc('SendStreamingMessage', saying('hi'), full!.headers));
  expect((await stream.rest()).map(({ json }) => json.result.artifactUpdate.artifact.artifactId)).toEqual(numbers);
});

describe('a large part under a contract', () => {
  const send = (part: object, rows?: string) =>
    call('SendMessage', saying('', { parts: [part] }), { caller: limited!, to: 'strict', rows });
  const rowsEndingIn = (last: string) => `[${'{"n":1},'.repeat(100_000)}${last}]`;

  it('is checked to its end', async () => {
    const before = agent.requests.all.length;
    const [goodData, badData, goodText, badText] = await Promise.all([
      send({ data: '@rows' }, rowsEndingIn('{"n":2}')),
      send({ data: '@rows' }, rowsEndingIn('{"n":"2"}')),
      send({ text: 'a'.repeat(100_000) }),
      send({ text: `${'a'.repeat(100_000)}b` }),
    ]);
    expect([goodData.status, goodText.status]).toEqual([200, 200]);
    expect(badData.json.error.message).toContain('its data at "/100000/n" must be integer');
    expect(badText.json.error.message).toContain('its text does not match the pattern');
    expect(agent.requests.all).toHaveLength(before + 2);
  });

  it('is refused if the check runs out of memory, and the next part is checked', { timeout: 60_000 }, async () => {
    const before = agent.requests.all.length;
    const reply = await send({ data: '@rows' }, `[${`${'['.repeat(50)}${']'.repeat(50)},`.repeat(100_000)}{}]`);
    expect([reply.status, reply.json.error.message]).toEqual([413, expect.stringContaining('too large to check')]);
    expect(agent.requests.all).toHaveLength(before);
    expect((await send({ data: '@rows' }, rowsEndingIn('{}'))).status).toBe(200);
  });
});
