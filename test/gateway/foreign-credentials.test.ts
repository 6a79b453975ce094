import { createHash } from 'node:crypto';
import { afterAll, describe, expect, it } from 'vitest';
import { startScriptedAgent } from '../support/agents/scripted.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { rpc, saying } from '../support/rpc.ts';
import { freePort } from '../support/servers.ts';

const CHOSEN_KEY = 'a-key-that-the-operator-chose';
const caller = callerWithKey('finance/ledger');
caller.entry.keys.push({ sha256: createHash('sha256').update(CHOSEN_KEY).digest('hex') });
const agent = await startScriptedAgent();
const places = { cookie: 'session', header: 'X-Other-Key', query: 'key' };
const securitySchemes = Object.fromEntries(
  Object.entries(places).map(([place, name]) => [place, { type: 'apiKey', in: place, name }]),
);
const routes = [{ path: '/open', public: true }];
const agents = {
  other: { upstream: agent.url, security: { securitySchemes } },
  plain: { upstream: agent.url, routes },
  passthrough: { upstream: agent.url, routes, upstreamAuth: 'passthrough' },
};
const gateway = await startGateway({ config: { agents, orgs: orgsOf([caller]) } });
afterAll(() => Promise.all([gateway.stop(), agent.stop()]));

/** What the agent gets of an A2A call and of a public route, when both carry `value` in the other agent's places. */
async function forwarded(name: string, value: string, more = {}) {
  const headers = { ...caller.headers, cookie: `theme=dark; session=${value}`, 'x-other-key': value, ...more };
  const received = await agent.requests.during(async () => {
    await request(`${gateway.agentUrl(name)}?v=1&key=${value}`, rpc('SendMessage', saying('hello'), headers));
    await request(`${gateway.agentUrl(name)}open?v=1&key=${value}`, { headers });
  });
  expect(received).toHaveLength(2);
  return received;
}

describe.each(['plain', 'passthrough'])('an agent with %s authentication', (name) => {
  it.each([caller.key, CHOSEN_KEY])('never gets a key that is meant for another agent', async (key) => {
    for (const { url, headers } of await forwarded(name, key)) {
      expect([url.split('?')[1], headers.cookie, headers['x-other-key']]).toEqual(['v=1', 'theme=dark', undefined]);
      expect(headers['x-api-key']).toBe(name === 'passthrough' ? caller.key : undefined);
    }
  });

  it('gets other values in those places', async () => {
    for (const { url, headers } of await forwarded(name, 'mine')) {
      expect(url.split('?')[1]).toBe('v=1&key=mine');
      expect(headers).toMatchObject({ cookie: 'theme=dark; session=mine', 'x-other-key': 'mine' });
    }
  });

  it('never gets a generated key in a place that no card names', async () => {
    const stray = {
      referer: `https://app.example/?k=${caller.key}`,
      cookie: `a=1; b=${caller.key}`,
      baggage: `k=${caller.key}`,
    };
    for (const { headers } of await forwarded(name, 'mine', stray)) {
      expect([headers.referer, headers.cookie]).toEqual([undefined, 'a=1']);
      expect(headers.baggage).toBe(`a2a.chain=${name}`);
    }
  });
});

it("removes a key from every place while some agent's card is unread", async () => {
  await gateway.reload({
    config: { ...gateway.config, agents: { ...agents, unread: { upstream: `http://127.0.0.1:${await freePort()}` } } },
  });
  for (const { headers } of await forwarded('plain', 'mine', { 'x-unknown': CHOSEN_KEY, cookie: `b=${CHOSEN_KEY}` })) {
    expect([headers['x-unknown'], headers.cookie, headers['x-other-key']]).toEqual([undefined, undefined, 'mine']);
  }
});
