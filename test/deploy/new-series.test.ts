import { afterAll, expect, onTestFinished, test } from 'vitest';
import { Scrapers } from '../../src/telemetry/scrapers.ts';
import { startAgent10 } from '../support/agents/v10.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { installed } from '../support/programs.ts';
import { rpc, saying } from '../support/rpc.ts';
import { startPrometheus } from './prometheus.ts';

const [ledger, acme] = [callerWithKey('finance/ledger'), callerWithKey('acme/prod')];
const agent = await startAgent10();
afterAll(() => agent.stop());

async function start() {
  const agents = { sales: { upstream: agent.url } };
  const gateway = await startGateway({ config: { agents, orgs: orgsOf([ledger, acme]) } });
  onTestFinished(async () => {
    await gateway.stop();
  });
  const send = async ({ headers }: typeof ledger, times: number, method = 'SendMessage') => {
    const call = () => request(gateway.agentUrl('sales'), rpc(method, saying('hello'), headers));
    const replies = await Promise.all(Array.from({ length: times }, call));
    await Promise.all(replies.map((reply) => gateway.audit.waitFor({ id: reply.headers['x-request-id'] })));
  };
  return { gateway, send };
}

test('each scraper sees a new counter or histogram at zero, and then at its value', async () => {
  const { gateway, send } = await start();
  const scrape = async (name?: string) => {
    const headers = name ? { 'user-agent': name, 'x-prometheus-scrape-timeout-seconds': '10' } : {};
    const { text } = await request(`${gateway.adminUrl}/metrics`, { headers });
    const samples = text.matchAll(/^a2a_gateway_(?:calls_total|call_duration_seconds_count)\{.*\} (\d+)$/gm);
    return [...samples].map((sample) => sample[1]).join(' ');
  };
  await send(ledger, 2);
  expect([await scrape('a'), await scrape('b'), await scrape('a')]).toEqual(['0 0', '0 0', '2 2']);

  await send(acme, 33, 'SendStreamingMessage');
  const [held, shown] = ['2 0 2 0', '2 33 2 33'];
  const seen = [];
  for (const name of ['a', undefined, 'a', 'b', 'a', 'b', 'late']) seen.push(await scrape(name));
  expect(seen).toEqual([held, shown, held, held, shown, shown, shown]);
});

test('a scraper that has stopped delays new values by two minutes at most', () => {
  const scrapers = new Scrapers();
  scrapers.begin('stopped', 0);
  const cutoffs = [60, 119, 121, 136].map((seconds) => scrapers.begin('running', seconds * 1000) / 1000);
  expect(cutoffs).toEqual([-60, 0, 119, 121]);
});

test.skipIf(!installed('prometheus'))("Prometheus counts a new label's first calls in full", async () => {
  const { gateway, send } = await start();
  await send(ledger, 33);
  const prometheus = await startPrometheus(new URL(gateway.adminUrl).host);
  onTestFinished(prometheus.stop);
  await prometheus.until('up == 1');
  await send(acme, 33);

  for (const org of ['finance', 'acme']) {
    const series = `a2a_gateway_calls_total{org="${org}"}`;
    await prometheus.until(`${series} == 33`);
    expect(await prometheus.values(`min_over_time(${series}[5m])`)).toEqual([0]);
    // `increase` extrapolates from the last sample to the present, so it may give more.
    expect((await prometheus.values(`increase(${series}[5m])`))[0]).toBeGreaterThanOrEqual(33);
  }
});
