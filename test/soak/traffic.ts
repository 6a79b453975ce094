import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../src/core/refusal.ts';
import { Client, ErrorReply, type Request, type Route } from './client.ts';
import { Dice } from './dice.ts';
import type { Entry, Intent } from './ledger.ts';
import { type Caller, SHAKY_ONE_IN, type Stage } from './stage.ts';
import { type Pause, type Script, taskOf, traceOf } from './wire.ts';

export const ROUTES: readonly Route[] = [
  { binding: 'jsonrpc', http2: false },
  { binding: 'jsonrpc', http2: true },
  { binding: 'rest', http2: false },
  { binding: 'rest', http2: true },
  { binding: 'grpc', http2: true },
];

const CALLERS = 10;
const SLOW_READERS = 2;
const OPENING_AT_ONCE = 20;

export interface Plan
  extends Omit<Intent, 'caller'>,
    Partial<Omit<Script, 'call'>>,
    Pick<Request, 'midUpload' | 'midReply'> {
  readonly agent: keyof Stage['agents'];
  readonly caller: Pick<Caller, 'id'> & { headers: Record<string, string> };
  readonly task?: string;
  /** Parts of the message, after its script. */
  readonly parts?: readonly object[];
  readonly contextId?: string;
  readonly midList?: Pause;
  /** The caller aborts when this resolves. */
  readonly abortOn?: Promise<unknown>;
  readonly abortAfterMs?: number;
  /** Nothing more is read until it has resolved. */
  onEvent?(count: number, abort: () => void): unknown;
}

function paramsOf(plan: Plan, call: number) {
  const { operation, task, contextId, events = 1, gapMs = 0, padding = 0, fails } = plan;
  if (operation === 'ListTasks') return {};
  if (task) return { id: task };
  const script: Script = { call, events, gapMs, padding, fails };
  const parts = [{ text: JSON.stringify(script) }, ...(plan.parts ?? [])];
  return { message: { messageId: `m-${call}`, contextId, role: 'ROLE_USER', parts } };
}

/** The callers. Each waits for its reply before it calls again, so a slow machine just makes fewer calls. */
export class Traffic {
  readonly client: Client;
  readonly #workers: Promise<void>[] = [];
  #running = true;

  constructor(
    private readonly stage: Stage,
    readonly seed: string,
  ) {
    this.client = new Client(stage.gateway.tls!.ca);
  }

  /** Resolves when each has had its first event. From then on, a stream that ends is replaced. */
  async openStreams(count: number) {
    const open = (at: number) =>
      new Promise<void>((opened) => {
        const user = this.stage.users[at % this.stage.users.length]!;
        // A stream is replaced at the same agent, so that a restart of one agent does not add load to the other.
        const agent = (at + Math.floor(at / this.stage.users.length)) % SHAKY_ONE_IN ? 'steady' : 'shaky';
        this.#repeat(`stream ${at}`, (dice) => this.#stream(dice, { caller: user, agent }, opened));
      });
    for (let from = 0; from < count; from += OPENING_AT_ONCE) {
      await Promise.all(Array.from({ length: Math.min(OPENING_AT_ONCE, count - from) }, (_, at) => open(from + at)));
    }
  }

  startCalls() {
    for (let at = 0; at < CALLERS; at++) this.#repeat(`caller ${at}`, (dice) => this.#converse(dice));
    for (let at = 0; at < SLOW_READERS; at++) this.#repeat(`slow reader ${at}`, (dice) => this.#readSlowly(dice));
  }

  /** Resolves when the last call has ended. */
  stop() {
    this.#running = false;
    return Promise.all(this.#workers);
  }

  /** Makes one call, and writes in the ledger how it went. */
  async call(plan: Plan, client = this.client): Promise<Entry> {
    const { agent, caller, operation, binding, http2, refusal, cutBy, mayGet, events = 1, padding = 0 } = plan;
    const entry = this.stage.ledger.open({
      agent,
      caller: caller.id,
      operation,
      binding,
      http2,
      refusal,
      cutBy,
      mayGet,
    });
    const { number } = entry;
    const { midUpload, midReply, midList } = plan;
    if (midList) this.stage.agents[agent].midList.set(number, midList);
    const params = paramsOf(plan, number);
    const headers = { ...caller.headers, traceparent: traceOf(number) };
    const base = this.stage.urls.get(agent)![binding];
    const leaving = new AbortController();
    const { signal } = leaving;
    const timer = plan.abortAfterMs === undefined ? undefined : setTimeout(() => leaving.abort(), plan.abortAfterMs);
    void plan.abortOn?.then(() => entry.end ?? leaving.abort());

    let strange = false;
    try {
      for await (const reply of client.call({
        binding,
        http2,
        base,
        operation,
        id: number,
        params,
        headers,
        signal,
        midUpload,
        midReply,
      })) {
        const { id, taskId = id, status, tasks = [] } = reply.task ?? reply.statusUpdate ?? reply;
        const expected = `${number} ${entry.events} ${'x'.repeat(padding)}`;
        strange =
          operation === 'ListTasks'
            ? tasks.some((task: any) => this.stage.ledger.ownerOf(task.id) !== caller.id)
            : taskId !== (plan.task ?? taskOf(number)) || status?.message?.parts[0].text !== expected;
        if (strange) throw new Error(`event ${entry.events} was ${JSON.stringify(reply).slice(0, 300)}`);
        entry.events++;
        await plan.onEvent?.(entry.events, () => leaving.abort());
      }
      if (entry.events !== events) throw new Error(`it ended after ${entry.events} of ${events} events`);
      entry.end = signal.aborted ? 'aborted' : 'answered';
    } catch (error) {
      const code = error instanceof ErrorReply ? error.code : undefined;
      entry.end = signal.aborted && !strange ? 'aborted' : code === undefined ? 'broken' : 'error';
      entry.error = { code, message: messageOf(error) };
    }
    clearTimeout(timer);
    entry.endedAt = Date.now();
    return entry;
  }

  #repeat(name: string, step: (dice: Dice) => Promise<void>) {
    const dice = new Dice(`${this.seed} ${name}`);
    const work = async () => {
      while (this.#running) await step(dice);
    };
    this.#workers.push(work());
  }

  #anyWay(dice: Dice) {
    const agent: Plan['agent'] = dice.oneIn(SHAKY_ONE_IN) ? 'shaky' : 'steady';
    return { ...dice.pick(ROUTES), agent, caller: dice.pick(this.stage.users) };
  }

  async #stream(dice: Dice, between: Pick<Plan, 'caller' | 'agent'>, opened: () => void) {
    const events = dice.between(2, 12);
    const leaveAt = dice.oneIn(4) ? dice.between(2, events) : undefined;
    const onEvent = (count: number, abort: () => void) => (count === leaveAt ? abort() : opened());
    const script = { events, gapMs: dice.between(5000, 15_000) };
    const { end } = await this.call({
      ...dice.pick(ROUTES),
      ...script,
      ...between,
      operation: 'SendStreamingMessage',
      onEvent,
    });
    opened();
    const backOff = dice.between(1000, 4000);
    if (end === 'error' || end === 'broken') await sleep(backOff);
  }

  /** More than the socket buffers hold, so the gateway has to pause the agent. */
  async #readSlowly(dice: Dice) {
    const pause = dice.between(2000, 5000);
    const leaves = dice.oneIn(3);
    const onEvent = (count: number, abort: () => void) => count === 1 && sleep(pause).then(() => leaves && abort());
    await this.call({
      ...this.#anyWay(dice),
      operation: 'SendStreamingMessage',
      events: 100,
      padding: 60_000,
      onEvent,
    });
    await sleep(pause);
  }

  /** A send, a look at its task or a cancel, and sometimes a call that must be refused. */
  async #converse(dice: Dice) {
    const way = this.#anyWay(dice);
    const impatience = () => ({ ...dice.pick(ROUTES), abortAfterMs: dice.oneIn(10) ? dice.between(0, 5) : undefined });
    const send = { ...way, operation: 'SendMessage' as const };
    const sent = await this.call({ ...send, ...impatience(), padding: dice.between(0, 2000) });
    const about = { ...way, operation: dice.pick(['GetTask', 'CancelTask'] as const), task: taskOf(sent.number) };
    const followUp = { ...about, ...impatience() };
    if (sent.end === 'answered') await this.call(followUp);

    const { users, denied, spent } = this.stage;
    const refused: Plan = dice.pick([
      { ...send, caller: { id: 'anonymous', headers: {} }, refusal: 'no_credential' },
      { ...send, caller: denied, refusal: 'not_allowed' },
      { ...send, caller: spent, refusal: 'quota_exceeded' },
      { ...about, caller: dice.pick(users.filter((user) => user !== way.caller)), refusal: 'task_not_found' },
    ]);
    if (dice.oneIn(3)) await this.call(refused);
    await sleep(dice.between(100, 700));
  }
}
