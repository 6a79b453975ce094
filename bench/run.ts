// Measures the gateway beside other proxies and prints Markdown: npm run bench -- --help
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { cpus, release, tmpdir, totalmem } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, InvalidArgumentError } from 'commander';
import { Agent } from './load/agent.ts';
import { Issuer } from './load/issuer.ts';
import { PEERS } from './proxies/peers.ts';
import { versionOf } from './proxies/program.ts';
import { figure, type Section, type Target, table, targetTable } from './report.ts';
import { type Options, Rig } from './rig.ts';
import { cli, scrape } from './scenarios/commands.ts';
import { large } from './scenarios/large.ts';
import { latency } from './scenarios/latency.ts';
import { NEIGHBOURS } from './scenarios/neighbours.ts';
import { noisy } from './scenarios/noisy.ts';
import { scale } from './scenarios/scale.ts';
import { sends } from './scenarios/send.ts';
import { events, idleStreams } from './scenarios/streams.ts';
import { untuned } from './scenarios/untuned.ts';
import { redis, variants } from './scenarios/variants.ts';

const SCENARIOS: Readonly<Record<string, (rig: Rig) => Promise<Section>>> = {
  send: sends,
  variants,
  redis,
  latency,
  sse: events,
  idle: idleStreams,
  large,
  noisy,
  scale,
  cli,
  untuned,
  scrape,
};

interface Flags extends Pick<Options, 'seconds' | 'repeats' | 'noise' | 'node' | 'profile'> {
  readonly only: readonly string[];
  readonly peers: readonly string[];
  readonly warmUp?: number;
}

function someOf(names: readonly string[]): (text: string) => string[] {
  return (text) => {
    const chosen = text === 'none' ? [] : text.toLowerCase().split(',');
    if (chosen.every((name) => names.includes(name))) return chosen;
    throw new InvalidArgumentError(`Expected some of ${names.join(',')}.`);
  };
}

function positive(text: string): number {
  if (Number(text) > 0 && Number(text) < 3600) return Number(text);
  throw new InvalidArgumentError('Expected a number between 0 and 3600.');
}

function nodeAt(text: string): string {
  if (versionOf(resolve(text), '--version')) return resolve(text);
  throw new InvalidArgumentError('Expected the path of a node executable.');
}

function parseFlags(): Flags {
  const scenarios = Object.keys(SCENARIOS);
  const peers = PEERS.map(({ name }) => name.toLowerCase());
  const neighbours = Object.keys(NEIGHBOURS);
  return new Command('npm run bench --')
    .description('Builds the gateway, unless A2A_GATEWAY_BIN names a main.js, and measures it. Needs Linux.')
    .option('--only <a,b>', 'scenarios', someOf(scenarios), scenarios)
    .option('--peers <a,b>', 'peers, or none', someOf(peers), peers)
    .option('--noise <a,b>', 'cases of the scenario noisy', someOf(neighbours), neighbours)
    .option('--seconds <n>', 'length of a repeat', positive, 1.5)
    .option('--repeats <n>', 'repeats to take the median of', (text) => Math.ceil(positive(text)), 3)
    .option('--warm-up <n>', 'seconds of load before Node is measured (default: three repeats, at most 5)', positive)
    .option('--node <path>', 'the Node that runs the gateway and the baseline', nodeAt, process.execPath)
    .option('--profile <dir>', 'write a CPU profile of each gateway here, for bench/profile.ts', (dir) => resolve(dir))
    .parse()
    .opts<Flags>();
}

function build(): string {
  const root = resolve(import.meta.dirname, '..');
  execFileSync('npm', ['run', '--silent', 'build'], { cwd: root, stdio: ['ignore', process.stderr, process.stderr] });
  return join(root, 'dist/cli/main.js');
}

/** Moves this process, which is the callers and the agent, to one core, and keeps another for the proxies. */
function claimCores(): Options['cores'] {
  const allowed = /Cpus_allowed_list:\s+(\S+)/.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '';
  const [load, ...others] = allowed.split(/[-,]/).map(Number);
  const proxy = others.at(-1);
  if (load === undefined || proxy === undefined || !versionOf('taskset', '--version')) return undefined;
  execFileSync('taskset', ['--all-tasks', '--cpu-list', '--pid', String(load), String(process.pid)]);
  return { load, proxy };
}

function conditions({ node, cores, seconds, repeats, warmUp, profile }: Options, versions: readonly string[]): string {
  const pinning = cores
    ? 'Each proxy has one core; the callers and the agent share another.'
    : '**Nothing is pinned**, which takes two cores and taskset.';
  return table([
    ['This run', ''],
    ['Command', `\`${['npm run bench', ...process.argv.slice(2)].join(' ').replace(' --', ' -- --')}\``],
    ['Hardware', `${cpus()[0]?.model}, ${cpus().length} cores, ${Math.round(totalmem() / 2 ** 30)} GiB`],
    ['Versions', [`Linux ${release()}`, `Node ${versionOf(node, '--version')}`, ...versions].join(', ')],
    ['Cores', pinning],
    [
      'Figures',
      `Medians of ${repeats} interleaved repeats of ${seconds} s, after ${figure(warmUp)} s of warm-up for Node.`,
    ],
    ['CPU time', `User and system time of all threads.${profile ? ' **The gateway ran under the profiler.**' : ''}`],
  ]);
}

async function perform(name: string, options: Options, agent: Agent, issuer: Issuer): Promise<readonly Target[]> {
  const rig = new Rig(name, options, agent, issuer);
  const start = performance.now();
  const limit = 120 + 30 * (options.warmUp + options.seconds * options.repeats);
  const stuck = sleep(Math.min(limit, 86_400) * 1000, undefined, { ref: false });
  const abandon = (): void => void rig.close();
  process.once('exit', abandon);
  try {
    const section = await Promise.race([SCENARIOS[name]?.(rig), stuck]);
    if (!section) throw new Error(`no result after ${limit} s`);
    console.log(`\n### ${section.title}\n\n${section.note}\n\n${section.table}`);
    return section.targets;
  } catch (error) {
    rig.fail(`the scenario \`${name}\``, error);
    return [{ goal: `Those of the scenario \`${name}\``, value: Number.NaN, unit: '', met: false }];
  } finally {
    for (const failure of rig.failures) console.log(`\n${failure}`);
    if (rig.failures.length > 0) process.exitCode = 1;
    await rig.close();
    process.off('exit', abandon);
    console.error(`${name} took ${Math.round((performance.now() - start) / 1000)} s`);
  }
}

const flags = parseFlags();
const bin = resolve(process.env.A2A_GATEWAY_BIN ?? build());
const chosen = PEERS.filter(({ name }) => flags.peers.includes(name.toLowerCase()));
const programs = chosen.flatMap(({ name, version }) => (version ? { name, version: versionOf(...version) } : []));
const options: Options = {
  ...flags,
  bin,
  warmUp: flags.warmUp ?? Math.min(3 * flags.seconds, 5),
  peers: chosen.filter((peer) => !programs.some(({ name, version }) => name === peer.name && !version)),
  cores: claimCores(),
  scratch: mkdtempSync(join(tmpdir(), 'a2a-gateway-bench-')),
};
process.once('exit', () => rmSync(options.scratch, { recursive: true, force: true, maxRetries: 3 }));
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));

const issuer = new Issuer();
const agent = new Agent(issuer.jwks);
await agent.start();
const versions = programs.map(({ name, version }) => `${name} ${version ?? '**is not installed**'}`);
console.log(conditions(options, versions));
const targets: Target[] = [];
for (const name of flags.only) targets.push(...(await perform(name, options, agent, issuer)));
if (targets.length > 0) console.log(`\n### Targets\n\n${targetTable(targets)}`);
// A scenario that failed may have left connections open.
process.exit();
