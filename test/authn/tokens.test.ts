import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from 'jose';
import { afterAll, afterEach, describe, expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../src/core/clock.ts';
import { AUDIENCE, startIdp } from '../support/idp.ts';
import { selfSigned } from '../support/pki.ts';
import { AGENTS, bearing, compile, hashed, oauth, peerOf, requestOf, rig } from './rig.ts';

const [idp, other] = await Promise.all([
  startIdp({ clients: ['acme-batch', 'stranger'], boundClients: ['acme-bound'] }),
  startIdp(),
]);
const [certificate, second] = await Promise.all([selfSigned(), selfSigned()]);
afterEach(() => idp.setDown(false));
afterAll(() => Promise.all([idp.close(), other.close()]));

const batch = {
  tokens: ['acme-batch', 'acme-bound'].map((subject) => ({ issuer: 'corp', subject })),
  certs: [{ sha256: certificate.sha256 }, { sha256: second.sha256 }],
};
const settings = (corp = {}) => ({
  agents: { ...AGENTS, hr: { ...AGENTS.hr, issuers: ['other'] } },
  issuers: { corp: { ...idp.config, introspection: idp.introspection, ...corp }, other: other.config },
  orgs: { acme: { external: true, callers: { batch } }, ops: { callers: { cron: { keys: hashed('cron-key') } } } },
});
const own = { sub: 'acme-batch', client_id: 'acme-batch' };
const calls = (path: string) => idp.requests.filter((seen) => seen === path).length;
const introspections = () => calls('/token/introspection');

describe.each(['jwt', 'opaque'] as const)('a token (%s)', (format) => {
  test('authenticates its caller with its own scopes, and then from the cache', async () => {
    const { authenticator, requirements } = await rig(settings());
    const request = requestOf({ headers: bearing(await idp.token('acme-batch', { format, scope: 'sales.read' })) });
    const sales = requirements({ card: [[oauth('sales.read')]] });
    const principal = await authenticator.authenticate(request, sales);
    expect(principal).toMatchObject({
      caller: { id: 'acme/batch' },
      credential: 'token:corp',
      claims: { iss: idp.url },
    });
    expect(await authenticator.authenticate(request, sales)).toBe(principal);
  });

  test('gains nothing from a warm cache', async () => {
    const gateway = await rig(settings());
    const token = await idp.token('acme-batch', { format, scope: 'sales.read' });
    const headers = bearing(token);
    expect(await gateway.outcome({ headers })).toBe('acme/batch');
    expect(await gateway.outcome({ headers, card: [[oauth('sales.write')]] })).toBe('missing_scope');
    expect(await gateway.outcome({ headers, agent: 'hr' })).toBe('bad_credential');
    expect(await gateway.outcome({ headers: bearing(token.slice(0, -4)) })).toBe('bad_credential');
    gateway.advance(11 * MINUTE);
    expect((await gateway.refusal({ headers })).message).toMatch(/token expired/);
  });

  test('is refused for another audience or an unknown client', async () => {
    const gateway = await rig(settings());
    const elsewhere = await idp.token('acme-batch', { format, audience: 'https://other.example' });
    expect((await gateway.refusal({ headers: bearing(elsewhere) })).message).toMatch(/another audience/);
    const refusal = await gateway.refusal({ headers: bearing(await idp.token('stranger', { format })) });
    expect(refusal.options.fix).toMatch(/subject: "stranger"/);
    expect(refusal.options.headers?.['www-authenticate']).toMatch(/error="invalid_token"$/);
  });

  test('stays bound to its certificate', async () => {
    const gateway = await rig(settings());
    const headers = bearing(await idp.token('acme-bound', { format, certificate: certificate.pem }));
    expect(await gateway.outcome({ headers, peer: await peerOf(certificate) })).toBe('acme/batch');
    expect((await gateway.refusal({ headers, peer: await peerOf(second) })).message).toMatch(/came with another/);
    expect((await gateway.refusal({ headers })).message).toMatch(/came with none/);
  });

  test('stops with its caller, and with a changed audience', async () => {
    const gateway = await rig(settings());
    const headers = bearing(await idp.token('acme-batch', { format }));
    const stream = await gateway.authenticate({ headers });
    await gateway.reload({
      ...settings(),
      orgs: { acme: { callers: { rest: { tokens: { issuer: 'corp', subject: 'x' } } } } },
    });
    expect((await gateway.recheck(stream))?.reason).toBe('bad_credential');
    await gateway.reload(settings({ audience: 'https://new.example' }));
    expect(await gateway.outcome({ headers })).toBe('bad_credential');
  });
});

describe('a JWT', () => {
  const claims = { ...own, iss: idp.url, aud: AUDIENCE, exp: Math.floor(Date.now() / 1000) + 600 };
  const publicKey = async () => (await (await fetch(`${idp.url}/jwks`)).json()).keys[0];

  test.each([
    ['is unsigned', async () => new UnsecuredJWT(claims).encode()],
    [
      'is an HMAC under the public key',
      async () => {
        const jwk = await publicKey();
        const header = { alg: 'HS256', typ: 'at+jwt', kid: jwk.kid };
        return new SignJWT(claims).setProtectedHeader(header).sign(Buffer.from(JSON.stringify(jwk)));
      },
    ],
    [
      'brings its own key',
      async () => {
        const pair = await generateKeyPair('ES256');
        const header = { alg: 'ES256', typ: 'at+jwt', jwk: await exportJWK(pair.publicKey) };
        return new SignJWT(claims).setProtectedHeader(header).sign(pair.privateKey);
      },
    ],
    ["points at another issuer's keys", () => other.sign(claims, { jku: `${other.url}/jwks` })],
    ['is from an issuer where the client is not registered', () => other.token()],
    ['has no expiry', () => idp.sign({ ...own, exp: undefined })],
    ['has no subject', () => idp.sign({})],
    ['is not valid yet', () => idp.sign({ ...own, nbf: claims.exp })],
    ['is an ID token', () => idp.sign(own, { typ: 'JWT' })],
    ["is a user's", () => idp.sign({ ...own, sub: 'user-1' })],
    ['is that of a user named like the client', () => idp.sign({ ...own, client_id: 'portal' })],
    ['is bound by DPoP', () => idp.sign({ ...own, cnf: { jkt: 'abc' } })],
    ['is garbled', async () => 'eyJ.e30.x'],
  ])('is refused if it %s', async (_, make) => {
    const gateway = await rig(settings());
    expect(await gateway.outcome({ headers: bearing(await make()) })).toBe('bad_credential');
    expect(await gateway.outcome({ headers: bearing(await idp.sign(own)) })).toBe('acme/batch');
  });

  const id = 'acme-batch';
  const keycloak = { typ: 'Bearer', azp: id, sub: 'f3b1', scope: 'profile read', aud: [AUDIENCE, 'account'] };
  test.each([
    [
      'keycloak',
      { ...keycloak, client_id: id, preferred_username: `service-account-${id}` },
      [{ preferred_username: 'kim' }, { typ: 'ID' }],
    ],
    [
      'keycloak',
      { ...keycloak, clientId: id, clientHost: '10.0.0.1' },
      [{ clientId: undefined, clientHost: undefined, sid: 's' }],
    ],
    ['auth0', { sub: `${id}@clients`, azp: id, gty: 'client-credentials', scope: 'read' }, [{ sub: 'auth0|1' }]],
    ['auth0', { sub: `${id}@clients`, client_id: id, scope: 'read' }, [{ sub: 'auth0|1' }]],
    ['okta', { ver: 1, sub: id, cid: id, scp: ['read'] }, [{ uid: '00u1' }, { cid: undefined }]],
    [
      'entra',
      { azp: id, oid: 'o', sub: 'o', roles: ['read'] },
      [{ scp: 'read' }, { sub: 'pairwise' }, { idtyp: 'user' }],
    ],
    ['entra', { appid: id, idtyp: 'app', oid: 'o', sub: 'o', roles: ['read'] }, [{ appid: undefined }]],
    ['generic', { sub: id, scope: 'read' }, [{ nonce: 'n' }, { azp: 'portal' }]],
  ])("in %s's shape passes, unless it is a user's or an ID token (%#)", async (provider, shape, impostors) => {
    const gateway = await rig(settings({ provider }));
    const outcome = async (change: object) => {
      const token = await idp.sign({ ...shape, ...change }, { typ: provider === 'okta' ? undefined : 'JWT' });
      return gateway.outcome({ headers: bearing(token), card: [[oauth('read')]] });
    };
    expect(await outcome({})).toBe('acme/batch');
    for (const change of impostors) expect(await outcome(change)).toBe('bad_credential');
  });

  test('that has expired gets a 401 even at a throttled address, so that its client renews it', async () => {
    const gateway = await rig({ ...settings(), limits: { failedAttempts: 1 } });
    for (const guess of ['a', 'b']) await gateway.outcome({ headers: { 'x-api-key': guess } });
    expect(await gateway.outcome({ headers: bearing(await idp.sign({ ...own, exp: 1 })) })).toBe('bad_credential');
  });
});

describe("an issuer's keys", () => {
  test('are fetched once for a flood of unknown key ids, and follow a rotation', async () => {
    const gateway = await rig(settings());
    const old = bearing(await idp.token());
    expect(await gateway.outcome({ headers: old })).toBe('acme/batch');
    idp.replaceKey();
    gateway.advance(31 * SECOND);

    const before = calls('/jwks');
    const unknown = await Promise.all([1, 2, 3, 4, 5].map((kid) => idp.sign(own, { kid: String(kid) })));
    await Promise.all(unknown.map((token) => gateway.outcome({ headers: bearing(token) })));
    expect(await gateway.outcome({ headers: bearing(await idp.token()) })).toBe('acme/batch');
    expect(await gateway.outcome({ headers: old })).toBe('bad_credential');
    expect(calls('/jwks') - before).toBe(1);
  });

  test('are used through an outage and a reload up to the stale limit, and then the answer is 503', async () => {
    const gateway = await rig(settings());
    const headers = bearing(await idp.sign({ ...own, exp: Math.floor((Date.now() + 3 * HOUR) / SECOND) }));
    idp.setDown(true);
    gateway.advance(30 * MINUTE);
    await gateway.reload(settings());
    expect(await gateway.outcome({ headers })).toBe('acme/batch');
    expect(await gateway.outcome({ headers: bearing(await idp.sign(own, { kid: 'new' })) })).toBe('issuer_unavailable');

    gateway.advance(31 * MINUTE);
    expect(await gateway.outcome({ headers })).toBe('issuer_unavailable');
    expect(await gateway.outcome({ headers: bearing('cron-key') })).toBe('ops/cron');
    idp.setDown(false);
    gateway.advance(MINUTE);
    expect(await gateway.outcome({ headers })).toBe('acme/batch');
  });

  test('are not taken from metadata that names another issuer', async () => {
    const gateway = await rig(settings({ issuer: `${idp.url}/` }));
    const refusal = await gateway.refusal({ headers: bearing(await idp.sign({ ...own, iss: `${idp.url}/` })) });
    expect(refusal.options.detail).toMatch(/names the issuer/);
  });
});

describe('introspection', () => {
  test('is shared by concurrent calls, and is an outage when the issuer is down', async () => {
    const gateway = await rig(settings());
    const [first, next] = await Promise.all([1, 2].map(() => idp.token('acme-batch', { format: 'opaque' })));
    const before = introspections();
    await Promise.all([1, 2, 3].map(() => gateway.authenticate({ headers: bearing(first!) })));
    expect(introspections() - before).toBe(1);
    idp.setDown(true);
    expect(await gateway.outcome({ headers: bearing(first!) })).toBe('acme/batch');
    expect(await gateway.outcome({ headers: bearing(next!) })).toBe('issuer_unavailable');
  });

  test('never sends an issuer what cannot be its token', async () => {
    const [any, prefixed] = [
      await rig(settings()),
      await rig(settings({ introspection: { ...idp.introspection, prefix: 'corp_' } })),
    ];
    const foreign = await other.sign({ iss: 'https://unknown.example' });
    const before = introspections();
    const outcomes = await Promise.all([
      any.outcome({ headers: bearing('a2ag_revoked') }),
      any.outcome({ headers: bearing('for-hr'), agent: 'hr' }),
      any.outcome({ headers: bearing(foreign) }),
      prefixed.outcome({ headers: bearing('else_123') }),
    ]);
    expect(new Set(outcomes)).toEqual(new Set(['bad_credential']));
    expect(introspections()).toBe(before);
  });

  test('is named as the fix when it is not set, or has the wrong secret', async () => {
    const headers = bearing(await idp.token('acme-batch', { format: 'opaque' }));
    const unset = await rig(settings({ introspection: undefined }));
    expect((await unset.refusal({ headers })).options.fix).toMatch(/set issuers\.corp\.introspection/);
    expect((await unset.refusal({ headers: bearing('a2ag_revoked') })).options.fix).toBeUndefined();
    const mistyped = await rig(settings({ introspection: { ...idp.introspection, clientSecret: 'wrong' } }));
    expect((await mistyped.refusal({ headers })).options.fix).toMatch(/clientId and clientSecret/);
  });

  test('still accepts a new token from a throttled address', async () => {
    const gateway = await rig({ ...settings(), limits: { failedAttempts: 1 } });
    await gateway.outcome({ headers: bearing('guess-1') });
    expect(await gateway.outcome({ headers: bearing('guess-2') })).toBe('throttled');
    expect(await gateway.outcome({ headers: bearing(await idp.token('acme-batch', { format: 'opaque' })) })).toBe(
      'acme/batch',
    );
  });

  test('ends a stream whose token was revoked, but not for an outage', async () => {
    const gateway = await rig(settings());
    const token = await idp.token('acme-batch', { format: 'opaque' });
    const stream = await gateway.authenticate({ headers: bearing(token) });
    await idp.revoke(token);
    idp.setDown(true);
    gateway.advance(MINUTE);
    expect(await gateway.outcome({ headers: bearing(token) })).toBe('issuer_unavailable');
    expect(await gateway.recheck(stream)).toBeUndefined();

    idp.setDown(false);
    gateway.advance(MINUTE);
    expect((await gateway.recheck(stream))?.reason).toBe('bad_credential');
  });

  test('ends the stream of a caller that is removed during an outage', async () => {
    const gateway = await rig(settings());
    const stream = await gateway.authenticate({
      headers: bearing(await idp.token('acme-batch', { format: 'opaque' })),
    });
    idp.setDown(true);
    gateway.advance(MINUTE);
    await gateway.reload(settings());
    expect(await gateway.recheck(stream)).toBeUndefined();
    const { orgs } = settings();
    await gateway.reload({
      ...settings(),
      orgs: { ...orgs, acme: { callers: { other: { tokens: { issuer: 'corp', subject: 'other' } } } } },
    });
    expect((await gateway.recheck(stream))?.reason).toBe('issuer_unavailable');
  });

  test('ends a stream once an outage has lasted past the expiry of its token', async () => {
    const gateway = await rig(settings());
    const stream = await gateway.authenticate({
      headers: bearing(await idp.token('acme-batch', { format: 'opaque' })),
    });
    idp.setDown(true);
    gateway.advance(11 * MINUTE);
    expect((await gateway.recheck(stream))?.message).toMatch(/token expired/);
  });

  test('by two issuers needs prefixes that tell their tokens apart', async () => {
    const issuers = {
      ...settings().issuers,
      other: { ...other.config, introspection: { ...other.introspection, prefix: 'o_' } },
    };
    const { problems } = await compile({ issuers });
    expect(problems.errors).toMatchObject([{ message: expect.stringMatching(/from other could be sent to corp/) }]);
  });
});

test('cards list the issuers that each agent trusts', async () => {
  const { authenticator } = await rig(settings());
  expect(authenticator.publishedIssuers('sales', 'acme').map(({ name, tokenUrl }) => [name, tokenUrl])).toEqual([
    ['builtin', 'https://gateway.example/oauth/token'],
    ['partner', undefined],
    ['corp', `${idp.url}/token`],
  ]);
  expect(authenticator.publishedIssuers('hr', 'acme')).toEqual([{ name: 'partner' }]);
});
