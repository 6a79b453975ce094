import { createHash, generateKeyPairSync, hash, sign, X509Certificate } from 'node:crypto';
import { AsnConvert } from '@peculiar/asn1-schema';
import { Certificate, SubjectPublicKeyInfo } from '@peculiar/asn1-x509';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { DAY, HOUR, SECOND } from '../../src/core/clock.ts';
import { workspace } from '../cli/workspace.ts';
import { startAgent10 } from '../support/agents/v10.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { writeFiles } from '../support/config.ts';
import { startGateway } from '../support/gateway.ts';
import { startIdp } from '../support/idp.ts';
import { Authority, type Issued, selfSigned } from '../support/pki.ts';
import { bearer, callerWithSecret, entrance } from './entrance.ts';

const [agent, idp, ca] = await Promise.all([
  startAgent10(),
  startIdp({ clients: ['batch', 'stranger'] }),
  Authority.create('Acme'),
]);
afterAll(() => Promise.all([agent.stop(), idp.close()]));

const san = 'spiffe://acme.example/prod';
const idOf = ({ sha256 }: { sha256: string }) => `cert-${sha256.slice(0, 16)}`;
const partner = (callers: object, more = {}) => ({ acme: { external: true, ca: 'acme.pem', callers, ...more } });

async function running(config: object, files = {}) {
  const gateway = await startGateway({
    tls: true,
    config: { agents: { sales: { upstream: agent.url } }, limits: { failedAttempts: 1000 }, ...config },
    files: { 'acme.pem': ca.pem, ...files },
  });
  onTestFinished(() => gateway.stop().then(() => {}));
  const here = workspace({}, gateway.folder);
  const door = entrance(gateway, agent);
  const lineOf = ({ headers }: { headers: Record<string, unknown> }) =>
    gateway.audit.waitFor({ id: headers['x-request-id'] });
  const refused = async (shown: object) => (await door.refuses('sales', 401, 'bad_credential', shown)).line;

  /** Runs a command, and resolves when its change is in force. */
  async function change(line: string) {
    const { code, stderr, json } = await gateway.cli(...line.split(' '), '--json');
    expect(code, stderr).toBe(0);
    await gateway.restart();
    return json;
  }

  /** Replaces the callers of acme by hand, and leaves the rest of the file. */
  async function writeCallers(callers: object) {
    const settings = here.yaml();
    settings.orgs.acme.callers = callers;
    writeFiles(gateway.folder, { 'gateway.yaml': settings });
    await gateway.restart();
  }

  async function staysRevoked(tls: object) {
    const { id } = await refused({ tls });
    const { stdout } = await gateway.cli('why', id);
    expect(stdout).toMatch(/caller +acme\/prod[\s\S]*has been revoked[\s\S]*fix +none: /);
    expect(stdout).not.toMatch(/san or cn|pin its/);
    expect((await door.askForToken({ client_id: 'acme/prod' }, { tls })).status).toBe(401);
  }

  return { gateway, here, ...door, lineOf, refused, change, writeCallers, staysRevoked };
}

/** The same certificate with the signature (r, -s), which its holder can make without the CA. */
function twinOf({ der, key }: Issued, order: bigint) {
  const certificate = AsnConvert.parse(der, Certificate);
  const signature = Buffer.from(certificate.signatureValue);
  const integers = signature.subarray(signature[1]! < 0x80 ? 2 : 3);
  const r = integers.subarray(0, 2 + integers[1]!);
  const hex = (order - BigInt(`0x${integers.subarray(r.length + 2).toString('hex')}`)).toString(16);
  const s = Buffer.from(hex.length % 2 === 1 ? `0${hex}` : /^[0-7]/.test(hex) ? hex : `00${hex}`, 'hex');
  const content = [...r, 0x02, s.length, ...s];
  const length = content.length < 0x80 ? [content.length] : [0x81, content.length];
  certificate.signatureValue = Uint8Array.of(0x30, ...length, ...content).buffer;
  return { cert: new X509Certificate(Buffer.from(AsnConvert.serialize(certificate))).toString(), key };
}

/** Moves a CA and its clients to a curve that Web Crypto lacks. */
function onCurve(namedCurve: string, caPem: string, ...clients: Issued[]) {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve });
  const signed = (certificate: Certificate) => {
    const content = Buffer.from(AsnConvert.serialize(certificate.tbsCertificate));
    certificate.signatureValue = Uint8Array.from(sign('sha256', content, privateKey)).buffer;
    const result = new X509Certificate(Buffer.from(AsnConvert.serialize(certificate)));
    return { der: result.raw, cert: result.toString() };
  };
  const ca = AsnConvert.parse(new X509Certificate(caPem).raw, Certificate);
  const keyInfo = publicKey.export({ type: 'spki', format: 'der' });
  ca.tbsCertificate.subjectPublicKeyInfo = AsnConvert.parse(keyInfo, SubjectPublicKeyInfo);
  return {
    pem: signed(ca).cert,
    clients: clients.map((client) => ({ ...client, ...signed(AsnConvert.parse(client.der, Certificate)) })),
  };
}

describe('a revoked certificate', { timeout: 60_000 }, () => {
  test('that the gateway issued matches no later entry, whether it was revoked, replaced or deleted', async () => {
    const { here, admits, change, writeCallers, staysRevoked } = await running({});
    const issue = async (line: string) => {
      const { certificate } = await change(line);
      return { sha256: certificate.sha256, cert: here.read(certificate.cert), key: here.read(certificate.key) };
    };
    const replaced = await issue('caller add acme/prod --cert --external');
    const revoked = await issue('caller rotate acme/prod');
    await change('caller revoke acme/prod');
    const deleted = await issue('caller add acme/prod --cert');
    await admits('sales', 'acme/prod', { tls: deleted });

    const names = [{ cn: 'prod' }, { san: 'urn:a2a-gateway:caller:acme/prod' }];
    await writeCallers({ next: { certs: [...names, { sha256: replaced.sha256 }, { sha256: revoked.sha256 }] } });
    for (const tls of [replaced, revoked, deleted]) await staysRevoked(tls);
  });

  test('that was matched by name gets in under none of its names, but a later one does', async () => {
    const old = await ca.client({ cn: 'prod', san: [san] });
    const { here, admits, change, writeCallers, staysRevoked } = await running({
      orgs: partner({ prod: { certs: { san } } }),
    });
    await change('caller revoke acme/prod');
    await staysRevoked(old);
    expect((await change(`caller add acme/next --san ${san}`)).warnings).toContainEqual(
      expect.stringContaining('was revoked'),
    );
    await writeCallers({ next: { certs: [{ cn: 'prod' }, { san }] } });
    await staysRevoked(old);

    const notBefore = Date.parse(here.yaml().orgs.acme.revokedCerts[0].at) + SECOND;
    await vi.waitUntil(() => Date.now() >= notBefore, 2 * SECOND);
    await admits('sales', 'acme/next', { tls: await ca.client({ cn: 'prod', san: [san], notBefore }) });
  });

  test.for([{ san }, { cn: 'prod' }])('is not offered a pin when sent without its intermediate (%j)', async (name) => {
    const { pem, key } = await (await ca.intermediate()).client({ cn: 'prod', san: [san] });
    const revokedCerts = [{ caller: 'prod', ...name, at: new Date().toISOString() }];
    const { refused } = await running({ orgs: partner({}, { revokedCerts }) });
    expect((await refused({ tls: { cert: pem, key } })).fix).toContain('do not pin it');
  });

  test('works until the overlap of its rotation ends, and then under no name', async () => {
    const old = await ca.client({ cn: 'prod', san: [san] });
    const { gateway, here, admits, send, change, writeCallers, staysRevoked } = await running({
      orgs: partner({ prod: { certs: { san } } }),
    });
    await change('caller rotate acme/prod --cert --overlap 1h');
    await writeCallers({ prod: { certs: { cn: 'prod' } } });
    await admits('sales', 'acme/prod', { tls: old });

    const settings = here.yaml();
    const [entry] = settings.orgs.acme.revokedCerts;
    expect(Math.round((Date.parse(entry.at) - Date.now()) / HOUR)).toBe(1);
    entry.at = new Date(Date.now() + 2 * SECOND).toISOString();
    await gateway.reload({ files: { 'gateway.yaml': settings } });
    await vi.waitUntil(async () => (await send('sales', { tls: old })).status === 401, 10 * SECOND);
    await staysRevoked(old);
  });

  test.for([
    ['P-256', 'ffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551'],
    ['P-384', `${'f'.repeat(48)}c7634d81f4372ddf581a0db248b0a77aecec196accc52973`],
    ['P-521', `1${'f'.repeat(65)}a51868783bf2f966b7fcc0148f709a5d03bb5c9b8899c47aebb6fb71e91386409`],
  ] as const)('cannot return with the other form of its %s signature', async ([namedCurve, order]) => {
    const authority = await Authority.create('Acme', { algorithm: { namedCurve } });
    const [revoked, other] = await Promise.all([authority.client({ cn: 'prod' }), authority.client({ cn: 'prod' })]);
    const revokedCerts = [{ caller: 'prod', id: idOf(revoked), at: '2020-01-01' }];
    const orgs = partner({ prod: { certs: { cn: 'prod' } } }, { revokedCerts });
    const { admits, refused } = await running({ orgs }, { 'acme.pem': authority.pem });

    await admits('sales', 'acme/prod', { tls: twinOf(other, BigInt(`0x${order}`)) });
    expect((await refused({ tls: twinOf(revoked, BigInt(`0x${order}`)) })).message).toContain('has been revoked');
  });

  test('cannot return with the other form of its Brainpool signature', async () => {
    const order = 0xa9fb57dba1eea9bc3e660a909d838d718c397aa3b561a6f7901e0e82974856a7n;
    const authority = await Authority.create('Acme');
    const issued = await Promise.all([authority.client({ cn: 'prod' }), authority.client({ cn: 'prod' })]);
    const { pem, clients } = onCurve('brainpoolP256r1', authority.pem, ...issued);
    const [revoked, other] = clients as [Issued, Issued];
    const revokedCerts = [{ caller: 'prod', id: `cert-${hash('sha256', revoked.der).slice(0, 16)}`, at: '2020-01-01' }];
    const orgs = partner({ prod: { certs: { cn: 'prod' } } }, { revokedCerts });
    const { admits, refused } = await running({ orgs }, { 'acme.pem': pem });

    await admits('sales', 'acme/prod', { tls: twinOf(other, order) });
    expect((await refused({ tls: twinOf(revoked, order) })).message).toContain('has been revoked');
  });
});

describe('a credential id', { timeout: 60_000 }, () => {
  test('tells old from new during an overlap, and revokes one alone with its tokens', async () => {
    const { gateway, admits, send, token, askForToken, lineOf, refused, change } = await running({});
    const old = await change('caller add ops/cron --key --oauth');
    const fresh = await change('caller rotate ops/cron --overlap 1d');
    const shown = [
      ...[old, fresh].map(({ key }) => ({ headers: { 'x-api-key': key } })),
      bearer(await token({ id: 'ops/cron', secret: old.clientSecret })),
      bearer(await token({ id: 'ops/cron', secret: fresh.clientSecret })),
    ];
    const lines = await Promise.all(shown.map(async (one) => lineOf(await send('sales', one))));
    const ids = lines.flatMap(({ credentialIds }) => credentialIds);
    const [{ credentials }] = (await gateway.cli('caller', 'list', '--json')).json.callers;

    expect(lines.map(({ credential }) => credential)).toEqual(['key', 'key', 'token:builtin', 'token:builtin']);
    expect(new Set(ids).size).toBe(4);
    expect(credentials.map(({ id }: any) => id)).toEqual(ids);
    expect((await gateway.cli('caller', 'list')).stdout).toContain(ids[0]);
    expect((await gateway.cli('why', lines[0]!.id)).stdout).toContain(ids[0]);
    expect(old.key + createHash('sha256').update(old.key).digest('hex')).not.toContain(ids[0].slice(4, 12));
    const granted = await askForToken({ client_id: 'ops/cron', client_secret: old.clientSecret });
    expect(await lineOf(granted)).toMatchObject({ caller: 'ops/cron', credentialIds: [ids[2]] });

    await change(`caller revoke ops/cron --credential ${ids[0]}`);
    await change(`caller revoke ops/cron --credential ${ids[2]}`);
    await refused(shown[0]!);
    expect(await refused(shown[2]!)).toMatchObject({ caller: 'ops/cron', message: 'the token has been revoked' });
    for (const kept of [shown[1], shown[3]]) await admits('sales', 'ops/cron', kept);
  });

  test('revokes one of two certificates with the same name, and nothing on a mistake', async () => {
    const [lost, kept, others] = await Promise.all([ca.client({ san: [san] }), ca.client({ san: [san] }), ca.client()]);
    const { gateway, here, admits, lineOf, change, staysRevoked } = await running({
      orgs: partner({ prod: { certs: { san } }, other: { certs: { sha256: others.sha256 } } }),
    });
    const line = await lineOf(await admits('sales', 'acme/prod', { tls: lost }));
    expect(line.credentialIds).toEqual([idOf(lost)]);

    const before = here.read('gateway.yaml');
    for (const wrong of [['a2ag_secret'], [''], [idOf(others)], [idOf(lost), '--key']]) {
      const { code, stderr } = await gateway.cli('caller', 'revoke', 'acme/prod', '--credential', ...wrong);
      expect([code, stderr]).toEqual([1, expect.stringMatching(/no credential with that id;|one credential/)]);
      expect(stderr).not.toContain('a2ag_secret');
    }
    expect(here.read('gateway.yaml')).toBe(before);

    expect((await change(`caller revoke acme/prod --credential ${idOf(lost)}`)).warnings).toEqual([]);
    const unseen = await change(`caller revoke acme/prod --credential cert-${'0'.repeat(16)}`);
    expect(unseen.warnings).toEqual([expect.stringContaining('has not seen')]);
    await staysRevoked(lost);
    await admits('sales', 'acme/prod', { tls: kept });
  });

  test('revokes while the config is invalid, and never the wrong entry', async () => {
    const [lost, kept] = await Promise.all([ca.client({ san: [san] }), ca.client({ san: [san] })]);
    const { gateway, here, admits, staysRevoked } = await running({ orgs: partner({ prod: { certs: { san } } }) });
    const revoke = (id: string) => gateway.cli('caller', 'revoke', 'acme/prod', '--credential', id);
    await expect(gateway.reload({ policy: { rule: [] } })).rejects.toThrow(/rule/);
    expect((await revoke(idOf(lost))).code).toBe(0);
    await vi.waitUntil(
      async () => (await entrance(gateway, agent).send('sales', { tls: lost })).status === 401,
      10 * SECOND,
    );
    await staysRevoked(lost);
    await admits('sales', 'acme/prod', { tls: kept });

    const settings = here.yaml();
    settings.orgs.acme.callers.prod.certs = [{ sha256: 'typo' }, { sha256: kept.sha256 }, { san }];
    gateway.write({ files: { 'gateway.yaml': settings } });
    expect(await revoke(idOf(kept))).toMatchObject({ code: 1, stderr: expect.stringContaining('is invalid') });
    expect(here.yaml()).toEqual(settings);
  });
});

describe('the line of a failed attempt', { timeout: 60_000 }, () => {
  const named = ({ caller, org, clientId, claimedCaller, claimedOrg, credential }: Record<string, unknown>) =>
    JSON.parse(JSON.stringify({ caller, org, clientId, claimedCaller, claimedOrg, credential }));
  const owner = (caller: string) => ({ caller, org: 'acme' });
  const claim = (claimedCaller: string) => ({ claimedCaller, claimedOrg: 'acme' });
  const forged = (jwt: string) => bearer(`${jwt.slice(0, jwt.lastIndexOf('.'))}.${'A'.repeat(86)}`);
  const nightly = callerWithSecret('acme/nightly');
  const expired = callerWithKey('acme/old');
  const orgs = orgsOf(
    [
      nightly,
      { id: expired.id, entry: { keys: { ...expired.entry.keys[0], expires: '2020-01-01' } } },
      { id: 'acme/batch', entry: { tokens: { issuer: 'corp', subject: 'batch' } } },
      { id: 'acme/prod', entry: { certs: { san } } },
    ],
    { acme: { ca: 'acme.pem', crl: 'acme.crl' } },
  );

  test('names the owner of a genuine credential, marks a mere claim, and charges neither', async () => {
    const listed = await ca.client({ san: [san] });
    const { gateway, token, askForToken, send, lineOf, refused } = await running(
      { orgs, issuers: { corp: { ...idp.config, introspection: idp.introspection } } },
      { 'acme.crl': await ca.crl([listed]) },
    );
    const audience = 'https://other.example.com';
    const batch = { ...owner('acme/batch'), clientId: 'batch' };
    const calls = [
      [expired, owner('acme/old')],
      [bearer(await idp.token('batch', { audience })), batch],
      [bearer(await idp.token('batch', { audience, format: 'opaque' })), batch],
      [bearer(await idp.token('stranger')), { clientId: 'stranger' }],
      [forged(await idp.token('batch')), claim('acme/batch')],
      [{ tls: listed }, owner('acme/prod')],
      [{ tls: await ca.client({ san: [san], notAfter: Date.now() - DAY }) }, owner('acme/prod')],
      [{ tls: await ca.client({ cn: 'unknown' }) }, { org: 'acme' }],
      [{ tls: await selfSigned({ san: ['urn:a2a-gateway:caller:acme/prod'] }) }, claim('acme/prod')],
      [callerWithKey('acme/old'), {}],
    ] as const;
    for (const [shown, expected] of calls) expect(named(await refused(shown))).toEqual(expected);

    const tokenRequests = [
      [nightly.id, 'wrong', claim(nightly.id)],
      ['acme/prod', nightly.secret, { ...owner(nightly.id), ...claim('acme/prod') }],
      [nightly.secret, nightly.id, {}],
      [`acme/${nightly.secret}\n${'x'.repeat(5000)}`, 'wrong', { claimedOrg: 'acme' }],
    ] as const;
    for (const [client_id, client_secret, expected] of tokenRequests) {
      expect(named(await lineOf(await askForToken({ client_id, client_secret })))).toEqual(expected);
    }
    const { id } = await lineOf(await askForToken({ client_id: nightly.id, client_secret: 'wrong' }));
    expect((await gateway.cli('why', id)).stdout).toMatch(/caller +unknown.*\nclaimed +acme\/nightly \(not verified\)/);
    expect(JSON.stringify(gateway.audit.all)).not.toContain(nightly.secret);
    const { sum } = await gateway.metrics();
    expect(sum('a2a_gateway_refusals_total')).toBe(calls.length + tokenRequests.length + 1);
    expect(sum('a2a_gateway_calls_total', { org: 'acme' })).toBe(0);
    expect((await gateway.cli('usage', '--json')).json.rows).toEqual([]);

    await gateway.reload({ config: { ...gateway.config, oauth: { tokenLifetime: '1s' } } });
    const brief = await token(nightly);
    expect(named(await refused(forged(brief)))).toEqual(claim(nightly.id));
    await vi.waitUntil(async () => (await send('sales', bearer(brief))).status === 401, 5 * SECOND);
    const late = await refused(bearer(brief));
    expect([named(late), late.credentialIds]).toEqual([owner(nightly.id), [expect.stringMatching(/^secret-/)]]);
  });

  test('keeps the claim when the address is throttled, and the real caller still gets in', async () => {
    const { token, askForToken, lineOf } = await running({ orgs: orgsOf([nightly]), limits: { failedAttempts: 1 } });
    const guess = () => askForToken({ client_id: nightly.id, client_secret: 'wrong' });
    await guess();
    expect(await lineOf(await guess())).toMatchObject({ status: 429, ...claim(nightly.id) });
    await token(nightly);
  });
});

test("a partner's certificate shows its expiry while it is in use", { timeout: 60_000 }, async () => {
  const lasting = (ms: number) => ca.client({ san: [san], notAfter: Date.now() + ms });
  const endOf = ({ pem }: Issued) => Date.parse(new X509Certificate(pem).validTo) / SECOND;
  const [old, renewed, brief] = await Promise.all([
    lasting(20 * DAY),
    lasting(200 * DAY),
    ca.client({ cn: 'mesh', notBefore: Date.now() - HOUR, notAfter: Date.now() + HOUR }),
  ]);
  const { gateway, admits } = await running({
    orgs: partner({ prod: { certs: { san } }, mesh: { certs: { cn: 'mesh' } } }),
  });
  const list = async () => (await gateway.cli('caller', 'list')).stdout;
  const series = async () =>
    [...(await gateway.metrics()).text.matchAll(/kind="client",name="(.*)"\} (\d+)/g)].map(([, name, at]) => [
      name,
      Number(at),
    ]);
  expect(await list()).toMatch(/acme\/prod.*unknown until used/);

  await admits('sales', 'acme/prod', { tls: old });
  await admits('sales', 'acme/mesh', { tls: brief });
  await gateway.reload();
  expect(await list()).toMatch(new RegExp(`${san}.*\\(in 20d\\)\n.*in use +${idOf(old)}`));
  expect((await gateway.cli('doctor')).stdout).toMatch(/warn +acme\/prod +client +expires in (19|20)d/);
  expect(await series()).toEqual([['acme/prod', endOf(old)]]);

  await admits('sales', 'acme/prod', { tls: renewed });
  expect(await series()).toEqual([['acme/prod', endOf(renewed)]]);
  await admits('sales', 'acme/prod', { tls: old });
  expect(await series()).toEqual([['acme/prod', endOf(old)]]);

  for (let days = 30; days < 50; days++) await admits('sales', 'acme/prod', { tls: await lasting(days * DAY) });
  expect(await series()).toHaveLength(1);
  await gateway.reload({ config: { ...gateway.config, orgs: partner({ prod: { certs: { cn: 'other' } } }) } });
  expect(await series()).toEqual([]);

  await gateway.stop();
  expect(await gateway.cli('caller', 'list')).toMatchObject({
    code: 0,
    stderr: expect.stringContaining('only the running gateway knows'),
  });
});

test('a removed key keeps its id in the audit log, and other text sent as a key gets none', async () => {
  const [gone, staying] = [callerWithKey('finance/gone'), callerWithKey('finance/staying')];
  const { gateway, admits, refused } = await running({ orgs: orgsOf([gone, staying]) });
  await admits('sales', gone.id, { headers: gone.headers });
  const { credentialIds } = await gateway.audit.waitFor({ caller: gone.id });
  await gateway.reload({ config: { ...gateway.config, orgs: orgsOf([staying]) } });
  expect(await refused({ headers: gone.headers })).toMatchObject({ credentialIds });
  expect(await refused({ headers: { 'x-api-key': 'hunter2' } })).not.toHaveProperty('credentialIds');
});
