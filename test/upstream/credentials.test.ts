import { createServer } from 'node:http';
import type { TLSSocket } from 'node:tls';
import Provider from 'oidc-provider';
import { describe, expect, test } from 'vitest';
import { MINUTE } from '../../src/core/clock.ts';
import { Authority } from '../support/pki.ts';
import { call, callsInTurn, listen, serve, upstreamFor } from './harness.ts';

const upstreamAuth = { header: 'X-API-Key', value: 'marker-secret' };
const echoHeaders = () => serve((request, reply) => reply.end(JSON.stringify(request.headers)));

describe('a fixed header', () => {
  test("replaces the caller's in every spelling", async () => {
    const upstream = await upstreamFor({ upstream: (await echoHeaders()).url, upstreamAuth });
    const { body } = await call(upstream, { headers: ['x-api-key', 'theirs', 'x_api_key', 'theirs'] });
    expect(JSON.parse(body)['x-api-key']).toBe('marker-secret');
    expect(body).not.toContain('theirs');
  });

  test("the agent's 401 is the gateway's fault, unless the credential was the caller's", async () => {
    const { url } = await serve((_, reply) => reply.writeHead(401).end('marker-secret is wrong'));
    const outcome = await call(await upstreamFor({ upstream: url, upstreamAuth }));
    expect(outcome).toMatchObject({ body: '', refusal: { reason: 'agent_rejected_gateway' } });
    expect(outcome.refusal?.options.fix).toContain('agents.sales.upstreamAuth');
    expect(await call(await upstreamFor({ upstream: url, upstreamAuth: 'passthrough' }))).toMatchObject({
      status: 401,
    });
  });

  test('is sent only to the upstream and the card URL', async () => {
    const [agent, other] = [await echoHeaders(), await echoHeaders()];
    const upstream = await upstreamFor({ upstream: agent.url, card: `${other.url}/card`, upstreamAuth });
    const shown = async (url: string) => (await upstream.fetch(url, {})).body.includes('marker-secret');
    const urls = ['/card', `${agent.url}/card`, `${other.url}/card`, `${other.url}/elsewhere`];
    expect(await Promise.all(urls.map(shown))).toEqual([true, true, true, false]);
  });
});

test('a fetch is bounded, and follows no redirect', async () => {
  const agent = await serve((request, reply) => {
    if (request.url === '/moved') reply.writeHead(302, { location: '/big' }).end();
    if (request.url === '/big') reply.end(Buffer.alloc(5 * 2 ** 20));
  });
  const upstream = await upstreamFor({ upstream: agent.url });
  expect(await upstream.fetch('/moved')).toMatchObject({ status: 302 });
  await expect(upstream.fetch('/big')).rejects.toMatchObject({
    options: { detail: expect.stringContaining('max size') },
  });
  const hasty = await upstreamFor({ upstream: agent.url }, { timeouts: { reply: '20ms' } });
  await expect(hasty.fetch('/silent')).rejects.toMatchObject({
    options: { detail: expect.stringContaining('no reply') },
  });
});

describe('client_credentials', () => {
  const client = { clientId: 'gateway', clientSecret: 'marker secret:+%' };

  async function setUp(overrides: { clientAuth?: string; clientSecret?: string } = {}) {
    const server = createServer();
    const issuer = `http://127.0.0.1:${await listen(server)}`;
    const provider = new Provider(issuer, {
      clients: [
        {
          client_id: client.clientId,
          client_secret: client.clientSecret,
          token_endpoint_auth_method: `client_secret_${overrides.clientAuth ?? 'basic'}`,
          grant_types: ['client_credentials'],
          redirect_uris: [],
          response_types: [],
        },
      ],
      scopes: ['sales'],
      ttl: { ClientCredentials: 600 },
      features: { clientCredentials: { enabled: true }, devInteractions: { enabled: false } },
    });
    const state = { now: Date.now(), asked: 0 };
    server.on('request', provider.callback()).on('request', () => state.asked++);
    const agent = await serve((request, reply) =>
      reply.writeHead(request.url === '/reject' ? 401 : 200).end(request.headers.authorization?.replace('Bearer ', '')),
    );
    const auth = { tokenUrl: `${issuer}/token`, scopes: ['sales'], ...client, ...overrides };
    const upstream = await upstreamFor({ upstream: agent.url, upstreamAuth: auth }, { clock: () => state.now });
    return { upstream, provider, agent, state, server };
  }

  test.each(['basic', 'post'])('calls share one token, got with %s', async (clientAuth) => {
    const { upstream, provider, state } = await setUp({ clientAuth });
    const [first, second] = await Promise.all([call(upstream), call(upstream)]);
    expect([second.body, state.asked]).toEqual([first.body, 1]);
    expect(await provider.ClientCredentials.find(first.body)).toMatchObject({ clientId: 'gateway', scope: 'sales' });
  });

  test('a token is renewed before it expires, and after the agent rejects it', async () => {
    const { upstream, state } = await setUp();
    const token = async () => (await call(upstream)).body;
    const first = await token();
    state.now += 8 * MINUTE;
    expect(await token()).toBe(first);
    await expect.poll(token).not.toBe(first);
    const second = await token();
    state.now += MINUTE;
    await call(upstream, { path: '/reject' });
    expect(await token()).not.toBe(second);
  });

  test('a wrong secret is 502 with its cause, and is not tried again for each call', async () => {
    const { upstream, agent, state } = await setUp({ clientSecret: 'marker wrong' });
    const outcomes = await callsInTurn(upstream, 3);
    const refusal = {
      reason: 'agent_rejected_gateway',
      options: { detail: expect.stringContaining('invalid_client') },
    };
    expect(outcomes).toMatchObject(Array.from({ length: 3 }, () => ({ sent: false, refusal })));
    expect([state.asked, agent.requests.all]).toEqual([1, []]);
    expect(JSON.stringify([outcomes, upstream.logged.all])).not.toContain('marker');
  });

  test('an issuer outage is 503, once the token has run out', async () => {
    const { upstream, state, server } = await setUp();
    await call(upstream);
    server.close();
    state.now += 8 * MINUTE;
    expect(await call(upstream)).toMatchObject({ status: 200 });
    state.now += 2 * MINUTE;
    expect(await call(upstream)).toMatchObject({ refusal: { reason: 'issuer_unavailable' } });
  });
});

describe('TLS', async () => {
  const ca = await Authority.create();
  const [server, client] = [await ca.server({ san: ['agent.test'] }), await ca.client({ cn: 'gateway' })];
  const files = { 'ca.pem': ca.pem, 'cert.pem': client.cert, 'key.pem': client.key };
  const mutual = { ca: 'ca.pem', cert: 'cert.pem', key: 'key.pem' };

  async function callWith(host: string, upstreamTls: object) {
    const tls = { cert: server.cert, key: server.key, ca: ca.pem, requestCert: true };
    const { port } = await serve(
      (request, reply) => {
        const socket = request.socket as TLSSocket;
        reply.end(`${socket.servername} ${String(socket.getPeerCertificate().subject.CN)}`);
      },
      { tls },
    );
    const resolver = async () => ['127.0.0.1'];
    return call(await upstreamFor({ upstream: `https://${host}:${port}`, upstreamTls }, { files, resolver }));
  }

  test("uses the URL's name or serverName, and presents the client certificate", async () => {
    expect((await callWith('agent.test', mutual)).body).toBe('agent.test gateway');
    expect((await callWith('127.0.0.1', { ...mutual, serverName: 'agent.test' })).body).toBe('agent.test gateway');
  });

  test.each([
    ['another name', 'other.test', mutual, 'upstreamTls.serverName'],
    ['an address that the certificate lacks', '127.0.0.1', mutual, 'upstreamTls.serverName'],
    ['an unknown authority', 'agent.test', {}, 'upstreamTls.ca'],
  ])('%s stops the call, and the operator is told the setting', async (_, host, upstreamTls, setting) => {
    const refusal = { reason: 'agent_unreachable', options: { fix: expect.stringContaining(setting) } };
    expect(await callWith(host, upstreamTls)).toMatchObject({ sent: false, refusal });
  });
});
