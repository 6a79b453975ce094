import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client } from './client.ts';
import type { Dice } from './dice.ts';
import type { Entry } from './ledger.ts';
import type { Caller, Stage } from './stage.ts';
import { type Plan, ROUTES, type Traffic } from './traffic.ts';
import { latch, patiently } from './waiting.ts';
import { type Pause, taskOf } from './wire.ts';

const HTTP2_ROUTES = ROUTES.filter(({ http2 }) => http2);
/** The longest that a wave of calls waits for the wave before it. */
const WAVE_MS = 250;
/** More than the gateway keeps open above `limits.connections`. */
const EXTRA_CONNECTIONS = 64;

const textOf = (kib: number) => [{ text: 'x'.repeat(kib * 1024) }];
const ROWS = [{ data: { rows: Array.from({ length: 20_000 }, (_, id) => ({ id, ok: true })) } }];

/** What a round of misbehaviour works with. */
interface Round {
  readonly stage: Stage;
  readonly traffic: Traffic;
  readonly dice: Dice;
  readonly team: readonly Caller[];
  /** Call it each time that the misbehaviour has its effect. */
  readonly hit: () => void;
  /** Resolves when the round is over, and all that it holds must be let go. */
  readonly over: Promise<void>;
}

interface Misbehaviour {
  readonly name: string;
  /** What counts as a hit, for the report. */
  readonly effect: string;
  /** Resolves when every attempt has begun, with a promise for the end of each. */
  readonly start: (round: Round) => Promise<Promise<unknown>[]>;
}

export type Misbehaved = Awaited<ReturnType<typeof misbehave>>;

interface Calls {
  readonly count: (limits: Stage['limits']) => number;
  readonly perWave: number;
  /** How a call differs from a plain send. `stall` lasts until the round is over. */
  readonly plan: (stall: Pause, round: Round, at: number) => Partial<Plan>;
  readonly isHit: (entry: Entry) => boolean;
}

/** The noisy org's calls, on connections of their own. */
function calls({ count, perWave, plan, isHit }: Calls): Misbehaviour['start'] {
  return async (round) => {
    const { stage, traffic, dice, team, hit, over } = round;
    const client = new Client(stage.gateway.tls!.ca);
    const ends: Promise<unknown>[] = [];
    const wave: Promise<unknown>[] = [];
    for (let at = 0; at < count(stage.limits); at++) {
      const stalled = latch();
      const stall = () => (stalled.open(), over);
      const send = { agent: 'steady', operation: 'SendMessage', mayGet: ['overloaded'], abortOn: over } as const;
      const caller = team[at % team.length]!;
      const call = traffic.call({ ...dice.pick(ROUTES), ...send, caller, ...plan(stall, round, at) }, client);
      ends.push(call.then((entry) => isHit(entry) && hit()));
      wave.push(Promise.race([call, stalled.opened]));
      if (wave.length === perWave) await Promise.race([Promise.all(wave.splice(0)), sleep(WAVE_MS)]);
    }
    void Promise.all(ends).then(() => client.close());
    return ends;
  };
}

const errorSays = (words: string) => (entry: Entry) => entry.end === 'error' && entry.error!.message.includes(words);

/** They come from an address of their own, because the gateway has nothing else to tell strangers apart by. */
async function silentConnections({ stage, hit, over }: Round) {
  const port = Number(new URL(stage.gateway.url).port);
  return Array.from({ length: stage.limits.connections + EXTRA_CONNECTIONS }, () => {
    const socket = connect({ host: '127.0.0.1', port, localAddress: '127.0.0.2' }).resume();
    void over.then(() => socket.destroy());
    socket.on('error', () => {}).once('end', hit);
    return new Promise((resolve) => socket.once('close', resolve));
  });
}

export const MISBEHAVIOURS: readonly Misbehaviour[] = [
  {
    name: 'stalled uploads',
    effect: 'met limits.bufferedBytes',
    start: calls({
      count: () => 60,
      perWave: 6,
      // Large ones fill the share, and smaller ones then take what is left.
      plan: (stall, _, at) => ({ parts: textOf(at < 18 ? 2048 : 128), midUpload: stall }),
      isHit: errorSays('limits.bufferedBytes'),
    }),
  },
  {
    name: 'stalled uploads with no rule',
    effect: 'were refused half sent',
    start: calls({
      count: () => 18,
      perWave: 6,
      plan: (stall, { stage }) => ({
        caller: stage.unruled,
        parts: textOf(2048),
        midUpload: stall,
        refusal: 'not_allowed',
        mayGet: [],
      }),
      isHit: ({ end }) => end === 'error',
    }),
  },
  {
    name: 'unfinished HTTP/2 requests',
    effect: 'met limits.inFlight',
    start: calls({
      count: ({ inFlight }) => inFlight + 100,
      perWave: 50,
      plan: (stall, { team, dice }) => ({
        ...dice.pick(HTTP2_ROUTES),
        caller: team[0],
        midUpload: stall,
        mayGet: ['too_many_in_flight'],
      }),
      isHit: errorSays('limits.inFlight'),
    }),
  },
  {
    name: 'unread replies',
    effect: 'met limits.bufferedBytes',
    start: calls({
      count: () => 24,
      perWave: 3,
      // HTTP/2's flow control keeps a reply in the gateway, where on HTTP/1.1 the socket's buffers would take it.
      // A reply that has no room waits. So the later calls are uploads, which are refused if the share is full.
      plan: (stall, { dice }, at) => ({
        ...dice.pick(HTTP2_ROUTES),
        ...(at < 18 ? { padding: 2 ** 20, midReply: stall } : { parts: textOf(2048), midUpload: async () => {} }),
      }),
      isHit: errorSays('limits.bufferedBytes'),
    }),
  },
  {
    name: 'bodies of many small rows',
    effect: 'were answered',
    start: calls({
      count: () => 6,
      perWave: 6,
      // A chosen context id makes the gateway edit the body.
      plan: () => ({ parts: ROWS, contextId: 'chat-1', abortOn: undefined }),
      isHit: ({ end }) => end === 'answered',
    }),
  },
  {
    name: 'sends that make the agent answer 503',
    effect: "met their caller's open circuit",
    start: calls({
      count: () => 40,
      perWave: 2,
      plan: (_, { team }) => ({ caller: team[0], fails: true, mayGet: ['agent_error', 'agent_unavailable'] }),
      isHit: ({ end, arrivals }) => end === 'error' && arrivals.length === 0,
    }),
  },
  {
    name: 'idle streams',
    effect: 'met limits.agentInFlight',
    start: calls({
      count: ({ inFlight }) => 3 * inFlight,
      perWave: 30,
      plan: (stall) => ({ operation: 'SendStreamingMessage', events: 3, gapMs: 600_000, onEvent: stall }),
      isHit: errorSays('limits.agentInFlight'),
    }),
  },
  { name: 'silent connections', effect: 'were closed to make room', start: silentConnections },
];

/** Misbehaves until that has its effect. Before the noisy callers let go, others call by every route. */
export async function misbehave(stage: Stage, traffic: Traffic, misbehaviour: Misbehaviour, dice: Dice) {
  const { name, effect, start } = misbehaviour;
  const team = stage.noisy[MISBEHAVIOURS.indexOf(misbehaviour)]!;
  const [firstHit, over] = [latch(), latch()];
  let hits = 0;
  const hit = () => (hits++, firstHit.open());
  const ends = await start({ stage, traffic, dice, team, hit, over: over.opened });
  await patiently(firstHit.opened, Promise.all(ends));

  // A new client, since others must be able to connect as well.
  const client = new Client(stage.gateway.tls!.ca);
  const others = await Promise.all(
    ROUTES.map(async (route) => {
      const way = { ...route, agent: 'steady', caller: dice.pick(stage.users) } as const;
      const sent = await traffic.call(
        { ...way, operation: 'SendMessage', parts: textOf(100), padding: 100_000 },
        client,
      );
      return [sent, await traffic.call({ ...way, operation: 'CancelTask', task: taskOf(sent.number) }, client)];
    }),
  );
  client.close();
  over.open();
  await patiently(Promise.all(ends));
  return { name, effect, attempts: ends.length, hits, others: others.flat() };
}
