import { type ChildProcess, spawn, spawnSync } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

/** The unit of times in /proc is fixed at a hundredth of a second. */
const TICK_MICROS = 10_000;
const WAIT_MS = 30_000;
const STOP_MS = 10_000;
const KEPT_OUTPUT = 4000;

/** What a program says its version is, or nothing if it is not installed. */
export function versionOf(program: string, ...args: string[]): string | undefined {
  const { error, stdout, stderr } = spawnSync(program, args, { encoding: 'utf8', timeout: WAIT_MS });
  return error ? undefined : (/\d+\.\d+(\.\d+)?/.exec(stdout + stderr)?.[0] ?? 'of unknown version');
}

export interface Launch {
  readonly command: readonly string[];
  readonly folder: string;
  /** Where all its threads run, if cores can be assigned. */
  readonly core: number | undefined;
}

/** A single process under measurement. */
export class Program {
  readonly startedAt = performance.now();
  readonly #child: ChildProcess;
  readonly #exited: Promise<unknown>;
  readonly #printed = new EventEmitter();
  #output = '';

  constructor(
    readonly name: string,
    { command, folder, core }: Launch,
  ) {
    const [program = '', ...args] = core === undefined ? command : ['taskset', '-c', String(core), ...command];
    const { PATH, NODE_OPTIONS } = process.env;
    const env = { PATH, NODE_OPTIONS, HOME: folder, GOMAXPROCS: '1' };
    const child = spawn(program, args, { cwd: folder, env, stdio: ['ignore', 'pipe', 'pipe'] });
    for (const output of [child.stdout, child.stderr]) {
      output.setEncoding('utf8').on('data', (text: string) => {
        this.#output = (this.#output + text).slice(-KEPT_OUTPUT);
        this.#printed.emit('text', text);
      });
    }
    this.#child = child;
    this.#exited = once(child, 'close');
  }

  /** User and system time of all its threads. */
  cpuMicros(): number {
    const stat = readFileSync(`/proc/${this.#child.pid}/stat`, 'utf8');
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    return (Number(fields[11]) + Number(fields[12])) * TICK_MICROS;
  }

  residentKilobytes(): number {
    return this.#status('VmRSS');
  }

  peakResidentKilobytes(): number {
    return this.#status('VmHWM');
  }

  /** Resolves with the end of what it printed, if it succeeds. */
  async finished(): Promise<string> {
    await this.#exited;
    if (this.#child.exitCode !== 0) throw new Error(`${this.name} failed:\n${this.#output}`);
    return this.#output;
  }

  /** Repeats `attempt` until it succeeds. */
  async until(attempt: () => Promise<unknown>): Promise<void> {
    for (;;) {
      try {
        await attempt();
        return;
      } catch (cause) {
        const hopeless = this.#child.exitCode !== null || performance.now() - this.startedAt > WAIT_MS;
        if (hopeless) throw new Error(`${this.name} did not start:\n${this.#output}`, { cause });
        await sleep(10);
      }
    }
  }

  /** Sends a signal, and waits for the program to print this text. */
  async signal(signal: NodeJS.Signals, awaited: string): Promise<void> {
    this.#output = '';
    this.#child.kill(signal);
    await this.prints(awaited);
  }

  async prints(awaited: string): Promise<void> {
    const deadline = { signal: AbortSignal.timeout(WAIT_MS) };
    while (!this.#output.includes(awaited)) await once(this.#printed, 'text', deadline);
  }

  /** The first signal is sent at once. */
  async stop(): Promise<void> {
    const timer = setTimeout(() => this.#child.kill('SIGKILL'), STOP_MS);
    this.#child.kill('SIGTERM');
    await this.#exited.finally(() => clearTimeout(timer));
  }

  #status(field: string): number {
    const status = readFileSync(`/proc/${this.#child.pid}/status`, 'utf8');
    return Number(new RegExp(`${field}:\\s+(\\d+)`).exec(status)?.[1]);
  }
}
