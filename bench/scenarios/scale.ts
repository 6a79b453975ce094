import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { DAY } from '../../src/core/clock.ts';
import { EmbeddedStore } from '../../src/store/embedded/embedded-store.ts';
import { OwnerStore } from '../../src/tasks/owners.ts';
import { createLog } from '../../src/telemetry/log.ts';
import { range } from '../load/callers.ts';
import { ask } from '../load/connection.ts';
import { answers, type Call, rpc, SKILL, send, toAgent } from '../load/messages.ts';
import { compare, interleave } from '../measure.ts';
import { agentConfig, POLICY, type Setup, startGateway } from '../proxies/gateway.ts';
import { atMost, COST_COLUMNS, costCells, figure, figureOf, type Section, table } from '../report.ts';
import type { Rig } from '../rig.ts';

const CALLERS = 10_000;
const RULES = 1000;
const AGENTS = 100;
const TASKS = 1_000_000;

// Each org has one rule, which gives its callers one agent.
const orgOf = (caller: number): string => `org-${caller % RULES}`;
const agentOf = (caller: number): string => `agent-${caller % AGENTS}`;
const nameOf = (caller: number): string => `caller-${caller}`;

function largeSetup(rig: Rig): Setup {
  const callersOf = (org: number): object =>
    Object.fromEntries(
      range(CALLERS / RULES)
        .map((place) => nameOf(place * RULES + org))
        .map((name) => [name, { tokens: [{ issuer: 'corp', subject: name }] }]),
    );
  const rules = range(RULES).map((org) => {
    return { ...POLICY.rules[0], name: orgOf(org), callers: [`${orgOf(org)}/*`], agents: [agentOf(org)] };
  });
  return {
    config: {
      agents: Object.fromEntries(range(AGENTS).map((agent) => [agentOf(agent), agentConfig(rig)])),
      orgs: Object.fromEntries(range(RULES).map((org) => [orgOf(org), { callers: callersOf(org) }])),
    },
    policy: { ...POLICY, rules },
  };
}

/** Writes owners as sends would, only faster. Returns a task of the first caller. */
async function ownTasks(folder: string): Promise<string> {
  const store = await EmbeddedStore.open(join(folder, 'data'), { log: createLog(), clock: Date.now, observe() {} });
  const ids = range(TASKS / CALLERS).map(() => randomUUID());
  for (const firstId of ids) {
    const changes = range(CALLERS).flatMap((caller) => {
      const owners = new OwnerStore(store, Date.now, agentOf(caller), 30 * DAY);
      const owned = { owner: `${orgOf(caller)}/${nameOf(caller)}`, skill: SKILL };
      const context = randomUUID();
      return [
        owners.put(owners.key('task', '', caller === 0 ? firstId : randomUUID()), { ...owned, context }),
        owners.put(owners.key('context', '', context), owned),
      ];
    });
    await store.apply(changes);
  }
  await store.close();
  return ids[0] ?? '';
}

export async function scale(rig: Rig): Promise<Section> {
  const setup = { ...largeSetup(rig), folder: rig.newFolder() };
  const taskId = await ownTasks(setup.folder);
  const tokens = range(CALLERS).map((caller) => rig.issuer.bearer(nameOf(caller)));
  const getTask = (caller: number, text: string): Call =>
    toAgent(agentOf(0), rpc('GetTask', { id: taskId }, tokens[caller] ?? {}, answers(200, text)));

  const [times] = await interleave(rig, [{ name: 'start and reload' }], async () => {
    const { program, port } = await startGateway(rig, setup);
    await program.until(() => ask({ port }, getTask(0, 'TASK_STATE_COMPLETED')));
    const started = performance.now();
    await program.signal('SIGHUP', 'config reloaded');
    const reloaded = performance.now();
    await ask({ port }, getTask(RULES, 'Task not found'));
    await program.stop();
    return { start: (started - program.startedAt) / 1000, reload: (reloaded - started) / 1000 };
  });
  const { start = Number.NaN, reload = Number.NaN } = times ?? {};

  const small = await startGateway(rig);
  const big = await startGateway(rig, setup);
  const calls = tokens.map((token, caller) => toAgent(agentOf(caller), send(token)));
  // However short the warm-up, it must show the gateway every token.
  const warmUp = { calls: CALLERS * Math.ceil(rig.options.warmUp) };
  const costs = await compare(rig, [
    { name: 'Small', proxy: small, calls: [send(rig.token)] },
    { name: 'Large', proxy: big, calls, warmUp },
  ]);
  const micros = figureOf(costs, 'micros');
  return {
    title: 'A large setup',
    note:
      `${figure(CALLERS)} callers taking turns, each with its own token; ${figure(RULES)} rules; ${AGENTS} agents; ` +
      `${figure(TASKS)} owned tasks. It answers its first call ${figure(start)} s after launch, and reloads in ${figure(reload)} s.`,
    table: table([
      ['Setup', ...COST_COLUMNS, 'Resident MB'],
      ...costs.map((cost) => [cost.name, ...costCells(cost), figure(cost.proxy.program.residentKilobytes() / 1024)]),
    ]),
    targets: [
      atMost('Large setup: cost per call within 15% of the small one', micros('Large') / micros('Small'), 1.15, 'x'),
      atMost('Large setup: start under 2 s', start, 2, ' s'),
      atMost('Large setup: reload under 2 s', reload, 2, ' s'),
    ],
  };
}
