/** npm run soak -- [--seconds 600] [--streams 2000] [--seed 1]. Needs redis-server, and stays on loopback. */
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { installed } from '../support/programs.ts';
import {
  atRest,
  type Check,
  callsAgree,
  equal,
  eventually,
  leases,
  MIB,
  memoryLevelsOff,
  metricsMatchAudit,
  othersWereServed,
  readMetrics,
  reloadsMetCalls,
  tally,
} from './checks.ts';
import { disturb } from './disturbances.ts';
import { type Stage, setStage } from './stage.ts';
import { ROUTES, Traffic } from './traffic.ts';

/** For starting and stopping, beyond the run itself. */
const SPARE_MS = 240_000;
/** For streams to open, and for the last calls to end. The checks then show any that did not. */
const PATIENCE_MS = 60_000;

function abandon(reason: string): never {
  console.error(`The soak failed: ${reason}`);
  process.exit(1);
}

function readOptions() {
  const text = (fallback: string) => ({ type: 'string' as const, default: fallback });
  const { values } = parseArgs({ options: { seconds: text('600'), streams: text('2000'), seed: text('1') } });
  const count = (name: 'seconds' | 'streams') =>
    /^[1-9]\d{0,4}$/.test(values[name]) ? Number(values[name]) : abandon(`--${name} takes a number from 1 to 99999`);
  return { seconds: count('seconds'), streams: count('streams'), seed: values.seed };
}

/** What the test suite's global setup would provide: a fresh build and a scratch folder. */
function prepare() {
  if (!installed('redis-server')) abandon('redis-server is not installed');
  const [build, scratch] = [resolve(mkdtempSync('.test-build-')), mkdtempSync(join(tmpdir(), 'a2a-gateway-soak-'))];
  process.on('exit', () => [build, scratch].forEach((path) => rmSync(path, { recursive: true, maxRetries: 3 })));
  execFileSync('node_modules/.bin/tsc', ['--noCheck', '--outDir', build], { stdio: 'inherit' });
  Object.assign(process.env, { A2A_GATEWAY_BIN: join(build, 'cli/main.js'), A2A_TEST_TMP: scratch });
}

function describeCalls({ ledger: { entries, outages } }: Stage) {
  const counted = (keyOf: (entry: (typeof entries)[number]) => string | undefined) =>
    [...tally(entries, keyOf)].map(([key, all]) => `${all.length} ${key}`).join(', ');
  const restarts = [...tally(outages, ({ of }) => of)].map(([of, all]) => {
    return `${all.length} of ${of} (served again within ${Math.max(...all.map(({ from, until }) => until - from))} ms)`;
  });
  return {
    calls: counted(({ operation }) => operation),
    routes: counted(({ binding, http2 }) => `${binding} on HTTP/${http2 ? 2 : 1.1}`),
    endings: counted(({ end, refusal, cutBy, mayGet }) =>
      end === 'error' ? (refusal || cutBy || mayGet ? 'refused' : 'failed') : end,
    ),
    restarts: restarts.join(', '),
  };
}

async function soak({ seconds, streams, seed }: ReturnType<typeof readOptions>) {
  const stage = await setStage(streams);
  const { gateway } = stage;
  const agents = Object.values(stage.agents);
  const died = () => abandon(`the gateway exited after ${JSON.stringify(gateway.log.all.slice(-20), null, 2)}`);
  gateway.process.once('close', died);
  const traffic = new Traffic(stage, seed);
  const filesAtStart = (await readMetrics(stage))('process_open_fds');
  await traffic.call({ ...ROUTES[0]!, agent: 'steady', caller: stage.spent, operation: 'SendMessage' });

  await Promise.race([traffic.openStreams(streams), sleep(PATIENCE_MS)]);
  const before = await readMetrics(stage);
  const checks: Check[] = [
    equal('streams open at once', before('open_streams'), streams),
    equal('leases held for them', await leases(stage), streams),
  ];
  console.log(`${streams} streams are open. Soaking for ${seconds}s, with seed ${seed}, on Node ${process.version}.`);
  const startedAt = performance.now();
  for (const agent of agents) agent.pace = 'steady';
  traffic.startCalls();
  const { memory, misbehaviours, revocations } = await disturb(stage, traffic, seconds * 1000);
  const elapsed = (performance.now() - startedAt) / 1000;
  const cpu = (await readMetrics(stage))('process_cpu_seconds_total') - before('process_cpu_seconds_total');

  for (const agent of agents) agent.pace = 'hurried';
  await Promise.race([traffic.stop(), sleep(PATIENCE_MS)]);
  traffic.client.close();
  checks.push(...(await eventually(() => atRest(stage, filesAtStart))));
  const broken = revocations.filter(({ isBroken }) => isBroken).length;
  checks.push(...(await eventually(() => metricsMatchAudit(stage, broken))));
  gateway.process.off('close', died);
  const { code } = await gateway.kill('SIGTERM');
  checks.push(...callsAgree(stage), ...othersWereServed(misbehaviours), ...reloadsMetCalls(revocations));
  checks.push(memoryLevelsOff(memory), equal('exit status after SIGTERM', code ?? -1, 0));

  const peak = Math.max(...memory.map(({ resident }) => resident)) / MIB;
  const cost = `${Math.round((100 * cpu) / elapsed)}% of a core, at most ${Math.round(peak)} MiB resident`;
  const reloads = `${2 * revocations.length}, of which ${revocations.length} revoked a caller`;
  return { checks, figures: { ...describeCalls(stage), reloads, gateway: `${cost}, over ${Math.round(elapsed)}s` } };
}

const options = readOptions();
// Leaving through `exit` ends the gateway and Redis too.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => abandon(`it was stopped by ${signal}`));
setTimeout(() => abandon('it did not finish in time'), options.seconds * 1000 + SPARE_MS);
prepare();
const { checks, figures } = await soak(options);

console.log();
for (const [name, value] of Object.entries(figures)) console.log(`${name.padEnd(9)} ${value}`);
console.log();
for (const { ok, name, figures } of checks) console.log(`${ok ? 'ok  ' : 'FAIL'}  ${name}: ${figures}`);
process.exitCode = checks.every(({ ok }) => ok) ? 0 : 1;
process.stdout.write('', () => process.exit());
