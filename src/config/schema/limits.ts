import { z } from 'zod';
import { count, duration, size, timeout } from './values.ts';

export const limits = z.strictObject({
  headerBytes: size.prefault('32KiB').describe('Size of the request headers.'),
  headerCount: count.default(100).describe('Number of request headers.'),
  requestBytes: size.prefault('10MiB').describe('Size of a request body.'),
  jsonDepth: count.default(64).describe('Depth of JSON nesting in a request.'),
  references: count.default(100).describe('Referenced tasks, and file URLs, in one message.'),
  replyBytes: size.prefault('16MiB').describe('Size of a reply, or of one event in a stream.'),
  bufferedBytes: size.prefault('256MiB').describe('Total size of the requests and replies held in memory at once.'),
  connections: count.default(10_000).describe('Open connections from callers; capped by the open-file limit.'),
  http2Streams: count.default(100).describe('Calls at once on one HTTP/2 connection, or pipelined on HTTP/1.1.'),
  http2Resets: count.default(200).describe('Calls that one HTTP/2 connection may reset in a second.'),
  inFlight: count.default(100).describe('Calls in flight from one caller to one agent, on each replica.'),
  agentInFlight: count.default(1024).describe('Calls in flight to one agent, on each replica.'),
  totalInFlight: count.default(20_000).describe('Calls in flight on each replica; capped by the open-file limit.'),
  records: count
    .default(5_000_000)
    .describe('New tasks, webhooks and named files that one org may store in each `timeouts.ownership`.'),
  failedAttempts: count.default(20).describe('Bad credentials from one address in a minute, before it is throttled.'),
  circuitFailures: count.default(5).describe('Failures in a row that open a circuit to an instance.'),
  listScan: count.default(10_000).describe("How many of the agent's tasks one ListTasks call looks through."),
});

export const timeouts = z.strictObject({
  handshake: timeout.prefault('10s').describe('The TLS handshake.'),
  headers: timeout.prefault('10s').describe('Receiving request headers.'),
  body: timeout.prefault('60s').describe('Receiving a request body, in total.'),
  idle: timeout.prefault('75s').describe("An idle connection from a caller. Set it above your load balancer's."),
  connect: timeout.prefault('5s').describe('Connecting to an agent, with DNS and TLS.'),
  agentIdle: timeout.prefault('4s').describe('An idle connection to an agent.'),
  send: timeout.prefault('10m').describe('The reply to a send, which blocks until the task ends.'),
  reply: timeout.prefault('30s').describe('The reply to any other call.'),
  streamSilence: timeout.prefault('15m').describe('A stream on which the agent sends nothing.'),
  keepAlive: duration.prefault('15s').describe('Silence before a comment is sent on a stream; 0 for none.'),
  stalledReader: timeout.prefault('60s').describe('A caller that has stopped reading.'),
  healthCheck: timeout.prefault('10s').describe('The interval between health checks, and between DNS look-ups.'),
  circuitOpen: timeout.prefault('5s').describe('How long a circuit stays open before it allows a test call.'),
  cardRefresh: timeout.prefault('60s').describe("The interval between fetches of an agent's card."),
  webhook: timeout.prefault('10s').describe('Delivering a push notification.'),
  store: timeout.prefault('250ms').describe('A Redis command.'),
  lease: timeout.prefault('30s').describe('How long the streams of a dead replica stay counted.'),
  taskUnseen: timeout.prefault('1h').describe('How long a task counts as running after it was last seen.'),
  ownership: duration.prefault('30d').describe("How long after its last use a task's owner is remembered."),
  issuer: timeout.prefault('3s').describe('A call to an issuer.'),
  jwksRefresh: timeout.prefault('5m').describe("The interval between fetches of an issuer's keys."),
  jwksCooldown: timeout.prefault('30s').describe("The least time between fetches of an issuer's keys."),
  jwksStale: timeout.prefault('1h').describe("How long an unreachable issuer's keys are still trusted."),
  introspection: timeout.prefault('30s').describe('How long an introspection result is reused.'),
  clockSkew: duration.prefault('30s').describe("Leeway for an outside issuer's clock."),
  drainDelay: duration.prefault('5s').describe('How long calls are still accepted after SIGTERM.'),
  drain: duration.prefault('20s').describe('How long calls in flight have to finish after `drainDelay`.'),
});

export type Limits = z.output<typeof limits>;
export type Timeouts = z.output<typeof timeouts>;
