import { setTimeout as sleep } from 'node:timers/promises';
import { Streams } from '../load/streams.ts';
import { costOf, delayOf, interleave, RUN_UP, warmUpOf } from '../measure.ts';
import { atMost, figure, figureOf, label, type Section, table } from '../report.ts';
import type { Proxy, Rig } from '../rig.ts';

const EVENTS_PER_SECOND = 20_000;
const BUSY_STREAMS = 4000;
const IDLE_STREAMS = 7000;
/** Enough to load the code that streams need, and too few to leave spare memory behind. */
const TRIAL_STREAMS = 100;

export async function events(rig: Rig): Promise<Section> {
  const { seconds } = rig.options;
  const routes = [{ ...rig.direct, program: undefined }, ...(await rig.startProxies())];
  const results = await interleave(rig, routes, ({ port, program, jit }, repeat) =>
    Streams.held(rig, port, BUSY_STREAMS, async (streams) => {
      if (repeat === 0) await streams.emit(EVENTS_PER_SECOND, warmUpOf(rig, { jit }).seconds / 2);
      await streams.emit(EVENTS_PER_SECOND, seconds * RUN_UP);
      let delays: number[] = [];
      const emit = async (): Promise<number> => (delays = await streams.emit(EVENTS_PER_SECOND, seconds)).length;
      return { ...(await costOf(program, emit)), ...delayOf(delays) };
    }),
  );
  const micros = figureOf(results, 'micros');
  const added = (name: string): number => figureOf(results, 'p99')(name) - figureOf(results, 'p99')(rig.direct.name);
  return {
    title: 'Server-sent events',
    note: `${figure(EVENTS_PER_SECOND)} artifact updates a second over ${figure(BUSY_STREAMS)} streams. Delay is from the agent's write to the caller's read.`,
    table: table([
      ['Proxy', 'CPU µs per event', 'Events a second', 'p50 ms', 'p99 ms', 'Added p99'],
      ...results.map((result) => [
        label(result),
        ...[result.micros, result.perSecond, result.p50, result.p99, added(result.name)].map(figure),
      ]),
    ]),
    targets: [
      atMost("SSE: CPU per event at or below Traefik's", micros('gateway') / micros('Traefik'), 1, 'x'),
      atMost('SSE: p99 added delay under 5 ms', added('gateway'), 5, ' ms'),
    ],
  };
}

export async function idleStreams(rig: Rig): Promise<Section> {
  const sample = async ({ port, program }: Proxy): Promise<Record<'before' | 'after' | 'each', number>> => {
    const before = await Streams.held(rig, port, TRIAL_STREAMS, async () => program.residentKilobytes());
    const after = await Streams.held(rig, port, IDLE_STREAMS, async () => {
      await sleep(rig.options.seconds * 1000);
      return program.residentKilobytes();
    });
    return { before, after, each: (after - before) / (IDLE_STREAMS - TRIAL_STREAMS) };
  };
  const results = await interleave(rig, await rig.startProxies(), sample, 1);
  const each = figureOf(results, 'each');
  return {
    title: 'Idle streams',
    note: `Growth of resident memory from ${TRIAL_STREAMS} open streams to ${figure(IDLE_STREAMS)}, uncollected garbage included. One run each, since a process keeps memory that it has used.`,
    table: table([
      ['Proxy', 'KB per stream', 'MB before', 'MB after'],
      ...results.map((result) => [
        label(result),
        ...[result.each, result.before / 1024, result.after / 1024].map(figure),
      ]),
    ]),
    targets: [
      atMost("Idle streams: at most half of Traefik's memory each", each('gateway') / each('Traefik'), 0.5, 'x'),
    ],
  };
}
