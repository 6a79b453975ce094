import { once } from 'node:events';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { createLocalJWKSet, decodeJwt, jwtVerify } from 'jose';
import * as openid from 'openid-client';
import { Agent, fetch } from 'undici';
import { describe, expect, onTestFinished, test } from 'vitest';
import { capturePeer } from '../../src/authn/peer.ts';
import { DAY, MINUTE } from '../../src/core/clock.ts';
import { IdentityTokens } from '../../src/issuer/identity.ts';
import {
  AGENTS,
  bearing,
  hashed,
  keyIn,
  memoryRecords,
  oauth,
  PUBLIC_URL,
  peerOf,
  requestOf,
  rig,
  type Sent,
} from '../authn/rig.ts';
import { Authority, selfSigned } from '../support/pki.ts';

const SECRET = 'a2as_s3cr+t:/ %&é';
const [certificate, opsCertificate] = await Promise.all([selfSigned(), selfSigned()]);
const nightly = { secrets: [hashed(SECRET)], certs: [{ sha256: certificate.sha256 }], scopes: ['read', 'write'] };
const settings = (entry: object = nightly) => ({
  orgs: {
    acme: { external: true, callers: { nightly: entry } },
    ops: { callers: { cron: { certs: { sha256: opsCertificate.sha256 } } } },
  },
});
const bySecret = { client_id: 'acme/nightly', client_secret: SECRET };
const basic = { authorization: `Basic ${btoa(`acme%2Fnightly:${encodeURIComponent(SECRET)}`)}` };

type Gateway = Awaited<ReturnType<typeof rig>>;

async function ask(
  { issuer, authenticator }: Gateway,
  form: Record<string, string> = bySecret,
  sent: Sent = {},
  tail = '',
) {
  const headers = { 'content-type': 'application/x-www-form-urlencoded', ...sent.headers };
  const body = new URLSearchParams({ grant_type: 'client_credentials', ...form }).toString() + tail;
  const reply = await issuer.token(requestOf({ ...sent, headers }), Buffer.from(body), authenticator);
  return { ...reply, token: (reply.body as { access_token: string }).access_token };
}

async function listen(path: string) {
  const ca = await Authority.create();
  const { cert, key } = await ca.server();
  const server = createServer({ cert, key, requestCert: true, rejectUnauthorized: false });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const publicUrl = `https://127.0.0.1:${(server.address() as AddressInfo).port}${path}`;
  const gateway = await rig({ ...settings(), publicUrl });
  server.on('request', async (incoming, response) => {
    const sent = { headers: incoming.headers as Record<string, string>, peer: capturePeer(incoming.socket) };
    const reply =
      incoming.url === `${path}/oauth/token`
        ? await gateway.issuer.token(requestOf(sent), await buffer(incoming), gateway.authenticator)
        : {
            status: 200,
            body: gateway.issuer.wellKnown(incoming.url!) ?? {
              caller: await gateway.outcome({ ...sent, card: [[oauth('read')]] }),
            },
          };
    response.writeHead(reply.status, { 'content-type': 'application/json' }).end(JSON.stringify(reply.body));
  });
  return { publicUrl, ca: ca.pem };
}

describe.each([
  ['', 'oidc'],
  ['/a2a', 'oidc'],
  ['/a2a', 'oauth2'],
] as const)('openid-client, under the path "%s" with %s discovery,', (path, algorithm) => {
  test.each([
    ['client_secret_basic', openid.ClientSecretBasic(SECRET), {}],
    ['client_secret_post', openid.ClientSecretPost(SECRET), {}],
    ['tls_client_auth', openid.TlsClientAuth(), certificate],
  ])('gets and uses a token by %s', async (_, method, client) => {
    const { publicUrl, ca } = await listen(path);
    const dispatcher = new Agent({ connect: { ca, ...client } });
    const options = { algorithm, [openid.customFetch]: (url, init) => fetch(url, { ...init, dispatcher }) };
    const config = await openid.discovery(new URL(publicUrl), 'acme/nightly', undefined, method, options);
    const { access_token } = await openid.clientCredentialsGrant(config, { scope: 'read' });
    const reply = await openid.fetchProtectedResource(
      config,
      access_token,
      new URL(`${publicUrl}/agents/sales`),
      'POST',
    );
    expect(await reply.json()).toEqual({ caller: 'acme/nightly' });
  });
});

describe('the token endpoint', () => {
  test('issues an RFC 9068 token that verifies against the JWKS', async () => {
    const gateway = await rig(settings());
    const { token, headers, body, caller } = await ask(gateway);
    const expected = { typ: 'at+jwt', issuer: PUBLIC_URL, audience: PUBLIC_URL, requiredClaims: ['jti', 'iat', 'exp'] };
    const { payload } = await jwtVerify(token, createLocalJWKSet(gateway.keys.jwks()), expected);
    expect(payload).toMatchObject({ sub: 'acme/nightly', client_id: 'acme/nightly', scope: 'read write' });
    expect(JSON.stringify(payload)).not.toContain(hashed(SECRET).sha256);
    expect({ headers, body, caller }).toMatchObject({
      headers: { 'cache-control': 'no-store' },
      body: { token_type: 'Bearer', expires_in: 600 },
      caller: 'acme/nightly',
    });
  });

  test.each([
    ['invalid_scope', { ...bySecret, scope: 'read admin' }, {}, ''],
    ['invalid_target', { ...bySecret, resource: `${PUBLIC_URL}/agents/constructor` }, {}, ''],
    ['unsupported_grant_type', { ...bySecret, grant_type: 'password' }, {}, ''],
    ['invalid_request', bySecret, basic, ''],
    ['invalid_request', { client_id: 'ops/cron' }, basic, ''],
    ['invalid_request', bySecret, {}, '&scope=read&scope=write'],
    ['invalid_request', bySecret, { 'content-type': 'application/json' }, ''],
    ['invalid_client', { client_id: 'acme/nightly' }, {}, ''],
    ['invalid_client', { ...bySecret, client_id: 'ops/cron' }, {}, ''],
  ])('answers %s (%#)', async (error, form, headers, tail) => {
    const reply = await ask(await rig(settings()), form, { headers }, tail);
    expect(reply).toMatchObject({ status: error === 'invalid_client' ? 401 : 400, body: { error }, token: undefined });
  });

  test('answers an unknown client and a wrong secret alike, then throttles them but not a valid client', async () => {
    const gateway = await rig({ ...settings(), limits: { failedAttempts: 2 } });
    const wrong = { ...bySecret, client_secret: 'x' };
    const answerTo = async (form: typeof wrong) => ({
      ...(await ask(gateway, form)),
      cause: 'for the audit log alone',
    });
    expect(await answerTo({ ...wrong, client_id: 'no/one' })).toEqual(await answerTo(wrong));
    expect(await ask(gateway, wrong)).toMatchObject({ status: 429, headers: { 'retry-after': expect.any(String) } });
    expect((await ask(gateway)).status).toBe(200);
  });

  test("refuses a certificate that is not the client's", async () => {
    const gateway = await rig(settings());
    const peer = await peerOf(opsCertificate);
    expect((await ask(gateway, bySecret, { peer })).status).toBe(401);
    expect((await ask(gateway, { client_id: 'acme/nightly' }, { peer })).status).toBe(401);
  });
});

describe('an issued token', () => {
  test('is bound to the certificate that was sent, and is revoked with it', async () => {
    const gateway = await rig(settings());
    const peer = await peerOf(certificate);
    const tokens = [
      await ask(gateway, bySecret, { peer }),
      await ask(gateway, { client_id: 'acme/nightly' }, { peer }),
    ];
    for (const { token } of tokens) {
      expect(await gateway.outcome({ headers: bearing(token), peer })).toBe('acme/nightly');
      expect(await gateway.outcome({ headers: bearing(token) })).toBe('bad_credential');
    }
    await gateway.reload(settings({ ...nightly, certs: [] }));
    for (const { token } of tokens)
      expect(await gateway.outcome({ headers: bearing(token), peer })).toBe('bad_credential');
  });

  test('is revoked with its secret, and loses the scopes that its caller loses', async () => {
    const gateway = await rig(settings());
    const headers = bearing((await ask(gateway)).token);
    const stream = await gateway.authenticate({ headers });
    await gateway.reload(settings({ ...nightly, scopes: ['read', 'admin'] }));
    expect((await gateway.authenticate({ headers })).scopes).toEqual(new Set(['read']));
    expect((await gateway.recheck(stream))?.reason).toBe('missing_scope');
    await gateway.reload(settings({ ...nightly, secrets: [hashed('rotated')] }));
    expect((await gateway.refusal({ headers })).message).toMatch(/revoked/);
  });

  test('expires, on open streams too', async () => {
    const gateway = await rig(settings());
    const headers = bearing((await ask(gateway)).token);
    const stream = await gateway.authenticate({ headers });
    gateway.advance(10 * MINUTE);
    expect((await gateway.recheck(stream))?.message).toMatch(/token expired/);
    expect(await gateway.outcome({ headers })).toBe('bad_credential');
  });

  test('replaces a key, but only at the agents it is for and that trust the issuer', async () => {
    const gateway = await rig(settings());
    const headers = bearing((await ask(gateway, { ...bySecret, resource: `${PUBLIC_URL}/agents/sales/` })).token);
    expect(await gateway.outcome({ headers, card: [[keyIn('header', 'X-API-Key')]] })).toBe('acme/nightly');
    expect(await gateway.outcome({ headers, agent: 'hr' })).toBe('bad_credential');
    await gateway.reload({ ...settings(), agents: { sales: { ...AGENTS.sales, issuers: [] } } });
    expect(await gateway.outcome({ headers })).toBe('bad_credential');
  });

  test('works on another replica and across a key rotation, but not on another gateway or once altered', async () => {
    const records = memoryRecords();
    const [first, second] = [await rig(settings(), {}, records), await rig(settings(), {}, records)];
    first.advance(30 * DAY - MINUTE);
    second.advance(30 * DAY + MINUTE);
    await second.keys.refresh();
    const { token } = await ask(first);
    expect(second.keys.current().kid).not.toBe(first.keys.current().kid);
    expect(await second.outcome({ headers: bearing(token) })).toBe('acme/nightly');
    expect(await first.outcome({ headers: bearing((await ask(second)).token) })).toBe('acme/nightly');

    const altered = Buffer.from(JSON.stringify({ ...decodeJwt(token), scope: 'read' })).toString('base64url');
    expect(await first.outcome({ headers: bearing(token.replace(/\..*\./, `.${altered}.`)) })).toBe('bad_credential');
    expect(await (await rig(settings())).outcome({ headers: bearing(token) })).toBe('bad_credential');
  });
});

test('resource metadata is found wherever clients look for it', async () => {
  const publicUrl = `${PUBLIC_URL}/a2a`;
  const { issuer } = await rig({ ...settings(), publicUrl });
  const name = '/.well-known/oauth-protected-resource';
  for (const path of [`${name}/a2a/agents/sales`, `/a2a${name}/agents/sales`, `${name}/agents/sales`]) {
    expect(issuer.wellKnown(path)).toMatchObject({
      resource: `${publicUrl}/agents/sales`,
      authorization_servers: [publicUrl],
    });
  }
  expect(issuer.wellKnown(`${name}/agents/unknown`)).toBeUndefined();
  expect(issuer.wellKnown('/a2a/agents/sales/.well-known/jwks.json')).toBeUndefined();
});

test('the identity token names the caller to one agent, is reused, and is no credential', async () => {
  const gateway = await rig(settings());
  const identities = new IdentityTokens(gateway.keys, gateway.clock);
  const peer = await peerOf(certificate);
  const principal = await gateway.authenticate({ peer });
  const tokenFor = (skill?: string) => identities.tokenFor(PUBLIC_URL, principal, 'sales', skill);
  const token = await tokenFor('quote');

  const expected = { typ: 'a2a-identity+jwt', issuer: PUBLIC_URL, audience: 'sales' };
  const { payload } = await jwtVerify(token, createLocalJWKSet(gateway.keys.jwks()), expected);
  expect(payload).toMatchObject({ sub: 'acme/nightly', org: 'acme', skill: 'quote', scope: 'read write' });
  expect(decodeJwt(await tokenFor()).skill).toBeUndefined();
  expect(await tokenFor('quote')).toBe(token);
  expect(await gateway.outcome({ headers: bearing(token), peer })).toBe('bad_credential');
  gateway.advance(4 * MINUTE);
  expect(await tokenFor('quote')).not.toBe(token);
});
