import { X509Certificate } from 'node:crypto';
import { statSync } from 'node:fs';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { startAgent10 } from '../support/agents/v10.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { Authority } from '../support/pki.ts';
import { installed } from '../support/programs.ts';
import { rpc, saying } from '../support/rpc.ts';
import { paste, workspace } from './workspace.ts';

const agent = await startAgent10();
afterAll(agent.stop);

async function running(files = {}) {
  const gateway = await startGateway({ tls: true, config: { agents: { sales: { upstream: agent.url } } }, files });
  onTestFinished(() => gateway.stop().then(() => {}));
  const here = workspace({}, gateway.folder);
  const statusWith = async ({ cert, key }: { cert: string; key: string }) => {
    const tls = { ...gateway.tls, cert, key };
    return (await request(gateway.agentUrl('sales'), { ...rpc('SendMessage', saying('hi')), tls })).status;
  };
  const change = async (line: string) => {
    const { certificate } = await here.ok(line);
    await gateway.restart();
    return certificate && { files: certificate, cert: here.read(certificate.cert), key: here.read(certificate.key) };
  };
  return { gateway, here, statusWith, change };
}

test('certs init turns TLS on; a renewal must be asked for, and keeps the CA and the names', async () => {
  const here = workspace({ 'gateway.yaml': { agents: { sales: { upstream: agent.url, host: 'sales.test' } } } });
  const first = await here.ok('certs init --host a2a.test --host fd00::1');
  const ca = new X509Certificate(here.read('certs/ca.pem'));
  expect(here.yaml().tls).toEqual({ cert: 'certs/server.pem', key: 'certs/server-key.pem' });
  expect(await here.refused('certs issue --server')).toContain('--force');

  const second = await here.ok('certs issue --server --force --days 30');
  const server = new X509Certificate(here.read('certs/server.pem'));
  expect(second.hosts.toSorted()).toEqual(first.hosts.toSorted());
  expect([server.checkHost('a2a.test'), server.checkHost('sales.test')]).toEqual(['a2a.test', 'sales.test']);
  expect(server.verify(ca.publicKey)).toBe(true);
  expect((await here.run('certs list')).stdout).toMatch(/certs\/server.pem +server +\S+ \(in 30d\)/);
});

test.skipIf(!installed('curl'))('curl gets in with a certificate and with its PKCS#12 bundle', async () => {
  const { gateway, here, change } = await running();
  await here.ok('caller add acme/prod_1 --oauth --external');
  const { files } = await change('certs issue acme/prod_1');
  const curl = (identity: string) =>
    paste(`curl -sS --cacert /dev/stdin ${identity} ${gateway.url}/agents <<'EOF'\n${gateway.tls!.ca}\nEOF`);

  expect(await curl(`--cert ${files.cert} --key ${files.key}`)).toContain('price-lookup');
  expect(await curl(`--cert-type P12 --cert ${files.bundle}:${files.password}`)).toContain('price-lookup');
  expect(await curl(`--cert-type P12 --cert ${files.bundle}`)).toContain('could not parse PKCS12');
  for (const file of [files.key, files.bundle]) expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(here.read('certs/.gitignore')).toBe('*-key.pem\n*.p12\n');
});

test('a rotated or revoked certificate stays invalid when the name is used again', async () => {
  const { here, change, statusWith } = await running();
  const first = await change('caller add acme/prod --cert --external');
  expect(await statusWith(first)).toBe(200);
  const { certificate } = await here.ok('caller rotate acme/prod');
  const second = { cert: here.read(certificate.cert), key: here.read(certificate.key) };
  await here.ok('caller revoke acme/prod');
  const third = await change('caller add acme/prod --cert');
  expect(await Promise.all([first, second, third].map(statusWith))).toEqual([401, 401, 200]);
});

test("a partner's own CA and name are accepted, but no certificate is issued from that CA", async () => {
  const partner = await Authority.create('Acme');
  const { here, change, statusWith } = await running({ 'certs/acme-ca.pem': partner.pem });
  await change('caller add acme/prod --external --ca certs/acme-ca.pem --san spiffe://acme.test/prod');
  expect(await statusWith(await partner.client({ san: ['spiffe://acme.test/prod'] }))).toBe(200);
  expect((await here.run('certs issue acme/prod')).stderr).toContain('certs/acme-ca-key.pem is not');
});

test.for([
  ['https://a2a.example.com', [/not for a2a\.example\.com.*certs issue --server --force/]],
  ['http://localhost:8443', [/serves TLS.*expected https/]],
  ['https://[::1]:8443', []],
] as const)('check says whether callers could reach %s with the certificate', async ([publicUrl, expected]) => {
  const { cert, key } = await (await Authority.create()).server();
  const here = workspace({ 'gateway.yaml': { publicUrl, tls: { cert: 'cert', key: 'key' }, agents: {} }, cert, key });
  expect((await here.ok('check')).warnings).toEqual(expected.map((warning) => expect.stringMatching(warning)));
});
