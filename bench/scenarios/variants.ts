import { Redis } from 'ioredis';
import { freePort } from '../../test/support/servers.ts';
import { AGENT, grpcSend, restSend, send } from '../load/messages.ts';
import { type Contender, compare } from '../measure.ts';
import { API_KEY, agentConfig, startGateway, startTlsGateway } from '../proxies/gateway.ts';
import { versionOf } from '../proxies/program.ts';
import { atMost, COST_COLUMNS, costCells, figure, figureOf, type Section, table } from '../report.ts';
import type { Rig } from '../rig.ts';

const ALLOWANCE = 1.5;

interface Variant extends Contender {
  /** The variant that it must stay close to. */
  readonly against?: string;
}

async function tabulate(rig: Rig, variants: readonly Variant[]): Promise<Pick<Section, 'table' | 'targets'>> {
  const costs = await compare(rig, variants);
  const micros = figureOf(costs, 'micros');
  const ratio = ({ name, against = '' }: Variant): number => micros(name) / micros(against);
  return {
    table: table([
      ['Call', ...COST_COLUMNS, 'Compared with', 'Ratio'],
      ...costs.map((cost) => [cost.name, ...costCells(cost), cost.against ?? '', figure(ratio(cost))]),
    ]),
    targets: costs
      .filter(({ against }) => against)
      .map((cost) => atMost(`${cost.name}: within ${ALLOWANCE}x of ${cost.against}`, ratio(cost), ALLOWANCE, 'x')),
  };
}

export async function variants(rig: Rig): Promise<Section> {
  const grpcPort = await freePort();
  const agents = { [AGENT]: { ...agentConfig(rig), grpc: { listen: `127.0.0.1:${grpcPort}` } } };
  const proxy = await startGateway(rig, { config: { agents } });
  const secure = await startTlsGateway(rig);
  const calls = [send(rig.token)];
  // These follow a variant that has warmed most of their code in the same process.
  const warmUp = { seconds: rig.options.warmUp / 3 };
  return {
    title: 'Other credentials, bindings and transports',
    note: 'The same send: JSON-RPC with a token over plain HTTP/1.1, except as named. HTTP/2 and gRPC use 8 connections of 8 streams.',
    ...(await tabulate(rig, [
      { name: 'HTTP/1.1', proxy, calls },
      { name: 'API key', against: 'HTTP/1.1', proxy, calls: [send({ 'x-api-key': API_KEY })], warmUp },
      { name: 'REST', against: 'HTTP/1.1', proxy, calls: [restSend(rig.token)], warmUp },
      { name: 'HTTP/2', against: 'HTTP/1.1', proxy, calls, http2: true },
      { name: 'gRPC', against: 'HTTP/2', proxy, calls: [grpcSend(rig.token)], port: grpcPort, http2: true },
      { name: 'TLS', proxy: secure.proxy, calls, tls: secure.tls },
      { name: 'mTLS', against: 'TLS', proxy: secure.proxy, calls: [send({})], tls: secure.mutual, warmUp },
    ])),
  };
}

export async function redis(rig: Rig): Promise<Section> {
  const title = 'Redis';
  const version = versionOf('redis-server', '--version');
  if (!version) {
    const targets = [atMost(`Redis: within ${ALLOWANCE}x of the embedded store`, Number.NaN, ALLOWANCE, 'x')];
    return { title, note: '**redis-server is not installed.**', table: '', targets };
  }
  const port = await freePort();
  const command = ['redis-server', '--bind', '127.0.0.1', '--port', String(port), '--save', ''];
  await rig.launch('Redis', command, { core: 'load' }).until(() => ping(port));
  const embedded = await startGateway(rig);
  const shared = await startGateway(rig, {
    config: { redis: { url: `redis://127.0.0.1:${port}`, acceptDataLoss: true } },
  });
  const calls = [send(rig.token)];
  return {
    title,
    note: `Redis ${version} shares the callers' core and saves nothing to disk. Its own CPU time is not counted.`,
    ...(await tabulate(rig, [
      { name: 'Embedded store', proxy: embedded, calls },
      { name: 'Redis', against: 'Embedded store', proxy: shared, calls },
    ])),
  };
}

async function ping(port: number): Promise<void> {
  const client = new Redis({ host: '127.0.0.1', port, protocol: 2, retryStrategy: null }).on('error', () => {});
  await client.ping().finally(() => client.disconnect());
}
