import { afterEach, expect, it } from 'vitest';
import { taskIn } from '../support/agents/scripted.ts';
import { ALLOW_ALL, orgsOf } from '../support/callers.ts';
import { expectRefusal, PATIENTLY, sharedRig, taskSaying } from './rig.ts';

const MIB = 2 ** 20;
const rig = sharedRig();

afterEach(() => rig.expectIdle());

/** A ListTasks call whose agent has sent the start of a page. */
async function listing(bytes: number, signal?: AbortSignal) {
  const arrives = rig.agent.nextCall();
  const reply = rig.call('ListTasks', {}, { signal });
  reply.catch(() => {});
  const exchange = await arrives;
  exchange.response.writeHead(200, { 'content-type': 'application/json' }).write(' '.repeat(bytes));
  return { reply, exchange };
}

it("counts the agent's pages of a list as buffered, and hangs up on them when the callers leave", async () => {
  await rig.configure();
  const leave = new AbortController();
  const lists = [];
  for (let count = 0; count < 5; count++) lists.push(await listing(MIB, leave.signal));
  await expect.poll(() => rig.gauge('buffered_bytes'), PATIENTLY).toBeGreaterThanOrEqual(5 * MIB);
  const from = rig.gateway.audit.all.length;
  leave.abort();
  await Promise.all(lists.map(({ exchange }) => exchange.closed));
  await rig.gateway.audit.waitFor({ operation: 'ListTasks', outcome: 'abandoned' }, from);
});

it('refuses a list whose page does not fit in limits.bufferedBytes', async () => {
  await rig.configure({ limits: { bufferedBytes: '1MiB' } });
  const { reply, exchange } = await listing(12 * MIB);
  expectRefusal(await reply, 503, 'limits.bufferedBytes');
  await exchange.closed;
});

it('ends a list whose caller is revoked while a page is on its way', async () => {
  await rig.configure();
  const { reply, exchange } = await listing(1);
  await rig.configure({ orgs: orgsOf([rig.other]) });
  expect((await reply).status).toBe(401);
  await exchange.closed;
});

it("writes an audit line for the gateway's own call, and holds its reply to the limits", async () => {
  const limits = [{ name: 'one-task', callers: [rig.caller.id], runningTasks: 1 }];
  await rig.gateway.reload({
    config: { ...rig.config, limits: { bufferedBytes: '1MiB' } },
    policy: { ...ALLOW_ALL, limits },
  });
  const task = taskIn('WORKING');
  void rig.agent.nextCall().then(({ result }) => result({ task }));
  expect((await rig.send()).status).toBe(200);

  const own = { initiator: 'gateway', operation: 'GetTask', caller: rig.caller.id, taskId: task.id };
  void rig.agent.nextCall().then(({ result }) => result(taskSaying('x'.repeat(2 * MIB)).task));
  expect((await rig.send()).status).toBe(429);
  await rig.gateway.audit.waitFor({ ...own, reason: 'overloaded', limit: 'limits.bufferedBytes' });

  const asked = rig.agent.nextCall();
  void asked.then(({ result }) => result(taskIn('COMPLETED', { id: task.id })));
  expect((await rig.send()).status).toBe(200);
  const id = (await asked).headers['x-request-id'];
  expect(await rig.gateway.audit.waitFor({ id })).toMatchObject({ ...own, outcome: 'ok', taskState: 'completed' });
});

it('gives each request a random id of 128 bits', async () => {
  const ids = await Promise.all([rig.send(), rig.send()]).then((replies) =>
    replies.map((reply) => reply.headers['x-request-id']),
  );
  expect(new Set(ids).size).toBe(2);
  for (const id of ids) expect(id).toMatch(/^[\da-f]{32}$/);
});
