import { Cluster, Redis, type RedisOptions } from 'ioredis';
import type { Config } from '../../config/config.ts';
import type { RedisConfig } from '../../config/schema/redis.ts';
import { SECOND } from '../../core/clock.ts';
import type { Log } from '../../core/log.ts';
import { formatAddress } from '../../core/network.ts';
import { messageOf } from '../../core/refusal.ts';
import { redisTls } from './tls.ts';

export type RedisClient = Redis | Cluster;

const START_TIMEOUT = 5 * SECOND;

const retryDelay = (attempt: number): number => Math.min(attempt * 50, 500);

/** Where Redis is, with no password. */
export function describeRedis({ url, cluster, sentinels = [] }: RedisConfig): string {
  return `Redis at ${url ? new URL(url).host : (cluster ?? sentinels).map(formatAddress).join(', ')}`;
}

/** Resolves with a ready client, which reconnects by itself. It never queues or resends a command. */
export async function connect(config: Config, redis: RedisConfig): Promise<RedisClient> {
  const client = createClient(config, redis);
  let lastError: unknown = new Error('it did not answer');
  let timer: NodeJS.Timeout | undefined;
  const ready = await new Promise<boolean>((resolve) => {
    timer = setTimeout(resolve, START_TIMEOUT, false);
    client.once('ready', () => resolve(true));
    client.on('error', (error: Error & { lastNodeError?: Error }) => {
      lastError = error.lastNodeError ?? error;
      // Keep waiting for a server that is starting, but fail at once on a wrong password or certificate.
      if (/WRONGPASS|NOAUTH|certificate/i.test(messageOf(lastError))) resolve(false);
    });
  });
  clearTimeout(timer);
  if (ready) return client;
  client.disconnect();
  throw new Error(`cannot connect to ${describeRedis(redis)}: ${messageOf(lastError)}`);
}

/**
 * Refuses a server that may evict or lose keys, because that would silently reset quotas and lose task owners. It
 * reads INFO, because managed services forbid CONFIG.
 */
export async function checkServers(client: RedisClient, redis: RedisConfig, log: Log): Promise<void> {
  const where = describeRedis(redis);
  const servers = client instanceof Cluster ? client.nodes('master') : [client];
  const reports = await Promise.all(
    servers.map((server) =>
      server.info().catch((error: unknown) => {
        const needs = 'it needs maxmemory-policy noeviction, and appendonly yes or a replica';
        log.warn({ problem: messageOf(error) }, `cannot check the settings of ${where}; ${needs}`);
        return '';
      }),
    ),
  );
  for (const report of reports) {
    const policy = /^maxmemory_policy:(\S+)/m.exec(report)?.[1] ?? 'noeviction';
    if (policy !== 'noeviction' && !/^maxmemory:0\s/m.test(report)) {
      throw new Error(`${where} evicts keys when it is full (${policy}); set its maxmemory-policy to noeviction`);
    }
  }

  const inMemory = reports.filter((report) => /^aof_enabled:0/m.test(report));
  if (inMemory.length === 0 || redis.acceptDataLoss) return;
  if (inMemory.some(hasNoReplica)) {
    throw new Error(
      `${where} has no append-only file and no replica, so a crash would lose task owners and counts; ` +
        'set appendonly yes there, give every master a replica, or accept the loss with ' +
        `\`redis: { ${redis.url ? 'url: ' : ''}..., acceptDataLoss: true }\``,
    );
  }
  log.warn({}, `${where} keeps counts and task owners only while a replica can take over; set appendonly yes`);
}

/** A master keeps its backlog for a while after it loses a replica, so a gateway can still start after a failover. */
function hasNoReplica(report: string): boolean {
  return /^connected_slaves:0\s/m.test(report) && !/^repl_backlog_active:1/m.test(report);
}

function createClient(config: Config, redis: RedisConfig): RedisClient {
  const tls = redisTls(config);
  const socketTimeout = Math.max(2 * SECOND, 4 * config.timeouts.store);
  const server = {
    username: redis.username,
    password: redis.password,
    tls,
    protocol: 2,
    connectTimeout: socketTimeout,
    // Drops a silent connection, and with it the commands that would pile up there.
    socketTimeout,
    maxRetriesPerRequest: 0,
    // A command whose reply was lost may have run, and would charge twice.
    autoResendUnfulfilledCommands: false,
  } satisfies RedisOptions;

  if (redis.cluster) {
    return new Cluster([...redis.cluster], {
      redisOptions: server,
      enableOfflineQueue: false,
      clusterRetryStrategy: retryDelay,
      retryDelayOnFailover: 0,
      retryDelayOnClusterDown: 0,
      slotsRefreshInterval: SECOND,
      // Keep host names, which ioredis would replace with addresses, so that certificates can be verified.
      dnsLookup: (host, found) => found(null, host),
    });
  }
  const single = { ...server, enableOfflineQueue: false, retryStrategy: retryDelay };
  if (redis.url) return new Redis(redis.url, single);
  return new Redis({
    ...single,
    sentinels: redis.sentinels,
    name: redis.name,
    sentinelUsername: redis.sentinelUsername,
    sentinelPassword: redis.sentinelPassword,
    sentinelTLS: tls,
    enableTLSForSentinelMode: tls !== undefined,
    sentinelRetryStrategy: retryDelay,
    sentinelCommandTimeout: socketTimeout,
    failoverDetector: true,
  });
}
