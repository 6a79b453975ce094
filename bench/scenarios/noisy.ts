import assert from 'node:assert/strict';
import { join } from 'node:path';
import type { SecureContext } from 'node:tls';
import { messageOf } from '../../src/core/refusal.ts';
import { freePort } from '../../test/support/servers.ts';
import { Callers, range } from '../load/callers.ts';
import { ask } from '../load/connection.ts';
import { SUBJECT } from '../load/issuer.ts';
import { AGENT, SKILL, send } from '../load/messages.ts';
import type { Noise } from '../load/noise.ts';
import { delayOf } from '../measure.ts';
import { agentConfig, POLICY, startGateway, startTlsGateway } from '../proxies/gateway.ts';
import { atMost, figure, type Section, table } from '../report.ts';
import type { Proxy, Rig } from '../rig.ts';
import { type Cast, HUNG_AGENT, NEIGHBOURS, type Neighbour } from './neighbours.ts';

const PER_SECOND = 200;
const MAX_RISE_MS = 50;
const MAX_MEBIBYTES = 600;
const GRANTED = range(11).map((index) => `partner-${index}`);
const UNGRANTED = 'stranger';

interface Result {
  readonly made: number;
  readonly failures: readonly unknown[];
  readonly p99Alone: number;
  readonly p99: number;
  readonly slowest: number;
  readonly mebibytes: number;
  /** How many of the noisy calls got each outcome. */
  readonly outcomes: Record<string, number>;
}

function orgOf(subjects: readonly string[]): object {
  return {
    callers: Object.fromEntries(subjects.map((subject) => [subject, { tokens: [{ issuer: 'corp', subject }] }])),
  };
}

/** Every limit has its default. */
function startSharedGateway(
  rig: Rig,
  grpcPort: number,
  secure: boolean,
): Promise<{ proxy: Proxy; ca?: string; tls?: SecureContext }> {
  const config = {
    limits: {},
    agents: {
      [AGENT]: { ...agentConfig(rig), grpc: { listen: `127.0.0.1:${grpcPort}` } },
      [HUNG_AGENT]: agentConfig(rig),
    },
    orgs: { finance: orgOf([SUBJECT]), partners: orgOf(GRANTED), strangers: orgOf([UNGRANTED]) },
  };
  const rules = [{ name: 'prices', allow: ['send', 'cancel'], callers: ['finance/*', 'partners/*'], skills: [SKILL] }];
  const setup = { config, policy: { ...POLICY, rules } };
  return secure ? startTlsGateway(rig, setup) : startGateway(rig, setup).then((proxy) => ({ proxy }));
}

/** The noise has its own process and a low priority, so that it does not delay the good caller on their shared core. */
async function duringNoise<T>(rig: Rig, noise: Noise, work: () => Promise<T>): Promise<[T, Result['outcomes']]> {
  const script = join(import.meta.dirname, '../load/noise.ts');
  const command = ['nice', process.execPath, '--import', import.meta.resolve('tsx'), script];
  const program = rig.launch('the noise', command, { files: { 'noise.json': JSON.stringify(noise) }, core: 'load' });
  const result = await program
    .prints('started')
    .then(work)
    .finally(() => program.stop());
  const lastLine = (await program.finished()).trim().split('\n').at(-1) ?? '';
  return [result, JSON.parse(lastLine) as Result['outcomes']];
}

async function measure(rig: Rig, { transport, floods, calls }: Neighbour, cast: Cast): Promise<Result> {
  const { seconds, repeats, warmUp } = rig.options;
  const grpcPort = await freePort();
  const { proxy, ca, tls } = await startSharedGateway(rig, grpcPort, transport.endsWith('TLS'));
  try {
    const target = { port: proxy.port, ...(tls && { tls }) };
    const { result } = JSON.parse((await ask(target, send(cast.good))).body) as { result: { task: { id: string } } };
    const route = { port: transport === 'gRPC' ? grpcPort : proxy.port, http2: !transport.startsWith('HTTP/1.1') };
    const noise = { ...route, ca, floods: floods(cast) };
    for (const { call } of noise.floods) rig.agent.prepare(call.body);
    const good = new Callers({ ...target, ...route, calls: calls(cast.good, result.task.id) });
    return await good.connected(async () => {
      // A steady load, since calls at full speed would raise the peak of memory.
      await good.steadily(PER_SECOND * 2, warmUp);
      const alone = await good.steadily(PER_SECOND, seconds);
      const beside = await duringNoise(rig, noise, () => good.trySteadily(PER_SECOND, seconds * repeats));
      const [{ delays, failures }, outcomes] = beside;
      assert(!Object.keys(outcomes).some((outcome) => /^40[14]/.test(outcome)), 'the noise missed the agent');
      return {
        made: delays.length + failures.length,
        failures,
        p99Alone: delayOf(alone).p99,
        p99: delayOf(delays).p99,
        slowest: Math.max(...delays),
        mebibytes: proxy.program.peakResidentKilobytes() / 1024,
        outcomes,
      };
    });
  } finally {
    rig.agent.release();
    await proxy.program.stop();
  }
}

export async function noisy(rig: Rig): Promise<Section> {
  const { agent, issuer, options } = rig;
  const cast: Cast = {
    good: rig.token,
    granted: issuer.bearer(GRANTED[0]),
    grantedOrg: GRANTED.map((subject) => issuer.bearer(subject)),
    ungranted: issuer.bearer(UNGRANTED),
  };
  agent.onStream = (stream) => {
    stream.begin();
    stream.complete();
  };
  const results: (Result & Neighbour & { name: string })[] = [];
  for (const [name, neighbour] of Object.entries(NEIGHBOURS)) {
    if (!options.noise.includes(name)) continue;
    try {
      const result = await measure(rig, neighbour, cast);
      results.push({ name, ...neighbour, ...result });
      if (result.failures.length > 0) console.error(`${name}: the first lost call: ${messageOf(result.failures[0])}`);
    } catch (error) {
      rig.fail(name, error);
    }
  }

  const effects = table([
    ['Case', 'Calls made', 'Lost', 'p99 ms alone', 'p99 ms beside it', 'Slowest ms', 'Peak resident MiB'],
    ...results.map(({ name, made, failures, p99Alone, p99, slowest, mebibytes }) => [
      name,
      ...[made, failures.length, p99Alone, p99, slowest, mebibytes].map(figure),
    ]),
  ]);
  const causes = table([
    ['Case', 'Transport', 'What the noisy caller does', 'What it got'],
    ...results.map(({ name, transport, does, outcomes }) => {
      const counts = Object.entries(outcomes).map(([outcome, count]) => `${outcome}: ${figure(count)}`);
      return [name, transport, does, counts.join('; ')];
    }),
  ]);
  const worst = (of: (result: Result) => number): number => Math.max(...results.map(of));
  const lost = worst(({ failures }) => failures.length);
  const rise = worst(({ p99, p99Alone }) => p99 - p99Alone);
  const peak = worst(({ mebibytes }) => mebibytes);
  return {
    title: 'Noisy neighbours',
    note: `Each case has a new gateway with default limits. A good caller makes ${PER_SECOND} calls a second, first alone, then for ${figure(options.seconds * options.repeats)} s beside the noise. One run each.`,
    table: `${effects}\n\n${causes}`,
    targets: [
      atMost('Noisy neighbours, worst case: no call lost', lost, 0, ''),
      atMost(`Noisy neighbours, worst case: p99 rises by less than ${MAX_RISE_MS} ms`, rise, MAX_RISE_MS, ' ms'),
      atMost(`Noisy neighbours, worst case: under ${MAX_MEBIBYTES} MiB resident`, peak, MAX_MEBIBYTES, ' MiB'),
    ],
  };
}
