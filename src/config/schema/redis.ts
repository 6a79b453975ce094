import { z } from 'zod';
import { placeholders } from '../placeholders.ts';
import { address, clientTls, list } from './values.ts';

const url = z
  .string()
  .refine(
    (text) => /^rediss?:\/\/[^\s/?#]+(\/\d*)?$/.test(text) && URL.canParse(text),
    'expected a URL such as redis://host:6379 or rediss://user:password@host:6380/0, with its password percent-encoded',
  )
  .register(placeholders, { text: 'redis://unset.invalid' })
  .meta({ title: 'URL' });

const addresses = list(address).refine((nodes) => nodes.length > 0, 'expected at least one host:port');

const settings = z
  .strictObject({
    url: url.optional().describe('The URL of a single server.'),
    cluster: addresses.optional().describe('Some nodes of a Redis Cluster.'),
    sentinels: addresses.optional().describe('The addresses of Redis Sentinels.'),
    name: z.string().default('mymaster').describe("The master's name at the sentinels."),
    username: z.string().optional().describe('An ACL user.'),
    password: z.string().optional().describe("The servers' password."),
    sentinelUsername: z.string().optional().describe('An ACL user at the sentinels.'),
    sentinelPassword: z.string().optional().describe("The sentinels' password."),
    tls: clientTls.optional().describe('Connect over TLS.'),
    acceptDataLoss: z
      .boolean()
      .default(false)
      .describe('Use a Redis with no append-only file and no replica, which loses task owners and counts in a crash.'),
    prefix: z
      .string()
      .regex(/^[\w:.-]*$/, 'expected only letters, digits and : . _ -')
      .default('a2a:')
      .describe('A prefix for every key.'),
  })
  .refine(
    (redis) => [redis.url, redis.cluster, redis.sentinels].filter(Boolean).length === 1,
    'expected exactly one of url, cluster and sentinels',
  );

export const redis = z.union([url.transform((only) => settings.parse({ url: only })), settings]);

export type RedisConfig = z.output<typeof redis>;
