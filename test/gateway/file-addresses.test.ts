import { afterAll, expect, test } from 'vitest';
import { startScriptedAgent, taskIn } from '../support/agents/scripted.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { DIALECTS, startAgents } from '../support/clients/dialects.ts';
import { collect, request } from '../support/http.ts';
import { saying } from '../support/rpc.ts';
import { startReceiver } from '../support/servers.ts';
import { startStage } from './stage.ts';

const owner = callerWithKey('finance/ledger');
const [agents, scripted, receiver] = await Promise.all([startAgents(), startScriptedAgent(), startReceiver()]);
afterAll(() => Promise.all([agents.stop(), scripted.stop(), receiver.stop()]));

const ADVERTISED = 'https://sales.internal';
const supportedInterfaces = [{ url: `${ADVERTISED}/`, protocolBinding: 'JSONRPC', protocolVersion: '1.0' }];
const sales = { upstream: scripted.url, card: 'card.json' };
const config = {
  agents: { ...agents.config, sales, noisy: sales },
  orgs: orgsOf([owner], { finance: { webhooks: [`${receiver.url}/`] } }),
};
const { gateway, connect, call } = await startStage({
  config,
  files: { 'card.json': JSON.stringify({ name: 'Sales', supportedInterfaces, skills: [] }) },
});

const { port } = new URL(scripted.url);
const base = gateway.agentUrl('sales');
const withFiles = (...urls: string[]) =>
  taskIn('COMPLETED', { artifacts: [{ artifactId: 'a', parts: urls.map((url) => ({ url })) }] });
const urlsIn = (task: any) => task.artifacts[0].parts.map(({ url }: any) => url);

async function answered(method: string, params: object, result: object, agent = 'sales') {
  const exchange = scripted.nextCall();
  const reply = call(agent, owner, method, params);
  (await exchange).result(result);
  return (await reply).json.result;
}

const send = async (task: object, agent?: string) =>
  (await answered('SendMessage', saying('hi'), { task }, agent)).task;

test.each(DIALECTS)("with no route, events and tasks do not show the agent's address, in $name", async (dialect) => {
  const client = await connect(dialect, owner);
  const url = `${gateway.agentUrl(dialect.name)}files/report.txt`;
  const { taskId, fileUrl } = (await collect(client.stream('file'))).find(({ kind }) => kind === 'artifact')!;
  expect([fileUrl, (await client.get(taskId)).fileUrl]).toEqual([url, url]);
  expect((await request(url, { headers: owner.headers })).status).toBe(404);
});

test('the address is hidden as dialled, as advertised and as loopback, in a reply and in a list', async () => {
  const origins = [scripted.url, ADVERTISED, 'HTTPS://Sales.internal:443', `//0.0.0.0:${port}`, `http://[::1]:${port}`];
  const task = withFiles(...origins.map((origin) => `${origin}/out/a.pdf?v=1#top`));
  const expected = origins.map(() => `${base}out/a.pdf?v=1#top`);
  expect(urlsIn(await send(task))).toEqual(expected);
  expect(urlsIn((await answered('ListTasks', {}, { tasks: [task] })).tasks[0])).toEqual(expected);
});

test('other sites stay as they are, even on the same host', async () => {
  const urls = [`${ADVERTISED}:8443/a`, 'http://sales.internal/a', `${receiver.url}/a`, `${base}a`, '/a', 'data:,a'];
  expect(urlsIn(await send(withFiles(...urls)))).toEqual(urls);
});

test('a notification is rewritten, or refused with the cause if it is signed', async () => {
  const task = withFiles(`${scripted.url}/out/a.pdf`);
  await send(task);
  const exchange = scripted.nextCall();
  const registered = call('sales', owner, 'CreateTaskPushNotificationConfig', { taskId: task.id, url: receiver.url });
  (await exchange).result({});
  await registered;
  const hook = JSON.parse(String(scripted.requests.all.at(-1)!.body)).params.url;
  const notify = (body: object, headers = {}) =>
    request(hook, { method: 'POST', headers, body: JSON.stringify({ task: body }) });

  const signed = { 'x-signature': 'abc' };
  const delivered = await receiver.requests.during(async () => {
    expect((await notify(task)).status).toBeLessThan(300);
    expect(await notify(task, signed)).toMatchObject({ status: 403, text: expect.stringContaining('own address') });
    expect((await notify(withFiles(`${base}out/b.pdf`), signed)).status).toBeLessThan(300);
  });
  const urls = delivered.flatMap(({ body }) => urlsIn(JSON.parse(String(body)).task));
  expect(urls).toEqual([`${base}out/a.pdf`, `${base}out/b.pdf`]);
  expect((await gateway.log.waitFor({ msg: 'push notification not delivered' })).fix).toContain('unsigned');
});

test('each missing route is logged once, up to a limit, and declaring it makes the file available', async () => {
  const paths = ['/out/a', '/out/b/c', '/report.pdf', ...Array.from({ length: 50 }, (_, index) => `/${index}/a`)];
  const task = withFiles(...paths.map((path) => scripted.url + path));
  const [url] = urlsIn(await send(task, 'noisy'));
  await answered('GetTask', { id: task.id }, task, 'noisy');
  expect((await gateway.cli('doctor', 'noisy')).stdout).toMatch(/warn +noisy +files .*path: "\/out\/\*"/);

  const noisy = { ...sales, routes: [{ path: '/out/*', action: 'read' }] };
  await gateway.reload({ config: { ...config, agents: { ...config.agents, noisy } } });
  const fixes = gateway.log.all.filter(({ agent, fix }) => agent === 'noisy' && fix).map(({ fix }) => fix);
  expect(fixes).toHaveLength(20);
  expect(fixes.slice(0, 2)).toEqual([
    'add { path: "/out/*", action: read } to agents.noisy.routes',
    'add { path: "/report.pdf", action: read } to agents.noisy.routes',
  ]);
  await answered('GetTask', { id: task.id }, task, 'noisy');
  expect((await request(url, { headers: owner.headers })).status).toBe(200);
});
