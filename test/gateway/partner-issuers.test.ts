import { afterAll, expect, onTestFinished, test } from 'vitest';
import { startAgent10 } from '../support/agents/v10.ts';
import { connect03 } from '../support/clients/v03.ts';
import { connect10 } from '../support/clients/v10.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { startIdp } from '../support/idp.ts';
import { rpc } from '../support/rpc.ts';
import { asking, bearer } from './entrance.ts';

const agent = await startAgent10({ legacyCompat: true, card: { authentication: { schemes: ['Bearer'] } } });
const idps = { acme: await startIdp(), globex: await startIdp(), initech: await startIdp(), corp: await startIdp() };
const usersOf = (issuer: string) => ({ callers: { batch: { tokens: [{ issuer, subject: 'acme-batch' }] } } });
const upstream = agent.url;
const AGENTS = {
  open: { upstream, issuers: ['builtin', ...Object.keys(idps)] },
  scoped: { upstream, security: asking({ oauth: ['sales.read'] }) },
  keyed: { upstream, security: asking({ header: [] }), issuers: ['acme', 'globex'] },
};
const gateway = await startGateway({
  config: {
    agents: AGENTS,
    // No caller uses initech yet.
    issuers: Object.fromEntries(
      Object.entries(idps).map(([name, idp]) => [name, { ...idp.config, tokenUrl: `${idp.url}/token` }]),
    ),
    orgs: {
      acme: { external: true, ...usersOf('acme') },
      globex: { external: true, ...usersOf('globex') },
      finance: usersOf('corp'),
    },
  },
});
afterAll(() => Promise.all([gateway.stop(), agent.stop(), ...Object.values(idps).map((idp) => idp.close())]));

const as = async (issuer: keyof typeof idps) => bearer(await idps[issuer].token('acme-batch', { scope: 'sales.read' }));
const cardOf = (name: string, options = {}, file = 'agent-card.json') =>
  request(`${gateway.agentUrl(name)}.well-known/${file}`, options);
const named = ({ text }: { text: string }) =>
  Object.entries(idps).flatMap(([name, { url }]) => (text.includes(name) || text.includes(url) ? name : []));

test.each([
  ['open', ['corp']],
  ['scoped', ['corp']],
  ['keyed', []],
])("the public card and metadata of %s name only the operator's own issuers", async (name, own) => {
  const { headers } = await request(gateway.agentUrl(name), rpc('GetTask', { id: 'any' }));
  const metadata = await request(/resource_metadata="(.+?)"/.exec(headers['www-authenticate']!)![1]!);
  const documents = [await cardOf(name), await cardOf(name, {}, 'agent.json'), metadata];
  expect(documents.map(({ status }) => status)).toEqual([200, 200, 200]);
  expect(documents.map(named)).toEqual([own, own, own]);
});

test("a caller's card and extended card add its own issuer, and no other partner's", async () => {
  for (const [issuer, expected] of [
    ['acme', ['acme', 'corp']],
    ['globex', ['globex', 'corp']],
    ['corp', ['corp']],
  ] as const) {
    const { headers } = await as(issuer);
    const card = await cardOf('scoped', { headers });
    const extended = await request(gateway.agentUrl('scoped'), rpc('GetExtendedAgentCard', {}, headers));
    expect([named(card), named(extended)]).toEqual([expected, expected]);
    expect(card.headers['cache-control']).toContain('private');
  }
  expect(named(await cardOf('scoped'))).toEqual(['corp']);
});

test('the public card tells a partner to send a token, under a name that its own card also has', async () => {
  const { json } = await cardOf('keyed');
  expect(json.security).toContainEqual({ 'oauth2-partner': [] });
  expect(json.securitySchemes['oauth2-partner']).toMatchObject({ type: 'http', scheme: 'bearer' });
  const [open, own] = [await cardOf('scoped'), await cardOf('scoped', await as('acme'))];
  expect(open.json.security).toContainEqual({ 'oauth-partner': ['sales.read'] });
  expect(own.json.securitySchemes).toMatchObject(open.json.securitySchemes);
});

test.each([
  ['1.x', connect10],
  ['0.3', connect03],
])("the official %s client calls each agent with a partner's token", async (_, connect) => {
  for (const name of Object.keys(AGENTS)) {
    const client = await connect(gateway.agentUrl(name), 'jsonrpc', await as('acme'));
    onTestFinished(() => client.close());
    expect((await client.send('hello')).text).toBe('echo: hello');
  }
});
