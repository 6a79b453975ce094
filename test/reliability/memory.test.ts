import { once } from 'node:events';
import type { ServerResponse } from 'node:http';
import { json } from 'node:stream/consumers';
import { afterEach, describe, expect, it } from 'vitest';
import type { Exchange } from '../support/agents/scripted.ts';
import { request } from '../support/http.ts';
import { expectRefusal, PATIENTLY, PROTOCOLS, sharedRig, taskSaying, textOf } from './rig.ts';

const MIB = 2 ** 20;
const WEIGH_ON_SIGNAL = `
  require('node:v8').setFlagsFromString('--expose-gc');
  const gc = require('node:vm').runInNewContext('gc');
  process.on('SIGUSR2', () => {
    gc();
    gc();
    const { heapUsed, external } = process.memoryUsage();
    console.error(JSON.stringify({ msg: 'weighed', bytes: heapUsed + external }));
  });`;

// Leaves room for 48 connections, and as many calls. One caller may use 36.
const rig = sharedRig(() => ({
  ulimit: '-n 256',
  files: { 'weigh.cjs': WEIGH_ON_SIGNAL },
  env: { NODE_OPTIONS: '--require ./weigh.cjs' },
}));

afterEach(() => rig.expectIdle());

async function liveBytes() {
  const weighed = rig.gateway.log.next({ msg: 'weighed' });
  rig.gateway.process.kill('SIGUSR2');
  return (await weighed).bytes as number;
}

/** Writes events until the gateway has taken none for a while, and returns how many. */
async function writeUntilBlocked({ event, response }: Exchange) {
  for (let count = 1; ; count++) {
    event(taskSaying(`${count} `.padEnd(256 * 1024, 'x')));
    if (!(await drains(response))) return count;
    expect(count).toBeLessThan(400);
  }
}

function drains(response: ServerResponse) {
  return once(response, 'drain', { signal: AbortSignal.timeout(300) }).then(
    () => true,
    () => false,
  );
}

it('lets go of a request once its stream has begun', async () => {
  await rig.send();
  const before = await liveBytes();
  const streams = [];
  for (let count = 0; count < 6; count++)
    streams.push(await rig.stream({ text: 'x'.repeat(4 * MIB), http2: count > 2 }));
  const grown = (await liveBytes()) - before;
  for (const { stream } of streams) stream.close();
  expect(grown).toBeLessThan(10 * MIB);
});

describe.each(PROTOCOLS)('over $protocol', ({ http2 }) => {
  it('holds the agent back for a slow reader, loses nothing, and does not call that silence', async () => {
    await rig.configure({ timeouts: { streamSilence: '2s' } });
    const { stream, exchange } = await rig.stream({ http2 });
    const before = await liveBytes();
    const count = await writeUntilBlocked(exchange);
    expect((await liveBytes()) - before).toBeLessThan(4 * MIB);

    // A stream that was opened later and really is silent shows that the time has passed.
    const silent = await rig.stream({ http2 });
    expect((await silent.stream.rest())[0]?.data).toContain('timeouts.streamSilence');
    exchange.response.end();
    const numbers = (await stream.rest()).map((event) => Number.parseInt(textOf(event), 10));
    expect(numbers).toEqual(Array.from({ length: count }, (_, index) => index + 1));
  });

  it('drops a reader that has stopped, visibly, and frees the agent', async () => {
    await rig.configure({ timeouts: { stalledReader: '200ms' } });
    const { stream, exchange } = await rig.stream({ http2 });
    await writeUntilBlocked(exchange);
    await exchange.closed;
    expect((await rig.auditOf(stream)).message).toContain('timeouts.stalledReader');
    await expect(stream.rest()).rejects.toThrow(/aborted|NGHTTP2_INTERNAL_ERROR/);
  });

  it('sheds large requests and replies when memory is short, and goes on with small and admitted calls', async () => {
    await rig.configure({ limits: { bufferedBytes: '4MiB' } });
    const large = { http2, text: 'x'.repeat(2 * MIB) };
    const admitted = await rig.blocked(large);
    expect(await rig.gauge('buffered_bytes')).toBeGreaterThan(2 * MIB);
    const seen = await rig.agent.requests.during(async () => {
      expectRefusal(await rig.send(large), 503, '(limits.bufferedBytes); retry in 1s');
    });
    expect(seen).toEqual([]);

    const asked = await rig.blocked({ http2 });
    asked.exchange.result(taskSaying(large.text));
    expectRefusal(await asked.reply, 503, 'the agent has acted on the call');
    expect((await rig.send({ http2, headers: rig.other.headers })).status).toBe(200);
    admitted.exchange.result(taskSaying('done'));
    expect(textOf(await admitted.reply)).toBe('done');
    expect((await rig.send(large)).status).toBe(200);
  });
});

describe('under a low file limit', () => {
  it('sheds connections before handles run out, and the admin port still answers', async () => {
    await rig.configure();
    const held = [];
    for (let count = 0; count < 36; count++) held.push(await rig.blocked());
    for (const { http2 } of PROTOCOLS) expectRefusal(await rig.send({ http2 }), 503, 'the open file limit');
    expect((await request(`${rig.gateway.adminUrl}/readyz`)).status).toBe(200);
    expect((await rig.send({ headers: rig.other.headers })).status).toBe(200);

    for (const { exchange } of held) exchange.result(taskSaying('done'));
    expect(new Set((await Promise.all(held.map(({ reply }) => reply))).map(textOf))).toEqual(new Set(['done']));
  });

  it('sheds the calls of one HTTP/2 connection too', async () => {
    const { session, begin, body } = await rig.session();
    const arrivals = Array.from({ length: 36 }, () => rig.agent.nextCall());
    const replies = arrivals.map(() => json(begin().end(body)));
    const exchanges = await Promise.all(arrivals);
    expect(await json(begin().end(body))).toMatchObject({
      error: { code: -31503, message: expect.stringContaining('the open file limit') },
    });

    for (const exchange of exchanges) exchange.result(taskSaying('done'));
    for (const reply of await Promise.all(replies)) expect(reply).toHaveProperty('result');
    await expect.poll(() => rig.gauge('calls_in_flight'), PATIENTLY).toBe(0);
    session.close();
  });
});
