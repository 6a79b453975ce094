import { describe, expect, it, onTestFinished } from 'vitest';
import { startGateway } from '../support/gateway.ts';
import { installed } from '../support/programs.ts';
import { startCluster, startRedis, startSentinels } from '../support/redis.ts';

const IN_MEMORY = { lines: ['appendonly no'] };
const REFUSAL = /no append-only file and no replica.*acceptDataLoss: true/;

async function stopping<T extends { stop(): Promise<unknown> }>(starting: Promise<T>) {
  const started = await starting;
  onTestFinished(async () => {
    await started.stop();
  });
  return started;
}

const gatewayOn = (redis: object) => stopping(startGateway({ config: { agents: {}, redis } }));
const warning = (words: string) => (line: Record<string, any>) => line.msg.includes(words);

describe.skipIf(!installed('redis-server'))('a Redis with no append-only file', () => {
  it('is refused, also where CONFIG is forbidden, unless the config accepts the loss', async () => {
    const server = await stopping(startRedis({ lines: [...IN_MEMORY.lines, 'rename-command CONFIG ""'] }));
    await expect(gatewayOn(server.config)).rejects.toThrow(REFUSAL);
    expect(await server.command('dbsize')).toBe(0);
    const gateway = await gatewayOn({ ...server.config, acceptDataLoss: true });
    expect((await gateway.admin('/status')).json.store).toEqual({ ok: true });
  });

  it('is accepted with a warning if it has a replica, and still after a failover', async () => {
    const sentinels = await stopping(startSentinels());
    for (const step of [async () => {}, sentinels.failover]) {
      await step();
      await (await sentinels.master()).command('config', 'set', 'appendonly', 'no');
      await (await gatewayOn(sentinels.config)).log.waitFor(warning('set appendonly yes'));
    }
  });

  it('is refused as one master of a cluster', async () => {
    const cluster = await stopping(startCluster());
    await cluster.nodes[2]!.command('config', 'set', 'appendonly', 'no');
    await expect(gatewayOn(cluster.config)).rejects.toThrow(REFUSAL);
  });

  it('is accepted with a warning if it does not answer INFO', async () => {
    const server = await stopping(startRedis({ lines: [...IN_MEMORY.lines, 'user default on nopass ~* +@all -info'] }));
    await (await gatewayOn(server.config)).log.waitFor(warning('cannot check the settings'));
  });
});
