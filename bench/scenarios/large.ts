import assert from 'node:assert/strict';
import { Callers } from '../load/callers.ts';
import { type Call, prose, rows, send, sendForReply, sendPart, streamingSend } from '../load/messages.ts';
import { costOf, delayOf, interleave, warmUpOf } from '../measure.ts';
import { startGateway } from '../proxies/gateway.ts';
import { atMost, figure, figureOf, type Section, table } from '../report.ts';
import type { Proxy, Rig } from '../rig.ts';

const KINDS = ['message', 'event'] as const;
const MEGABYTES = [1, 10];
const BYSTANDER_RATE = 1000;
/** How much more a megabyte may cost in the larger size for the cost to count as linear. */
const LINEAR = 1.5;
const SHAPED_BYTES = 10e6;
/** How much more small data rows may cost than text of the same size. */
const ROWS_ALLOWANCE = 3;

function largeCall({ token }: Rig, kind: (typeof KINDS)[number], text: string): Call {
  if (kind === 'message') return send(token, text);
  const call = streamingSend(token);
  return { ...call, accepts: (reply) => call.accepts(reply) && reply.bytes > text.length };
}

/** The cost of the same number of bytes as one text and as small data rows. */
async function compareShapes(rig: Rig, { port, program }: Proxy): Promise<Pick<Section, 'table' | 'targets'>> {
  const parts = { text: { text: prose(SHAPED_BYTES) }, rows: rows(SHAPED_BYTES) };
  const places = Object.entries<(shape: keyof typeof parts) => Call>({
    Request: (shape) => sendPart(rig.token, parts[shape]),
    'Request whose context id is rewritten': (shape) => sendPart(rig.token, parts[shape], 'chat-1'),
    Reply: (shape) => sendForReply(rig.token, shape, SHAPED_BYTES),
  }).map(([name, callOf]) => ({ name, callOf }));
  const milliseconds = (call: Call): Promise<number> => {
    const sender = new Callers({ port, calls: [call], concurrency: 1 });
    return sender.connected(async () => {
      await sender.flatOut({ calls: 1 });
      return (await costOf(program, () => sender.flatOut({ seconds: rig.options.seconds / 3 }))).micros / 1000;
    });
  };
  const costs = await interleave(rig, places, async ({ callOf }) => {
    const [asText, asRows] = [await milliseconds(callOf('text')), await milliseconds(callOf('rows'))];
    return { asText, asRows, ratio: asRows / asText };
  });
  return {
    table: table([
      ['10 MB', 'CPU ms as text', 'CPU ms as small rows', 'Ratio'],
      ...costs.map(({ name, asText, asRows, ratio }) => [name, ...[asText, asRows, ratio].map(figure)]),
    ]),
    targets: costs.map(({ name, ratio }) =>
      atMost(`${name}: 10 MB of small rows within ${ROWS_ALLOWANCE}x of text`, ratio, ROWS_ALLOWANCE, 'x'),
    ),
  };
}

export async function large(rig: Rig): Promise<Section> {
  const { agent } = rig;
  const seconds = rig.options.seconds / 2;
  const gateway = await startGateway(rig);
  const { port, program } = gateway;
  const bystanders = new Callers({ port, calls: [send(rig.token)] });
  const loads = KINDS.flatMap((kind) =>
    MEGABYTES.map((megabytes) => {
      const text = prose(megabytes * 1e6);
      const sender = new Callers({ port, calls: [largeCall(rig, kind, text)], concurrency: 1 });
      return { name: `${megabytes} MB ${kind}`, kind, megabytes, sender, text: Buffer.from(text) };
    }),
  );

  const { alone, results } = await bystanders.connected(async () => {
    await bystanders.flatOut(warmUpOf(rig, gateway));
    const alone = delayOf(await bystanders.steadily(BYSTANDER_RATE, seconds));
    const results = await interleave(rig, loads, ({ kind, megabytes, sender, text }) =>
      sender.connected(async () => {
        agent.onStream = (stream) => {
          stream.begin();
          stream.artifact(text);
          stream.complete();
        };
        const before = agent.bytes;
        const trials = await sender.flatOut({ calls: 2 });
        assert(kind === 'event' || agent.bytes - before > trials * text.length, 'a message was cut short');
        const { micros } = await costOf(program, () => sender.flatOut({ seconds }));
        const [delays] = await Promise.all([bystanders.steadily(BYSTANDER_RATE, seconds), sender.flatOut({ seconds })]);
        return { each: micros / 1000, perMegabyte: micros / 1000 / megabytes, ...delayOf(delays) };
      }),
    );
    return { alone, results };
  });

  const shapes = await compareShapes(rig, gateway);

  const sizes = table([
    ['Load', 'CPU ms each', 'CPU ms per MB', 'Small sends, p50 ms', 'Small sends, p99 ms'],
    ['None', '', '', figure(alone.p50), figure(alone.p99)],
    ...results.map((result) => [result.name, ...[result.each, result.perMegabyte, result.p50, result.p99].map(figure)]),
  ]);
  const perMegabyte = figureOf(results, 'perMegabyte');
  const linearity = KINDS.map((kind) => {
    const ratio = perMegabyte(`10 MB ${kind}`) / perMegabyte(`1 MB ${kind}`);
    return atMost(`Large ${kind}s: linear cost (per MB, 10 MB within ${LINEAR}x of 1 MB)`, ratio, LINEAR, 'x');
  });
  return {
    title: 'Large messages and events',
    note: `One caller sends or receives them back to back, first alone for the cost, then beside ${figure(BYSTANDER_RATE)} small sends a second.`,
    table: `${sizes}\n\n${shapes.table}`,
    targets: [...linearity, ...shapes.targets],
  };
}
