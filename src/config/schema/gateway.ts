import { z } from 'zod';
import { placeholders } from '../placeholders.ts';
import { agent } from './agent.ts';
import { limits, timeouts } from './limits.ts';
import { issuer, org } from './orgs.ts';
import { redis } from './redis.ts';
import { address, duration, file, headerName, headerValue, httpUrl, list, name, network, timeout } from './values.ts';

const baseUrl = httpUrl
  .refine((url) => !/[?#]/.test(url), 'expected a URL with no query or fragment')
  .transform((url) => new URL(url).href.replace(/\/+$/, ''));

const tls = z.union([
  z.strictObject({
    cert: file.describe('The server certificate and its chain, PEM.'),
    key: file.describe('Its private key.'),
  }),
  z.literal('offloaded').register(placeholders, { text: 'offloaded' }),
]);

const timeZone = z.string().refine((zone) => {
  try {
    return Boolean(new Intl.DateTimeFormat('en', { timeZone: zone }));
  } catch {
    return false;
  }
}, 'expected a time zone such as UTC or Europe/Berlin');

export const gatewaySchema = z.strictObject({
  listen: address.prefault('127.0.0.1:8443').describe('Where callers connect.'),
  publicUrl: baseUrl
    .optional()
    .describe('The base of every URL that the gateway publishes. By default localhost at the listening port.'),
  tls: tls.optional().describe('A certificate, or `offloaded` behind a load balancer. Optional on loopback.'),
  admin: z
    .strictObject({
      listen: address.prefault('127.0.0.1:9464').describe('Serves /metrics, /healthz and /readyz.'),
      token: headerValue
        .min(16)
        .optional()
        .describe('Protects all other admin routes. At least 16 characters; generated in `data` when left out.'),
    })
    .prefault({})
    .describe('The admin port.'),
  policies: file.optional().describe('A policy file, or a folder of them; `./policies` by default.'),
  data: file.default('./data').describe('The folder for the embedded store and generated keys.'),
  redis: redis.optional().describe('A Redis URL or settings. Replicas share their state through it.'),
  onStoreFailure: z
    .enum(['refuse', 'local'])
    .default('refuse')
    .describe('While Redis is down: refuse calls, or count quotas on each replica. Task owner checks always fail.'),
  timeZone: timeZone
    .register(placeholders, { text: 'UTC' })
    .default('UTC')
    .describe('The time zone of days and months in limits and usage.'),
  trustedProxies: z
    .strictObject({
      addresses: list(network).describe('Load balancers whose `X-Forwarded-For` header is trusted.'),
      certificateHeader: headerName.optional().describe('The header in which they forward a client certificate.'),
    })
    .optional()
    .describe('Load balancers in front of the gateway.'),
  cors: z
    .strictObject({
      origins: list(httpUrl.transform((url) => new URL(url).origin)).describe('Web origins that may call the gateway.'),
    })
    .optional()
    .describe('Calls from browsers.'),
  signCards: z.boolean().default(false).describe("Sign published cards with the gateway's key."),
  oauth: z
    .strictObject({
      tokenLifetime: timeout.prefault('10m').describe('How long an issued token lasts.'),
      keyRotation: duration
        .prefault('30d')
        .describe('How long a signing key is used before it is replaced; 0 turns rotation off.'),
    })
    .prefault({})
    .describe('The built-in issuer.'),
  relay: z
    .strictObject({
      listen: address.optional().describe('An internal listener, in plain HTTP, for push notifications from agents.'),
      url: baseUrl
        .optional()
        .describe('The URL at which agents reach the relay. By default that of `relay.listen`, or else `publicUrl`.'),
      privateHosts: list(z.string().min(1).toLowerCase())
        .default([])
        .describe('Private host names or address ranges that webhooks may resolve to.'),
      ca: file.optional().describe("PEM certificates to trust for webhooks, in addition to the system's."),
    })
    .prefault({})
    .describe('The webhook relay.'),
  audit: z
    .strictObject({
      file: file.optional().describe('Where audit lines go; standard output by default.'),
      required: z
        .boolean()
        .default(false)
        .describe('Refuse calls while lines cannot be written, instead of dropping lines.'),
    })
    .prefault({})
    .describe('The audit log.'),
  limits: limits.prefault({}).describe('Limits on sizes and counts.'),
  timeouts: timeouts.prefault({}).describe('Timeouts and intervals.'),
  agents: z.record(name, agent).describe('The agents behind the gateway, by name.'),
  issuers: z.record(name, issuer).default({}).describe('Outside OAuth2 issuers, by name.'),
  orgs: z.record(name, org).default({}).describe('Organisations and their callers, by name.'),
});

export type GatewaySettings = z.output<typeof gatewaySchema>;
