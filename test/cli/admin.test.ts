import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { get, ProbeTimeout, probe } from '../../src/setup/doctor/probe.ts';
import { startAgent03 } from '../support/agents/v03.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { type Gateway, runCli, startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { startIdp } from '../support/idp.ts';
import { rpc } from '../support/rpc.ts';
import { freePort } from '../support/servers.ts';
import { workspace } from './workspace.ts';

const keyed = {
  securitySchemes: { key: { type: 'apiKey', in: 'header', name: 'X-API-Key' } },
  security: [{ key: [] }],
};
const [sales, changing] = await Promise.all([
  startAgent03({ card: { documentationUrl: 'http://10.1.2.3/wiki' } }),
  startAgent03({ card: keyed }),
]);
const [ledger, other] = [callerWithKey('finance/ledger'), callerWithKey('finance/other')];
let gateway: Gateway;

beforeAll(async () => {
  const down = { upstream: `http://127.0.0.1:${await freePort()}` };
  gateway = await startGateway({
    config: {
      listen: `127.0.0.1:${await freePort()}`,
      agents: { sales: { upstream: sales.url }, changing: { upstream: changing.url }, down },
      orgs: orgsOf([ledger, other]),
    },
    policy: {
      rules: [{ name: 'finance', allow: ['send', 'read'], callers: ['finance/*'] }],
      limits: [{ name: 'one-a-month', callers: [ledger.id], messages: '1/month' }],
    },
  });
});
afterAll(() => Promise.all([gateway?.stop(), sales.stop(), changing.stop()]));

test('why names the credential, the limit and the fix; usage counts only what was let in', async () => {
  const message = { kind: 'message', messageId: '1', role: 'user', parts: [{ kind: 'text', text: 'hi' }] };
  const send = () => request(gateway.agentUrl('sales'), rpc('message/send', { message }, ledger.headers));
  await send();
  const refused = await send();

  const { stdout } = await gateway.cli('why', String(refused.headers['x-request-id']));
  expect(stdout).toMatch(/HTTP 429[\s\S]*credential +key[\s\S]*limit +one-a-month[\s\S]*fix +\S/);
  const csv = await gateway.cli('usage', '--by', 'caller,agent', '--csv');
  expect(csv.stdout).toMatch(/^caller,agent,requests,messages,.*\r\nfinance\/ledger,sales,1,1,\d+,\d+\r\n$/);
});

test('card diff shows a weaker card, and card accept puts it in force once', async () => {
  Object.assign(changing.card, { securitySchemes: {}, security: [] });
  expect((await gateway.cli('card', 'diff', 'changing')).stdout).toMatch(/is waiting for approval.\n +weaker: /);
  expect((await gateway.cli('doctor', 'changing')).stdout).toMatch(/warn +changing +card +.*card diff changing/);
  expect(await gateway.cli('card', 'accept', 'changing')).toMatchObject({ code: 0 });
  expect((await gateway.cli('card', 'accept', 'changing')).stderr).toContain('nothing to accept');
});

test('doctor finds an agent that is down, a leaked address and a direct route to the agent, and sends no message', async () => {
  const heard = sales.heard.all.length;
  const { code, json } = await gateway.cli('doctor', '--json');
  const found = json.findings.map(({ level, subject, check }: any) => `${level} ${subject} ${check}`);

  expect(code).toBe(1);
  expect(found).toEqual(
    expect.arrayContaining([
      'ok gateway store',
      'ok gateway clock',
      'ok changing card',
      'ok sales guard',
      'fail sales card',
      'warn sales direct',
      'fail down health',
      'note down guard',
      'ok down direct',
    ]),
  );
  expect(sales.heard.all).toHaveLength(heard);
});

test("doctor does not blame an agent for an issuer's address, which the gateway put on the card", async () => {
  const [idp, old] = await Promise.all([
    startIdp(),
    startAgent03({ card: { authentication: { schemes: ['OAuth2'] } } }),
  ]);
  const own = await startGateway({
    config: {
      listen: `127.0.0.1:${await freePort()}`,
      agents: { old: { upstream: old.url } },
      issuers: { corp: { ...idp.config, tokenUrl: `${idp.url}/token` } },
      orgs: { finance: { callers: { batch: { tokens: [{ issuer: 'corp', subject: 'batch' }] } } } },
    },
  });
  onTestFinished(async () => {
    await Promise.all([own.stop(), old.stop(), idp.close()]);
  });
  const { json } = await request(`${own.agentUrl('old')}.well-known/agent-card.json`);
  for (const field of [json.securitySchemes, json.authentication]) expect(JSON.stringify(field)).toContain(idp.url);
  expect(await own.cli('doctor')).toMatchObject({ code: 0, stdout: expect.stringMatching(/ok +old +card/) });
});

test('doctor finds a misspelt issuer', async () => {
  const idp = await startIdp();
  onTestFinished(() => idp.close());
  const here = workspace({
    'gateway.yaml': {
      admin: { listen: `127.0.0.1:${await freePort()}` },
      agents: {},
      issuers: { right: idp.config, wrong: { ...idp.config, issuer: `${idp.url}/` } },
    },
  });
  const { stdout } = await here.run('doctor');
  expect(stdout).toMatch(/ok +right +issuer/);
  expect(stdout).toMatch(/fail +wrong +issuer .*names the issuer/);
});

test('while a reload fails, doctor says so, and the gateway can still be asked', async () => {
  const { config } = gateway;
  onTestFinished(() => gateway.reload({ config }));
  await expect(gateway.reload({ config: { ...config, lisen: 1 } })).rejects.toThrow('unknown key lisen');
  expect(await gateway.cli('usage')).toMatchObject({ code: 0, stderr: '' });

  const elsewhere = workspace({ 'gateway.yaml': { admin: { token: gateway.adminToken }, agents: {} } });
  const { code, stdout } = await elsewhere.run(`doctor --admin ${gateway.adminUrl}`);
  expect(code).toBe(1);
  expect(stdout).toMatch(
    /fail +gateway +config .*its revocations are in force, but no other change.*unknown key lisen/,
  );
});

test('after a partial reload, doctor says that revocations are in force, and names what is not', async () => {
  const config = { agents: { sales: { upstream: sales.url } }, orgs: orgsOf([ledger, other]) };
  const own = await startGateway({ config, tls: true });
  onTestFinished(async () => {
    await own.stop();
  });
  const revoked = { ...config, orgs: orgsOf([other]), onStoreFailure: 'local' };
  const files = { 'certs/server-key.pem': 'half written' };
  await expect(own.reload({ config: revoked, files })).rejects.toThrow('except for these parts');

  const call = { ...rpc('tasks/get', { id: 'any' }, ledger.headers), tls: own.tls };
  expect((await request(own.agentUrl('sales'), call)).status).toBe(401);
  const { json } = await own.cli('doctor', '--json');
  expect(json.findings.filter(({ check }: any) => check === 'config')).toMatchObject([
    { level: 'fail', message: expect.stringMatching(/is in force, revocations included, except .*server-key\.pem/) },
    { level: 'warn', message: 'the change to onStoreFailure is not in force until a restart' },
  ]);
});

test('a port that accepts and never answers is distinguished from one that is closed', async () => {
  const silent = createServer((socket) => socket.resume()).listen(0, '127.0.0.1');
  onTestFinished(() => void silent.close());
  await once(silent, 'listening');
  const ask = (port: number) => probe(get(`http://127.0.0.1:${port}`), { deadline: 1000 });
  expect(await ask((silent.address() as AddressInfo).port)).toBeInstanceOf(ProbeTimeout);
  expect(await ask(await freePort())).not.toBeInstanceOf(ProbeTimeout);
});

test('doctor sends a message when asked to', async () => {
  const args = ['doctor', 'changing', '--send', 'ping', '--admin', gateway.adminUrl];
  const { stdout } = await runCli(args, { cwd: gateway.folder, env: { A2A_GATEWAY_KEY: other.key } });
  expect(stdout).toMatch(/ok +changing +send/);
  expect(changing.heard.all).toMatchObject([{ text: 'ping' }]);
});

test.concurrent.for([
  [['why', 'unheard-of'], /unheard-of|no .*call/],
  [['usage', '--by', 'agnet'], /did you mean agent\?/],
  [['usage', '--month', '2027-13'], /--month: expected/],
  [['usage', '--csv', '--json'], /not both/],
  [['card', 'accept'], /say whose card/],
] as const)('%j fails with its cause', async ([args, cause]) => {
  expect(await gateway.cli(...args)).toMatchObject({ code: 1, stderr: expect.stringMatching(cause) });
});

test('says when the gateway is not running, or the token is missing', async () => {
  const here = workspace({ 'gateway.yaml': { agents: {}, admin: { listen: `127.0.0.1:${await freePort()}` } } });
  expect(await here.refused('usage')).toContain('is `a2a-gateway serve` running?');
  expect(await here.refused('usage --admin', gateway.adminUrl)).toContain('needs its admin token');
});
