import { setTimeout as sleep } from 'node:timers/promises';
import { callerWithKey } from '../support/callers.ts';
import { Dice } from './dice.ts';
import { MISBEHAVIOURS, misbehave } from './misbehaviour.ts';
import { type Revocation, revoke } from './revocation.ts';
import type { Stage } from './stage.ts';
import { type Plan, ROUTES, type Traffic } from './traffic.ts';

const DOWN_MS = 500;
const RECOVERY_MS = 60_000;
const MEMORY_SAMPLES = 12;

export interface Memory {
  /** Heap and buffers that survive a collection. */
  readonly kept: number;
  readonly resident: number;
}

/** Disturbs and weighs the gateway for this long. A slow machine does as much of each, and takes longer. */
export async function disturb(stage: Stage, traffic: Traffic, ms: number) {
  const { agents, redis, gateway, ledger, users } = stage;
  const startedAt = Date.now();
  const spread = async <T>(times: number, phase: number, action: (round: number) => Promise<T>) => {
    const results: T[] = [];
    for (let round = 0; round < times; round++) {
      await sleep(Math.max(0, startedAt + ((round + phase) * ms) / times - Date.now()));
      results.push(await action(round));
    }
    return results;
  };

  /** An outage lasts until calls get through again in every binding. */
  const restart = async (
    of: string,
    server: { stop(): Promise<void>; start(): Promise<void> },
    agent: Plan['agent'],
  ) => {
    const outage = { of, from: Date.now(), until: Infinity };
    ledger.outages.push(outage);
    await server.stop();
    await sleep(DOWN_MS);
    await server.start();
    for (const route of ROUTES) {
      const probe = { ...route, agent, caller: users[0]!, operation: 'SendMessage' as const };
      for (let last = await traffic.call(probe); last.end !== 'answered'; last = await traffic.call(probe)) {
        if (Date.now() - outage.from > RECOVERY_MS) throw new Error(`${of} is back, but: ${JSON.stringify(last)}`);
        await sleep(100);
      }
    }
    outage.until = Date.now();
  };

  const weigh = async (): Promise<Memory> => {
    const line = gateway.log.next({ msg: 'memory' });
    gateway.process.kill('SIGUSR2');
    const { heapUsed, external, rss } = await line;
    return { kept: heapUsed + external, resident: rss };
  };

  // Noisy callers cannot reach their shares while Redis is down, and what they hold would be weighed as a leak.
  let queue: Promise<unknown> = Promise.resolve();
  const alone = <T>(action: () => Promise<T>) => (queue = queue.then(action));

  const restarts = Math.ceil(ms / 60_000);
  const dice = new Dice(`${traffic.seed} order`);
  const order = Array.from({ length: restarts }, () => dice.shuffle(MISBEHAVIOURS)).flat();
  const diceFor = (what: string, round: number) => new Dice(`${traffic.seed} ${what} ${round}`);

  /** Calls fail before they are half done while Redis is down, so a round that met its outage is repeated. */
  const revocations: Revocation[] = [];
  const revokeGuest = async (round: number): Promise<void> => {
    const begunAt = Date.now();
    const guest = callerWithKey(`guests/guest-${revocations.length}`);
    revocations.push(await revoke(stage, traffic, { guest, isBroken: round % 2 === 1 }, diceFor('guest', round)));
    if (ledger.outages.some(({ of, until }) => of === 'redis' && until >= begunAt)) await revokeGuest(round);
  };

  const [memory, misbehaviours] = await Promise.all([
    spread(MEMORY_SAMPLES, 1, () => alone(weigh)),
    spread(order.length, 0, (round) => alone(() => misbehave(stage, traffic, order[round]!, diceFor('noise', round)))),
    spread(Math.max(5, Math.round(ms / 10_000)), 0.5, revokeGuest),
    spread(restarts, 0.2, () => restart('shaky', agents.shaky, 'shaky')),
    spread(restarts, 0.5, () => alone(() => restart('redis', redis, 'steady'))),
  ]);
  return { memory, misbehaviours, revocations };
}
