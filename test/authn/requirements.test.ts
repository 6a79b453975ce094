import { describe, expect, test } from 'vitest';
import { compileAuthRequirements } from '../../src/authn/auth-requirements.ts';
import { DAY } from '../../src/core/clock.ts';
import { selfSigned } from '../support/pki.ts';
import { bearer, bearing, compile, hashed, keyIn, mtls, oauth, peerOf, requestOf, rig } from './rig.ts';

const [ledgerCert, acmeCert] = await Promise.all([selfSigned(), selfSigned()]);
const ledger = { keys: [hashed('ledger-key')], certs: [{ sha256: ledgerCert.sha256 }], scopes: ['sales.read'] };
const orgs = {
  finance: { callers: { ledger, audit: { keys: [hashed('audit-key'), hashed('clé à part+/=')] } } },
  acme: { external: true, callers: { prod: { keys: [hashed('acme-key')], certs: [{ sha256: acmeCert.sha256 }] } } },
};
const key = (value: string) => ({ 'x-api-key': value });
const headerKey = keyIn('header', 'X-API-Key');

describe('API keys', () => {
  test.each([
    [keyIn('header', 'X-Token'), { headers: { 'x-token': 'ledger-key' } }],
    [keyIn('query', 'apiKey'), { query: 'a=1&apiKey=ledger%2Dkey' }],
    [keyIn('cookie', 'sid'), { headers: { cookie: 'theme=dark; sid="ledger-key"' } }],
    [keyIn('header', 'Authorization'), { headers: { authorization: 'ledger-key' } }],
    [keyIn('header', 'Authorization'), { headers: bearing('ledger-key') }],
    [bearer(), { headers: { authorization: 'bearer ledger-key' } }],
  ])('are read where the card says, and count nowhere else (%#)', async (scheme, sent) => {
    const gateway = await rig({ orgs });
    expect(await gateway.outcome({ ...sent, card: [[scheme]] })).toBe('finance/ledger');
    expect(await gateway.outcome({ headers: key('ledger-key'), card: [[scheme]] })).toBe('insufficient_credential');
  });

  test('may have any spelling', async () => {
    const gateway = await rig({ orgs });
    const onTheWire = Buffer.from('clé à part+/=').toString('latin1');
    const query = new URLSearchParams({ k: 'clé à part+/=' }).toString();
    expect(await gateway.outcome({ headers: bearing(onTheWire) })).toBe('finance/audit');
    expect(await gateway.outcome({ query, card: [[keyIn('query', 'k')]] })).toBe('finance/audit');
  });

  test('are refused when repeated', async () => {
    const gateway = await rig({ orgs });
    const card = [[keyIn('query', 'k')], [keyIn('cookie', 'k')]];
    expect(await gateway.outcome({ query: 'k=ledger-key&%6b=x', card })).toBe('invalid_request');
    expect(await gateway.outcome({ headers: { cookie: 'k=ledger-key; k=x' }, card })).toBe('invalid_request');
  });

  test('overlap during a rotation, and the old one then stops, on open streams too', async () => {
    const expires = new Date(Date.now() + 7 * DAY).toISOString();
    const gateway = await rig({
      orgs: { a: { callers: { b: { keys: [hashed('old', { expires }), hashed('new')] } } } },
    });
    const stream = await gateway.authenticate({ headers: key('old') });
    gateway.advance(8 * DAY);
    expect((await gateway.recheck(stream))?.message).toMatch(/API key expired/);
    expect(await gateway.outcome({ headers: key('old') })).toBe('bad_credential');
    expect(await gateway.outcome({ headers: key('new') })).toBe('a/b');
  });

  test('give the same principal on every call', async () => {
    const { authenticator, requirements } = await rig({ orgs });
    const [request, sales] = [requestOf({ headers: key('ledger-key') }), requirements()];
    const first = await authenticator.authenticate(request, sales);
    expect(first).toMatchObject({ credential: 'key', scopes: new Set(['sales.read']) });
    expect(await authenticator.authenticate(request, sales)).toBe(first);
  });
});

describe('requirements', () => {
  test('take any one alternative, with all of its schemes', async () => {
    const gateway = await rig({ orgs });
    const card = [[headerKey, mtls()], [bearer()]];
    const peer = await peerOf(ledgerCert);
    const outcomes = await Promise.all(
      [
        {},
        { headers: key('ledger-key') },
        { peer },
        { peer, headers: key('ledger-key') },
        { headers: bearing('ledger-key') },
        { peer, headers: key('audit-key') },
        { headers: { ...bearing('ledger-key'), ...key('wrong') } },
      ].map((sent) => gateway.outcome({ ...sent, card })),
    );
    expect(outcomes).toEqual([
      'no_credential',
      'insufficient_credential',
      'insufficient_credential',
      'finance/ledger',
      'finance/ledger',
      'bad_credential',
      'bad_credential',
    ]);
  });

  test('never take a key for an OAuth2 scheme', async () => {
    const gateway = await rig({ orgs });
    expect(await gateway.outcome({ headers: bearing('ledger-key'), card: [[oauth()]] })).toBe(
      'insufficient_credential',
    );
  });

  test('answer a missing scope with a challenge that names it', async () => {
    const gateway = await rig({ orgs });
    const headers = bearing('ledger-key');
    expect(await gateway.outcome({ headers, card: [[bearer('sales.read')]] })).toBe('finance/ledger');
    const refusal = await gateway.refusal({ headers, card: [[bearer('sales.read', 'sales.write', 'a"\r\nb')]] });
    expect(refusal.reason).toBe('missing_scope');
    expect(refusal.options.headers?.['www-authenticate']).toMatch(/error="insufficient_scope", scope="sales.write"$/);
  });

  test('say what to send, and link the metadata', async () => {
    const refusal = await (await rig({ orgs })).refusal({ card: [[headerKey], [oauth(), mtls()]] });
    expect(refusal.message).toBe(
      'a credential is needed; send an API key in the header "X-API-Key", or an OAuth2 access token with a client certificate',
    );
    expect(refusal.options.headers?.['www-authenticate']).toBe(
      'Bearer realm="sales", resource_metadata="https://gateway.example/.well-known/oauth-protected-resource/agents/sales"',
    );
  });

  test('leave a caller with no credential to policy, but never one with a wrong credential', async () => {
    const gateway = await rig({ orgs });
    for (const card of [[], [[], [oauth()]]]) {
      expect(await gateway.outcome({ card })).toBe('anonymous');
      for (const headers of [key('wrong'), bearing('wrong'), { authorization: 'Basic eDp5' }]) {
        expect(await gateway.outcome({ card, headers })).toBe('bad_credential');
      }
    }
  });

  test('of a skill are checked against the same credentials', async () => {
    const gateway = await rig({ orgs });
    const principal = await gateway.authenticate({ headers: key('ledger-key') });
    expect(principal.checkRequirements([[headerKey]])).toBeUndefined();
    expect(principal.checkRequirements([[mtls()]])?.reason).toBe('insufficient_credential');
    expect((await gateway.authenticate({})).checkRequirements([[headerKey]])?.reason).toBe('no_credential');
  });

  test('that cannot be read are never met, and the operator is told what to set', async () => {
    const gateway = await rig({ orgs });
    const card = [[{ name: 'sso', scheme: { kind: 'unreadable', why: 'unknown type' }, scopes: [] }]] as const;
    expect(await gateway.outcome({ card, headers: key('ledger-key') })).toBe('insufficient_credential');
    expect(gateway.requirements({ card }).unmeetable).toMatch(/unknown type.*set agents.sales.security/);
    expect(gateway.requirements({ card: [...card, [mtls()]] }).unmeetable).toBeUndefined();
  });

  test('name every place that must be stripped', async () => {
    const { config } = await compile({ trustedProxies: { addresses: '10.0.0.1', certificateHeader: 'Client-Cert' } });
    const skill = [[keyIn('query', 'K'), keyIn('cookie', 'C')]];
    expect(compileAuthRequirements(config, 'sales', [[keyIn('header', 'X-Token')]], [skill])).toMatchObject({
      credentialHeaders: new Set(['authorization', 'x-api-key', 'x-token', 'client-cert', 'client-cert-chain']),
      credentialQuery: new Set(['K']),
      credentialCookies: new Set(['C']),
    });
  });
});

describe('an external org', () => {
  test.each([[[]], [[[]]], [[[headerKey]]], [[[bearer()]]]])('never gets in on a key alone (%#)', async (card) => {
    const gateway = await rig({ orgs });
    const refusal = await gateway.refusal({ card, headers: { ...key('acme-key'), ...bearing('acme-key') } });
    expect(refusal.message).toMatch(/static key alone/);
  });

  test('may use a certificate for a key, which an internal org may not', async () => {
    const gateway = await rig({ orgs });
    const card = [[headerKey]];
    expect(await gateway.outcome({ card, peer: await peerOf(acmeCert) })).toBe('acme/prod');
    expect(await gateway.outcome({ card: [[oauth()]], peer: await peerOf(acmeCert) })).toBe('insufficient_credential');
    expect((await gateway.refusal({ card, peer: await peerOf(ledgerCert) })).options.fix).toMatch(
      /mark finance external/,
    );
  });

  test('must send the key too where the card asks for a key with a certificate', async () => {
    const gateway = await rig({ orgs });
    const sent = { card: [[headerKey, mtls()]], peer: await peerOf(acmeCert) };
    expect(await gateway.outcome(sent)).toBe('insufficient_credential');
    expect(await gateway.outcome({ ...sent, headers: key('acme-key') })).toBe('acme/prod');
  });
});

describe('an open stream', () => {
  test.each([
    ['nothing changes', ledger, undefined],
    ['its key is removed', { ...ledger, keys: [] }, 'bad_credential'],
    ['its scopes narrow', { ...ledger, scopes: [] }, 'missing_scope'],
  ])('is checked again when %s', async (_, entry, reason) => {
    const gateway = await rig({ orgs });
    const stream = await gateway.authenticate({ headers: key('ledger-key') });
    await gateway.reload({ orgs: { finance: { callers: { ledger: entry } } } });
    expect((await gateway.recheck(stream))?.reason).toBe(reason);
  });

  test('ends when its key passes to another caller', async () => {
    const gateway = await rig({ orgs });
    const stream = await gateway.authenticate({ headers: key('ledger-key') });
    await gateway.reload({ orgs: { finance: { callers: { other: ledger } } } });
    expect((await gateway.recheck(stream))?.reason).toBe('bad_credential');
  });
});

describe('failed attempts', () => {
  const from = (address: string, value: string) => ({ peer: { address, chain: undefined }, headers: key(value) });

  test('are throttled by address, while valid callers there get in', async () => {
    const gateway = await rig({ orgs, limits: { failedAttempts: 2 } });
    const outcomes = [];
    for (const value of ['a', 'b', 'c', 'ledger-key']) outcomes.push(await gateway.outcome(from('192.0.2.7', value)));
    expect(outcomes).toEqual(['bad_credential', 'bad_credential', 'throttled', 'finance/ledger']);
    expect((await gateway.refusal(from('192.0.2.7', 'd'))).options.retryAfterSeconds).toBeGreaterThan(0);
    expect(await gateway.outcome(from('192.0.2.8', 'a'))).toBe('bad_credential');
  });

  test('are still counted after a reload', async () => {
    const settings = { orgs, limits: { failedAttempts: 1 } };
    const gateway = await rig(settings);
    await gateway.outcome(from('192.0.2.7', 'a'));
    await gateway.reload(settings);
    expect(await gateway.outcome(from('192.0.2.7', 'b'))).toBe('throttled');
  });

  test('count a whole IPv6 network as one address', async () => {
    const gateway = await rig({ orgs, limits: { failedAttempts: 1 } });
    await gateway.outcome(from('2001:db8::1', 'a'));
    expect(await gateway.outcome(from('2001:db8::2', 'a'))).toBe('throttled');
  });
});

test.each([
  [{ a: { callers: { x: { keys: hashed('k') }, y: { keys: hashed('k') } } } }, /also that of a\/x/],
  [{ a: { callers: { x: { tokens: { issuer: 'corp', subject: 's' } } } } }, /no issuer named corp/],
  [{ a: { callers: { x: { certs: { cn: 'x' } } } } }, /no CA vouches/],
  [{ a: { callers: { x: { secrets: hashed('') } } } }, /hash of an empty text/],
  [{ anonymous: {} }, /choose another name/],
])('a credential that could never work is a config error (%#)', async (faulty, message) => {
  const { problems } = await compile({ orgs: faulty });
  expect(problems.errors.map((problem) => problem.message)).toEqual([expect.stringMatching(message)]);
});
