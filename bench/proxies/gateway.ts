import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { createSecureContext, type SecureContext } from 'node:tls';
import { Authority } from '../../test/support/pki.ts';
import { freePort } from '../../test/support/servers.ts';
import { ask } from '../load/connection.ts';
import { AUDIENCE, ISSUER, SUBJECT } from '../load/issuer.ts';
import { AGENT, answers, type Call, SKILL } from '../load/messages.ts';
import type { Proxy, Rig } from '../rig.ts';
import { PER_MINUTE } from './peers.ts';

export const CALLER = `finance/${SUBJECT}`;
export const API_KEY = `a2ag_${randomBytes(32).toString('base64url')}`;
export const CLIENT_SECRET = randomBytes(32).toString('base64url');

const hashed = (secret: string): object => ({ sha256: createHash('sha256').update(secret).digest('hex') });

export const CREDENTIALS = {
  tokens: [{ issuer: 'corp', subject: SUBJECT }],
  keys: [hashed(API_KEY)],
  secrets: [hashed(CLIENT_SECRET)],
};

export const POLICY = {
  rules: [{ name: 'prices', allow: ['send', 'read'], callers: ['finance/*'], skills: [SKILL] }],
  limits: [{ name: 'plan', callers: ['all'], messages: [`${PER_MINUTE}/minute`] }],
};

/** How a scenario's gateway differs from the usual one. */
export interface Setup {
  /** Each replaces its key in gateway.yaml. */
  readonly config?: object;
  readonly policy?: object;
  readonly files?: Record<string, unknown>;
  /** One that already holds data. */
  readonly folder?: string;
}

export function agentConfig({ agent }: Rig): object {
  return { upstream: agent.url, skills: { enforce: 'declared' } };
}

export function get(path: string, accepts = answers(200)): Call {
  return { method: 'GET', path, headers: {}, body: '', accepts };
}

interface TlsGateway {
  readonly proxy: Proxy;
  /** The authority that signed its certificate, as PEM. */
  readonly ca: string;
  /** For a caller with no certificate. */
  readonly tls: SecureContext;
  /** For a caller with a certificate of its own. */
  readonly mutual: SecureContext;
}

export async function startTlsGateway(rig: Rig, setup: Omit<Setup, 'files'> = {}): Promise<TlsGateway> {
  const authority = await Authority.create('Benchmark CA', { type: 'rsa' });
  const server = await authority.server({ type: 'rsa' });
  const { cert, key } = await authority.client({ cn: SUBJECT, type: 'rsa' });
  const proxy = await startGateway(rig, {
    ...setup,
    config: {
      tls: { cert: 'server.pem', key: 'server-key.pem' },
      orgs: { finance: { ca: 'ca.pem', callers: { [SUBJECT]: { ...CREDENTIALS, certs: [{ cn: SUBJECT }] } } } },
      ...setup.config,
    },
    files: { 'ca.pem': authority.pem, 'server.pem': server.cert, 'server-key.pem': server.key },
  });
  const ca = authority.pem;
  return { proxy, ca, tls: createSecureContext({ ca }), mutual: createSecureContext({ ca, cert, key }) };
}

/** Runs `serve`, and resolves once it is ready. */
export async function startGateway(rig: Rig, { config, policy = POLICY, files, folder }: Setup = {}): Promise<Proxy> {
  const { node, bin, profile } = rig.options;
  const [port, adminPort] = [await freePort(), await freePort()];
  const settings = {
    listen: `127.0.0.1:${port}`,
    admin: { listen: `127.0.0.1:${adminPort}` },
    audit: { file: 'audit.log' },
    // One caller holds every stream.
    limits: { inFlight: 10_000, agentInFlight: 20_000, connections: 20_000 },
    timeouts: { drainDelay: 0 },
    agents: { [AGENT]: agentConfig(rig) },
    issuers: {
      corp: { issuer: ISSUER, audience: AUDIENCE, jwksUrl: `${rig.agent.url}/jwks.json`, tokenUrl: `${ISSUER}/token` },
    },
    orgs: { finance: { callers: { [SUBJECT]: CREDENTIALS } } },
    ...config,
  };
  const profiling = profile
    ? ['--cpu-prof', `--cpu-prof-dir=${profile}`, `--cpu-prof-name=${rig.nextName()}.cpuprofile`]
    : [];
  const program = rig.launch('gateway', [node, ...profiling, bin, 'serve'], {
    files: { 'gateway.yaml': settings, 'policies/main.yaml': policy, ...files },
    folder,
  });
  await program.until(() => ask({ port: adminPort }, get('/readyz')));

  const confirm = async (): Promise<void> => {
    const { body } = await ask({ port: adminPort }, get('/metrics', answers(200, 'a2a_gateway_')));
    assert.doesNotMatch(body, /^a2a_gateway_\w*dropped\S* [1-9]/m, 'the gateway dropped audit or log lines');
  };
  return { name: 'gateway', port, program, checks: true, jit: true, confirm };
}
