import { mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../src/core/refusal.ts';
import { writeFiles } from '../test/support/config.ts';
import { freePort } from '../test/support/servers.ts';
import type { Agent } from './load/agent.ts';
import { ask } from './load/connection.ts';
import type { Headers } from './load/http1.ts';
import type { Issuer } from './load/issuer.ts';
import { answers, OTHER_SKILL, send } from './load/messages.ts';
import { startGateway } from './proxies/gateway.ts';
import type { Peer } from './proxies/peers.ts';
import { Program } from './proxies/program.ts';
import { DIRECT } from './report.ts';

export interface Options {
  /** Of one repeat. */
  readonly seconds: number;
  readonly repeats: number;
  /** Seconds of load before a Node process is measured. */
  readonly warmUp: number;
  readonly peers: readonly Peer[];
  /** The names of the cases that the scenario `noisy` runs. */
  readonly noise: readonly string[];
  readonly node: string;
  /** The gateway's main.js. */
  readonly bin: string;
  /** A folder for CPU profiles of the gateway. */
  readonly profile: string | undefined;
  readonly cores: { readonly proxy: number; readonly load: number } | undefined;
  readonly scratch: string;
}

export interface Proxy {
  readonly name: string;
  readonly port: number;
  readonly program: Program;
  readonly checks: boolean;
  /** Whether it needs a long warm-up. */
  readonly jit: boolean;
  /** Throws if it kept up only by leaving work undone. */
  readonly confirm?: () => Promise<void>;
}

interface Placement {
  readonly files?: Record<string, unknown>;
  readonly folder?: string | undefined;
  readonly core?: 'proxy' | 'load';
}

/** What one scenario works with. Whatever is launched through it ends with the scenario. */
export class Rig {
  /** The credential of most calls. */
  readonly token: Headers;
  readonly failures: string[] = [];
  readonly #programs: Program[] = [];
  readonly #root: string;
  #named = 0;
  #closed = false;

  constructor(
    private readonly scenario: string,
    readonly options: Options,
    readonly agent: Agent,
    readonly issuer: Issuer,
  ) {
    this.token = issuer.bearer();
    this.#root = mkdtempSync(join(options.scratch, `${scenario}-`));
  }

  /** The agent with nothing in front of it. */
  get direct(): Omit<Proxy, 'program'> {
    return { name: DIRECT, port: this.agent.port, checks: false, jit: false };
  }

  /** `send-1`, `send-2` and so on. */
  nextName(): string {
    return `${this.scenario}-${++this.#named}`;
  }

  newFolder(): string {
    return mkdtempSync(join(this.#root, 'program-'));
  }

  launch(name: string, command: string[], placement: Placement = {}): Program {
    const { files = {}, folder = this.newFolder(), core = 'proxy' } = placement;
    if (this.#closed) throw new Error(`${name} cannot start, since the scenario has ended`);
    writeFiles(folder, files);
    const program = new Program(name, { command, folder, core: this.options.cores?.[core] });
    this.#programs.push(program);
    return program;
  }

  /** The gateway, then each peer. Each has relayed a call, and has refused the bad ones if it claims to check. */
  async startProxies(): Promise<Proxy[]> {
    const proxies = [await startGateway(this)];
    for (const peer of this.options.peers) proxies.push(await this.#startPeer(peer));
    for (const proxy of proxies) {
      await proxy.program.until(() => ask(proxy, send(this.token)));
      if (!proxy.checks) continue;
      await ask(proxy, { ...send(this.issuer.forged()), accepts: answers(401) });
      await ask(proxy, { ...send({ ...this.token, 'x-a2a-skill': OTHER_SKILL }), accepts: answers(403) });
    }
    return proxies;
  }

  fail(what: string, error: unknown): void {
    console.error(error);
    this.failures.push(`**Failed: ${what}.** ${messageOf(error).split('\n')[0]}`);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all(this.#programs.map((program) => program.stop()));
    rmSync(this.#root, { recursive: true, force: true });
  }

  async #startPeer({ name, checks, version, setUp }: Peer): Promise<Proxy> {
    const port = await freePort();
    const place = { port, agentPort: this.agent.port, issuerPem: this.issuer.pem, node: this.options.node };
    const { command, files } = setUp(place);
    return { name, port, checks, jit: !version, program: this.launch(name, command, { files }) };
  }
}
