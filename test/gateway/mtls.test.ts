import { once } from 'node:events';
import { Agent, request as httpsRequest } from 'node:https';
import { text } from 'node:stream/consumers';
import { type ConnectionOptions, connect } from 'node:tls';
import { afterAll, describe, expect, test } from 'vitest';
import { DAY } from '../../src/core/clock.ts';
import { startAgent10 } from '../support/agents/v10.ts';
import { folderWith } from '../support/config.ts';
import { runCli, startGateway } from '../support/gateway.ts';
import { Authority, selfSigned } from '../support/pki.ts';
import { rpc, saying } from '../support/rpc.ts';
import { asking, entrance } from './entrance.ts';

const san = ['spiffe://acme.example/prod'];
const [agent, acme, globex] = await Promise.all([startAgent10(), Authority.create('Acme'), Authority.create('Globex')]);
const issuing = await acme.intermediate();
const [direct, chained, revoked, stranger, namesake] = await Promise.all([
  acme.client({ san, type: 'rsa' }),
  issuing.client({ san }),
  issuing.client({ san }),
  selfSigned({ san }),
  globex.client({ san }),
]);
const upstream = agent.url;
const security = asking({ mtls: [] });
const rule = (org: string, name: string) => ({ name, allow: ['send'], callers: [`${org}/*`], agents: [name] });
const gateway = await startGateway({
  tls: true,
  config: {
    agents: { sales: { upstream, security }, stock: { upstream, security, host: 'stock.localhost' } },
    orgs: {
      acme: { external: true, ca: 'acme.pem', crl: 'acme.crl', callers: { prod: { certs: { san: san[0] } } } },
      globex: { external: true, ca: 'globex.pem', callers: { prod: { certs: { san: san[0] } } } },
    },
    limits: { failedAttempts: 1000 },
  },
  policy: { rules: [rule('acme', 'sales'), rule('globex', 'stock')] },
  files: { 'acme.pem': acme.pem, 'globex.pem': globex.pem, 'acme.crl': await issuing.crl([revoked]) },
});
const { admits, refuses } = entrance(gateway, agent);
afterAll(() => Promise.all([gateway.stop(), agent.stop()]));

/** What a client would keep from one connection in order to resume it. */
async function sessionOf(tls: ConnectionOptions) {
  const socket = connect({ port: Number(new URL(gateway.url).port), ...gateway.tls, ...tls });
  const sessions: Buffer[] = [];
  socket.on('session', (session) => sessions.push(session));
  socket.write('GET /agents HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n');
  await once(socket.resume(), 'close');
  return sessions.at(-1);
}

describe.each([
  ['TLSv1.2', false],
  ['TLSv1.2', true],
  ['TLSv1.3', false],
  ['TLSv1.3', true],
] as const)('over %s (HTTP/2: %s)', (maxVersion, http2) => {
  test.each(['fresh', 'resumed'])('only a valid certificate gets in on a %s connection', async (kind) => {
    const showing = async (certificate: object = {}) => {
      const tls = { ...certificate, maxVersion };
      return { http2, tls: { ...tls, session: kind === 'resumed' ? await sessionOf(tls) : undefined } };
    };
    await refuses('sales', 401, 'no_credential', await showing());
    expect((await refuses('sales', 401, 'bad_credential', await showing(stranger))).text).toMatch(/no trusted CA/);
    expect((await refuses('sales', 401, 'bad_credential', await showing(revoked))).text).toMatch(/been revoked/);
    await admits('sales', 'acme/prod', await showing(direct));
    await admits('sales', 'acme/prod', await showing(chained));
  });
});

test.each(['localhost', 'stock.localhost', ''])(
  "a name from another org's CA is not that caller (SNI %j)",
  async (servername) => {
    const tls = { ...namesake, servername, checkServerIdentity: () => undefined };
    await refuses('sales', 403, 'not_allowed', { tls });
    await admits('stock', 'globex/prod', { tls });
  },
);

test('a new revocation list reaches an open connection, and one that has run out is an outage for its org', async () => {
  const doomed = await issuing.client({ san });
  const pool = new Agent({ ...gateway.tls, ...doomed, keepAlive: true, maxSockets: 1 });
  const call = async () => {
    const { headers, body } = rpc('SendMessage', saying('hello'));
    const outgoing = httpsRequest(gateway.agentUrl('sales'), { method: 'POST', headers, agent: pool }).end(body);
    const [reply] = await once(outgoing, 'response');
    await text(reply);
    return [reply.statusCode, outgoing.reusedSocket];
  };
  expect([await call(), await call()]).toEqual([
    [200, false],
    [200, true],
  ]);
  await gateway.reload({ files: { 'acme.crl': await issuing.crl([doomed]) } });
  expect(await call()).toEqual([401, true]);
  pool.destroy();
  await admits('sales', 'acme/prod', { tls: chained });

  await gateway.reload({ files: { 'acme.crl': await issuing.crl([], { nextUpdate: Date.now() - DAY }) } });
  await refuses('sales', 503, 'issuer_unavailable', { tls: chained });
  await admits('stock', 'globex/prod', { tls: namesake });
  await gateway.reload({ files: { 'acme.crl': await issuing.crl() } });
});

test('a CA file that goes bad stops the certificates of its org alone', async () => {
  await gateway.reload({ files: { 'acme.pem': '' } });
  await gateway.log.waitFor(({ msg }) => msg.includes('acme.pem holds no certificate'));
  await refuses('sales', 401, 'bad_credential', { tls: direct });
  await admits('stock', 'globex/prod', { tls: namesake });
  await refuses('sales', 401, 'bad_credential', { tls: stranger });
  await gateway.reload({ files: { 'acme.pem': acme.pem } });
});

test('a forwarded certificate is believed only from a listed balancer, and goes no further', async () => {
  const behind = (addresses: string[]) =>
    gateway.reload({
      config: { ...gateway.config, trustedProxies: { addresses, certificateHeader: 'X-Client-Cert' } },
    });
  const forwarding = ({ cert }: { cert: string }) => ({ headers: { 'x-client-cert': encodeURIComponent(cert) } });

  await behind(['192.0.2.0/24']);
  await refuses('sales', 401, 'no_credential', forwarding(chained));
  const unbelieved = await admits('sales', 'acme/prod', { ...forwarding(namesake), tls: direct });
  expect(unbelieved.headers).not.toHaveProperty('x-client-cert');

  await behind(['127.0.0.1', '::1']);
  expect((await admits('sales', 'acme/prod', forwarding(chained))).headers).not.toHaveProperty('x-client-cert');
  await refuses('sales', 401, 'bad_credential', forwarding(stranger));
  await refuses('sales', 401, 'no_credential', { tls: direct });
});

test('a CA file that is missing, empty or garbage fails `check`, which names each', async () => {
  const names = ['missing', 'empty', 'garbage'];
  const orgs = Object.fromEntries(names.map((name) => [name, { ca: `${name}.pem` }]));
  const config = { listen: '127.0.0.1:0', admin: { listen: '127.0.0.1:0' }, agents: { sales: { upstream } }, orgs };
  const cwd = folderWith({ 'gateway.yaml': config, 'empty.pem': '', 'garbage.pem': 'not a certificate' });
  const { code, stdout } = await runCli(['check'], { cwd });
  expect(code).toBe(1);
  for (const name of names) expect(stdout).toContain(`${name}.pem`);
});
