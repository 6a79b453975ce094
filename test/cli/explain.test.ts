import { afterAll, expect, test } from 'vitest';
import { startAgent10 } from '../support/agents/v10.ts';
import { ALLOW_ALL, callerWithKey, orgsOf } from '../support/callers.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { rpc, saying } from '../support/rpc.ts';

const [ledger, worker] = [callerWithKey('finance/ledger'), callerWithKey('labs/worker')];
const agent = await startAgent10();
const gateway = await startGateway({
  config: { agents: { sales: { upstream: agent.url }, hr: { upstream: agent.url } }, orgs: orgsOf([ledger, worker]) },
  policy: {
    ...ALLOW_ALL,
    limits: [
      { name: 'plan', callers: ['finance/*'], agents: ['sales'], per: 'org', messages: '2/month' },
      { name: 'trial', callers: [ledger.id], messages: '1/month', shadow: true },
      { name: 'busy', callers: [worker.id], runningTasks: 1 },
    ],
  },
});
afterAll(() => Promise.all([gateway.stop(), agent.stop()]));

const send = ({ headers }: typeof ledger, params: object = saying('hello')) =>
  request(gateway.agentUrl('sales'), rpc('SendMessage', params, headers));
const explain = (...args: string[]) => gateway.cli('explain', ...args);

test('shows what is left, and the refusal that the caller gets, without using any quota', async () => {
  await send(ledger);
  const { stdout } = await explain(ledger.id, 'sales');
  expect(stdout).toMatch(/^allowed: /);
  expect(stdout).toMatch(/limit +plan: messages 2\/month for the org finance, 1 left\n/);
  expect(stdout).toMatch(/limit +trial: .* 0 left \(shadow\)\n/);

  expect([(await send(ledger)).status, (await send(ledger)).status]).toEqual([200, 429]);
  expect((await explain(ledger.id, 'sales')).stdout).toMatch(
    /^allowed, but refused now: [^]*now +HTTP 429: finance has used 2 of 2 messages this month.*\n +fix +raise `messages`/,
  );
});

test('leaves out the limits of other agents and actions', async () => {
  const [other, read] = await Promise.all([
    explain(ledger.id, 'hr', '--json'),
    explain(ledger.id, 'sales', '--action', 'read', '--json'),
  ]);
  expect([other.json.limits, read.json.limits]).toMatchObject([[{ limit: 'trial' }], []]);
  expect([other.json.refusedNow, read.json.refusedNow]).toEqual([undefined, undefined]);
});

test('says when running tasks are the cause', async () => {
  const lasting = { ...saying('work'), configuration: { returnImmediately: true } };
  expect([(await send(worker, lasting)).status, (await send(worker)).status]).toEqual([200, 429]);
  expect((await explain(worker.id, 'sales')).stdout).toMatch(/1 of 1 tasks running.*new tasks only/);
});

test.each([
  ['caller=nobody/here&agent=sales', 404, 'no caller named'],
  [`caller=${ledger.id}&agent=constructor`, 404, 'no agent named'],
  [`caller=${ledger.id}&agent=sales&action=eat`, 400, 'action must be'],
])('/limits?%s is refused with its cause', async (query, status, cause) => {
  expect(await gateway.admin(`/limits?${query}`)).toMatchObject({ status, text: expect.stringContaining(cause) });
});

test('with the gateway stopped, shows the limits in the files, unless --admin was given', async () => {
  await gateway.stop();
  const { code, stdout } = await explain(ledger.id, 'sales');
  expect(code).toBe(0);
  expect(stdout).toMatch(/^allowed: [^]*plan: messages 2\/month for the org finance\n[^]*left +not known: no gateway/);
  expect((await explain(ledger.id, 'sales', '--admin', gateway.adminUrl)).code).toBe(1);
});
