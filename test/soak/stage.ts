import { callerWithKey, orgsOf } from '../support/callers.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { startRedis } from '../support/redis.ts';
import { freePort } from '../support/servers.ts';
import { SoakAgent } from './agent.ts';
import { Ledger } from './ledger.ts';
import type { Binding } from './wire.ts';

export const LEASE_MS = 30_000;
/** One call in this many goes to the agent that is restarted. */
export const SHAKY_ONE_IN = 8;
const USERS = 64;
/** Three for each misbehaviour, so that the open circuit or unreleased calls of one do not affect the next. */
const NOISY = Array.from({ length: 8 }, (_, team) => ['a', 'b', 'c'].map((name) => `noisy/${name}-${team}`));

export type Caller = ReturnType<typeof callerWithKey>;
export type Stage = Awaited<ReturnType<typeof setStage>>;

const POLICY = {
  rules: [
    { name: 'users', allow: ['send', 'read', 'cancel'], callers: ['east/*', 'west/*', 'other/spent'] },
    { name: 'noisy', allow: ['send'], callers: NOISY.flat() },
  ],
  limits: [
    // Never reached, but every call is counted against it.
    {
      name: 'roomy',
      callers: ['all'],
      per: 'org',
      messages: '100000000/day',
      requests: '10000/second',
      streams: 10_000,
    },
    { name: 'tiny', callers: ['other/spent'], messages: '1/month' },
  ],
};

/** Room for the well-behaved callers, and little enough beyond it that the noisy ones reach their shares. */
function limitsFor(streams: number) {
  const perUser = Math.ceil(streams / USERS);
  return {
    bufferedBytes: '16MiB',
    // Two in five streams use HTTP/1.1, and so have a connection each.
    connections: Math.ceil(streams / 2) + 400,
    inFlight: perUser + 150,
    agentInFlight: Math.ceil(streams - streams / SHAKY_ONE_IN) + 4 * (perUser + 100),
    // Every revoked caller has the same address.
    failedAttempts: 1000,
  };
}

/** A gateway with TLS and Redis, before one agent that stays up and one that is restarted. */
export async function setStage(streams: number) {
  const ledger = new Ledger();
  const agents = { steady: new SoakAgent('steady', ledger), shaky: new SoakAgent('shaky', ledger) };
  // With no fsync to wait for, Redis writes before it replies, and so loses nothing when it is killed.
  const redis = await startRedis({ lines: ['appendfsync no'] });
  const users = Array.from({ length: USERS }, (_, at) => callerWithKey(`${at % 2 ? 'east' : 'west'}/user-${at}`));
  const [denied, spent] = [callerWithKey('other/denied'), callerWithKey('other/spent')];
  const noisy = NOISY.map((team) => team.map((id) => callerWithKey(id)));
  const unruled = callerWithKey('noisy/unruled');
  const everyone = [...users, denied, spent, ...noisy.flat(), unruled];
  const limits = limitsFor(streams);

  const config = {
    agents: {} as Record<string, object>,
    orgs: orgsOf(everyone),
    redis: redis.config,
    limits,
    // On a busy machine, a Redis that is merely waiting for a core must not count as down.
    // The long handshake timeout shows that a silent connection was closed to make room, and not for its age.
    timeouts: { store: '10s', handshake: '5m', circuitOpen: '500ms', lease: `${LEASE_MS}ms` },
  };
  for (const agent of Object.values(agents)) {
    await agent.start();
    config.agents[agent.name] = { upstream: agent.url, grpc: { listen: `127.0.0.1:${await freePort()}` } };
  }
  const env = { NODE_OPTIONS: `--expose-gc --import=${new URL('heap-probe.js', import.meta.url).href}` };
  const gateway = await startGateway({ config, policy: POLICY, tls: true, env });

  const urls = new Map<string, Record<Binding, string>>();
  for (const name of Object.keys(agents)) {
    const options = { tls: gateway.tls, headers: { 'a2a-version': '1.0' } };
    const { json } = await request(`${gateway.agentUrl(name)}.well-known/agent-card.json`, options);
    const at = (binding: string) => json.supportedInterfaces.find((one: any) => one.protocolBinding === binding).url;
    urls.set(name, {
      jsonrpc: at('JSONRPC'),
      rest: at('HTTP+JSON'),
      grpc: `https://${at('GRPC').replace(/^.*\/\//, '')}`,
    });
  }

  /** Each reload really changes something: a guest and its rule are added, or are removed. */
  const filesWith = (guests: Caller[]) => {
    const rules = [...POLICY.rules, ...guests.map(({ id }) => ({ name: id, allow: ['send', 'read'], callers: [id] }))];
    return { config: { ...config, orgs: orgsOf([...everyone, ...guests]) }, policy: { ...POLICY, rules } };
  };
  return { ledger, agents, redis, gateway, urls, limits, users, denied, spent, noisy, unruled, filesWith };
}
