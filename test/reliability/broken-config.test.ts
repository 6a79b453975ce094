import { X509Certificate } from 'node:crypto';
import { appendFileSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished } from 'vitest';
import { ALLOW_ALL, callerWithKey, orgsOf } from '../support/callers.ts';
import { request } from '../support/http.ts';
import { Authority, type Issued } from '../support/pki.ts';
import { rpc, saying } from '../support/rpc.ts';
import { ownRig, type Rig, sharedRig } from './rig.ts';

const TYPO = { 'policies/typo.yaml': 'rulez: []\n' };
const MENDED = { 'policies/typo.yaml': 'rules: []\n' };
const ONLY_REVOCATIONS = 'only revocations were applied';

/** The status of a send by each caller. Exactly the sends that succeed must reach the agent. */
async function statuses(rig: Rig, ...callers: ({ headers: Record<string, string> } | Issued)[]) {
  const before = rig.agent.requests.all.length;
  const found: number[] = [];
  for (const caller of callers) {
    const [headers, certificate] = 'headers' in caller ? [caller.headers, {}] : [{}, caller];
    const how = { ...rpc('SendMessage', saying('hello'), headers), tls: { ...rig.gateway.tls, ...certificate } };
    found.push((await request(rig.gateway.agentUrl('sales'), how)).status);
  }
  expect(rig.agent.requests.all.length - before).toBe(found.filter((status) => status === 200).length);
  return found;
}

async function doctorFailures({ gateway }: Rig) {
  const { code, json } = await gateway.cli('doctor', '--json');
  expect(code).toBe(1);
  return json.findings.flatMap(({ level, check, message }: any) =>
    level === 'fail' && check === 'config' ? message : [],
  );
}

describe('while the config is invalid', () => {
  const rig = sharedRig(() => ({ config: { limits: { failedAttempts: 1000 } } }));
  const [partner, newcomer] = [callerWithKey('acme/prod'), callerWithKey('finance/new')];
  const restore = () => {
    const orgs = orgsOf([rig.caller, rig.other, partner]);
    return rig.gateway.reload({ config: { ...rig.config, orgs }, policy: ALLOW_ALL, files: MENDED });
  };
  const brokenAgent = () => ({ agents: { sales: { upstream: rig.agent.url, maxDeph: 1 } } });

  it.each<[string, () => { config?: object; orgs?: object; files?: Record<string, string> }]>([
    ['a policy file', () => ({ files: TYPO })],
    ["an agent's settings", () => ({ config: brokenAgent() })],
    [
      "another org's entry",
      () => ({ orgs: { globex: { external: 'maybe', callers: { a: { keys: [5, {}] }, b: 7 } } } }),
    ],
    ['an unset variable', () => ({ config: { publicUrl: '${A2A_TEST_UNSET}' } })],
    ['TLS files and a policy file', () => ({ config: { tls: { cert: 'gone.pem', key: 'gone.pem' } }, files: TYPO })],
  ])('in %s, a removed caller and org lose access, and a new caller waits', async (_, breakage) => {
    await restore();
    const { stream } = await rig.stream({ headers: rig.other.headers });
    const { config, orgs, files } = breakage();
    const changed = { ...rig.config, ...config, orgs: { ...orgsOf([rig.caller, newcomer]), ...orgs } };
    await expect(rig.gateway.reload({ config: changed, files })).rejects.toThrow(ONLY_REVOCATIONS);
    expect(await statuses(rig, rig.caller, rig.other, partner, newcomer)).toEqual([200, 401, 401, 401]);
    expect(await stream.rest()).toMatchObject([{ event: 'error', json: { error: { code: -31401 } } }]);
    expect((await rig.gateway.admin('/status')).json).toMatchObject({ reloadApplied: false, revocationsApplied: true });
    expect(await rig.gauge('last_reload_successful')).toBe(0);
  });

  it('credentials are removed or shortened one by one, and never added or extended', async () => {
    const [kept, removed, shortened, expired, added] = [1, 2, 3, 4, 5].map(() => callerWithKey('finance/ledger'));
    const key = (caller: typeof kept, expires?: string) => ({ ...caller!.entry.keys[0], expires });
    const listing = (entry: object) => rig.configure({ orgs: orgsOf([{ id: 'finance/ledger', entry }]) });
    const all = () => statuses(rig, kept!, removed!, shortened!, expired!, added!);
    await restore();
    await listing({ keys: [key(kept), key(removed), key(shortened), key(expired, '2001-01-01')] });

    const keys = [key(kept), key(shortened, '2001-01-01'), key(expired), key(added)];
    await expect(listing({ keys: [{ sha256: 'junk' }, ...keys], scopez: [] })).rejects.toThrow(ONLY_REVOCATIONS);
    expect(await all()).toEqual([200, 401, 401, 401, 401]);
    await expect(listing({ keys: [...keys, key(removed)], scopez: [] })).rejects.toThrow(ONLY_REVOCATIONS);
    expect(await all()).toEqual([200, 401, 401, 401, 401]);
    await listing({ keys });
    expect(await all()).toEqual([200, 401, 401, 200, 200]);
  });

  it.each<[string, (text: string) => string]>([
    ['is empty', () => ''],
    ['is not YAML', (text) => `${text}\n  : [`],
    ['misspells orgs', (text) => text.replace('orgs:', 'orgz:')],
  ])('and gateway.yaml %s, nobody loses access, and /status says so', async (_, damage) => {
    await restore();
    const files = { 'gateway.yaml': damage(readFileSync(rig.gateway.configFile, 'utf8')) };
    await expect(rig.gateway.reload({ files })).rejects.toThrow('the old config stays in force');
    expect(await statuses(rig, rig.caller, partner)).toEqual([200, 200]);
    expect((await rig.gateway.admin('/status')).json).toMatchObject({ revocationsApplied: false });
  });

  it('`caller revoke` works, and `doctor` says what is in force', async () => {
    await restore();
    await expect(rig.gateway.reload({ files: TYPO })).rejects.toThrow(ONLY_REVOCATIONS);
    expect(await doctorFailures(rig)).toEqual([expect.stringMatching(/its revocations are in force.*typo\.yaml/)]);

    appendFileSync(rig.gateway.configFile, 'colour: red\nsignCards: 1\nsignCards: 2\n');
    const { code, stderr } = await rig.gateway.cli('caller', 'revoke', partner.id);
    expect([code, stderr]).toEqual([0, expect.stringContaining('unknown key colour')]);
    await expect.poll(async () => (await rig.send({ headers: partner.headers })).status, { timeout: 10_000 }).toBe(401);
    expect(await statuses(rig, rig.caller)).toEqual([200]);
  });

  it('because a link in the policy folder leads to itself, a removed caller loses access', async () => {
    await restore();
    const link = join(rig.gateway.folder, 'policies/loop.test.yaml');
    symlinkSync(link, link);
    onTestFinished(() => rmSync(link));
    await expect(rig.configure()).rejects.toThrow(ONLY_REVOCATIONS);
    expect(await statuses(rig, rig.caller, partner)).toEqual([200, 401]);
  });

  it('because the file of a deny was emptied or renamed, the deny holds', async () => {
    const deny = { rules: [{ name: 'no', deny: 'send', callers: partner.id }] };
    await restore();
    await rig.gateway.reload({ files: { 'policies/deny.yaml': deny } });
    await expect(rig.gateway.reload({ files: { 'policies/deny.yaml': '' } })).rejects.toThrow(
      /deny\.yaml:1:1: .* empty/,
    );
    expect(await statuses(rig, rig.caller, partner)).toEqual([200, 403]);

    rmSync(join(rig.gateway.folder, 'policies/deny.yaml'));
    await expect(rig.gateway.reload({ files: { 'policies/deny.yaml.txt': deny } })).rejects.toThrow('deny.yaml.txt');
    expect(await statuses(rig, rig.caller, partner)).toEqual([200, 403]);
    expect(await rig.gateway.cli('check')).toMatchObject({ code: 1, stderr: expect.stringContaining('deny.yaml.txt') });
  });
});

describe('certificates', async () => {
  const [acme, globex, next] = await Promise.all(['Acme', 'Globex', 'Next'].map((name) => Authority.create(name)));
  const [first, second, foreign, renewed] = (await Promise.all(
    [acme, acme, globex, next].map((authority) => authority!.client({ cn: 'prod' })),
  )) as [Issued, Issued, Issued, Issued];
  const files = { 'acme.pem': acme!.pem, 'acme.crl': await acme!.crl(), 'globex.pem': globex!.pem };
  const keyed = callerWithKey('acme/batch');
  const prod = { certs: { cn: 'prod' } };
  const orgs = {
    acme: { ca: 'acme.pem', crl: 'acme.crl', callers: { prod, batch: keyed.entry } },
    globex: { ca: 'globex.pem', callers: { prod } },
  };
  const start = (changed = {}) => ownRig({ tls: true, config: { orgs }, files: { ...files, ...changed } });

  it.each(['acme.pem', 'acme.crl'])('of one org alone stop while %s is bad, at start and on reload', async (file) => {
    const rig = await start({ [file]: 'junk' });
    const state = async () => [await statuses(rig, first, keyed, foreign), await rig.gauge('config_faults')];
    expect(await state()).toEqual([[401, 200, 200], 1]);
    expect(await doctorFailures(rig)).toEqual([expect.stringContaining(`certificates of acme are refused: `)]);
    expect(await rig.gateway.cli('check')).toMatchObject({ code: 1, stdout: expect.stringContaining(file) });

    await rig.gateway.reload({ files });
    expect(await state()).toEqual([[200, 200, 200], 0]);
    rmSync(join(rig.gateway.folder, file));
    await rig.gateway.reload();
    expect(await state()).toEqual([[401, 200, 200], 1]);
  });

  it('are revoked by `revokedCerts` while the config is invalid, and stay revoked', async () => {
    const rig = await start();
    const revokedCerts = [{ caller: 'prod', cn: 'prod', at: new Date().toISOString() }];
    for (const entry of [{ ...orgs.acme, revokedCerts }, orgs.acme]) {
      const config = { ...rig.config, orgs: { ...orgs, acme: entry } };
      await expect(rig.gateway.reload({ config, files: TYPO })).rejects.toThrow(ONLY_REVOCATIONS);
      expect(await statuses(rig, first, keyed, foreign)).toEqual([401, 200, 200]);
    }
  });

  const sha256 = new X509Certificate(first.cert).fingerprint256.replaceAll(':', '').toLowerCase();
  const revoked = { caller: 'old', id: `cert-${sha256.slice(0, 16)}`, at: '2001-01-01' };

  it.each([
    ['pinned it', { callers: { guest: { certs: { sha256 } } } }, [403, 200]],
    ['revoked it', { revokedCerts: [revoked] }, [401, 200]],
    ['had its name too', { ca: 'acme.pem', callers: { prod } }, [401, 401]],
  ])('gain no access from an invalid config that lacks the org that %s', async (_, other, before) => {
    const deny = { rules: [{ name: 'no', deny: 'send', callers: 'other/*' }] };
    const config = { orgs: { ...orgs, other } };
    const rig = await ownRig({ tls: true, config, files: { ...files, 'policies/deny.yaml': deny } });
    expect(await statuses(rig, first, second)).toEqual(before);
    for (const _ of [1, 2]) {
      const reloaded = rig.gateway.reload({ config: { ...rig.config, orgs }, files: TYPO });
      await expect(reloaded).rejects.toThrow(ONLY_REVOCATIONS);
      expect(await statuses(rig, first, second, foreign)).toEqual([401, before[1], 200]);
    }
  });

  it('are revoked by a list or with their CA while the config is invalid, and never restored or added', async () => {
    const rig = await start();
    const after = async (changed: Record<string, unknown>) => {
      await expect(rig.gateway.reload({ files: changed })).rejects.toThrow('reload failed');
      return statuses(rig, first, second, foreign, renewed);
    };
    expect(await after({ ...TYPO, 'acme.crl': await acme!.crl([first]) })).toEqual([401, 200, 200, 401]);
    expect(await after({ ...files, 'acme.pem': acme!.pem + '\n' + next!.pem })).toEqual([401, 200, 200, 401]);
    expect(await after({ 'globex.pem': next!.pem })).toEqual([401, 200, 401, 401]);
    expect(await after({ 'gateway.yaml': '{', 'acme.crl': await acme!.crl([second]) })).toEqual([401, 401, 401, 401]);

    await rig.gateway.reload({ config: rig.config, files: { ...files, ...MENDED } });
    expect(await statuses(rig, first, second, foreign)).toEqual([200, 200, 200]);
  });
});

it('reports each deny and limit under a name that does not exist, and still starts, reloads and revokes', async () => {
  const names = [
    { callers: 'finance/gone' },
    { callers: 'gone/*' },
    { callers: 'all', agents: 'gone' },
    { callers: 'finance/payroll', skills: 'gone' },
  ];
  const rules = names.map((name, index) => ({ name: `deny-${index}`, deny: 'send', ...name }));
  const limits = names.map((name, index) => ({ name: `limit-${index}`, messages: '1/day', ...name }));
  const rig = await ownRig();
  const config = { ...rig.config, agents: { sales: { upstream: rig.agent.url, skills: { enforce: 'declared' } } } };
  await rig.gateway.reload({ config, policy: { rules: [...ALLOW_ALL.rules, ...rules], limits } });
  expect(await rig.gauge('config_faults')).toBe(8);
  await rig.gateway.log.waitFor(
    ({ level, msg }) => level === 'error' && msg.includes('the limit limit-3 has no effect'),
  );

  await rig.gateway.restart();
  expect(await rig.gauge('config_faults')).toBe(8);
  const checked = await rig.gateway.cli('check', '--json');
  expect([checked.code, checked.json.faults.length]).toEqual([1, 8]);
  expect(await doctorFailures(rig)).toEqual(checked.json.faults);

  expect((await rig.gateway.cli('caller', 'revoke', rig.other.id)).code).toBe(0);
  await rig.gateway.reload();
  expect(await statuses(rig, rig.caller, rig.other)).toEqual([200, 401]);
  await rig.gateway.reload({ policy: ALLOW_ALL });
  expect([await rig.gauge('config_faults'), (await rig.gateway.cli('check')).code]).toEqual([0, 0]);
});
