import { describe, expect, it } from 'vitest';
import { parseCard } from '../../src/cards/parse.ts';
import { cardFormatFor } from '../../src/cards/publish.ts';
import { AGENT, BUILTIN, cardWith, interfaces, PUBLIC, publish, secured, setUp } from './fixtures.ts';

const CORP = { name: 'corp', tokenUrl: 'https://idp.example/token' };
const TLS = { tls: { cert: 'cert.pem', key: 'key.pem' } };
const EXTERNAL = { ...TLS, orgs: { acme: { external: true } } };

describe('endpoints', () => {
  const everywhere = cardWith({
    additionalInterfaces: [
      { url: `${AGENT}/json`, transport: 'HTTP+JSON' },
      { url: 'sales.internal:50051', transport: 'GRPC' },
      { url: 'ws://sales.internal/ws', transport: 'WEBSOCKET' },
    ],
    supportedInterfaces: interfaces(['JSONRPC', '0.3'], ['JSONRPC', '1.0']),
  });

  it('rewrites or removes every entry, and lists 1.0 first', async () => {
    const { json, text } = await publish(everywhere);
    expect(text).not.toContain('sales.internal');
    expect(json.url).toBe(`${PUBLIC}/`);
    expect(json.supportedInterfaces).toEqual(
      interfaces(
        ['JSONRPC', '1.0', `${PUBLIC}/`],
        ['JSONRPC', '0.3', `${PUBLIC}/`],
        ['HTTP+JSON', '0.3', `${PUBLIC}/rest`],
      ),
    );
  });

  it('offers 0.3 clients nothing when the agent speaks only 1.0', async () => {
    const supportedInterfaces = [{ url: AGENT, protocolBinding: 'JSONRPC', protocolVersion: '1.0', tenant: 't1' }];
    const { json } = await publish(cardWith({ url: null, supportedInterfaces }));
    expect(json).not.toHaveProperty('url');
    expect(json.supportedInterfaces).toEqual([{ ...supportedInterfaces[0], url: `${PUBLIC}/` }]);
  });

  it.each([
    [{ grpc: { listen: '127.0.0.1:8444', publicAddress: 'grpc.example:443' } }, 'grpc.example:443'],
    [{ grpc: { listen: '127.0.0.1:8444' }, host: 'sales.example' }, 'gw.example:8444'],
    [{ host: 'sales.example' }, 'sales.example:443'],
  ])('publishes gRPC for %j at %s', async (agent, url) => {
    expect((await publish(everywhere, { agent })).json.additionalInterfaces).toContainEqual({ url, transport: 'GRPC' });
  });

  it("names the agent's own host when asked there", async () => {
    const { json } = await publish(cardWith(), { agent: { host: 'sales.example' } }, { viaHost: true });
    expect(json.url).toBe('https://sales.example/');
  });

  it('takes nothing but descriptions from an extended card', async () => {
    const card = parseCard(secured([{ key: [] }]), setUp());
    const extended = secured([{}], {
      url: 'http://vip.internal/',
      x: 'http://vip.internal/x',
      skills: [{ id: 'more' }],
    });
    const { json, text } = await publish(extended, {}, { card });
    expect(json).toMatchObject({ url: `${PUBLIC}/`, security: [{ key: [] }], skills: [{ id: 'more' }] });
    expect(text).not.toContain('vip.internal');
  });
});

describe("the agent's addresses", () => {
  it('are rewritten under a declared route and dropped elsewhere, while vendor fields stay', async () => {
    const source = cardWith({
      description: `See ${AGENT}/docs or sales.internal:9999 for sales at 10:30, version 0.3.0`,
      iconUrl: `${AGENT}/files/icon.png?v=2`,
      documentationUrl: `${AGENT}/docs`,
      provider: { organization: 'Example', url: AGENT },
      capabilities: {
        extensions: [{ uri: 'https://ext.example/v1', params: { jwks: `${AGENT}/jwks.json`, at: AGENT } }],
      },
      'x-vendor': {
        keep: [null, 1, 'https://other.example/a'],
        drop: ['http://localhost:9999', 'SALES.internal', `${AGENT}/files/../admin`],
        viewer: `https://viewer.example/?url=${encodeURIComponent(AGENT)}`,
        [AGENT]: true,
      },
    });
    const routes = ['/files/*', '/jwks.json'].map((path) => ({ path, public: true }));
    const { json } = await publish(source, { agent: { routes } });
    expect(json.description).toBe('See [address removed] or [address removed] for sales at 10:30, version 0.3.0');
    expect(json.iconUrl).toBe(`${PUBLIC}/files/icon.png?v=2`);
    expect(json).not.toHaveProperty('documentationUrl');
    expect(json.provider).toEqual({ organization: 'Example', url: PUBLIC });
    expect(json.capabilities.extensions[0].params).toEqual({ jwks: `${PUBLIC}/jwks.json` });
    expect(json['x-vendor']).toEqual({ keep: [null, 1, 'https://other.example/a'], drop: [] });
  });

  it("are told from the gateway's on a shared host", async () => {
    const source = cardWith({
      url: 'http://localhost:9999',
      a: 'http://localhost:9999/a',
      b: 'https://localhost:8443/b',
    });
    const { json } = await publish(source, { gateway: { publicUrl: 'https://localhost:8443' } });
    expect([json.a, json.b]).toEqual([undefined, 'https://localhost:8443/b']);
  });

  it("stay in an extension's name only if they are public", async () => {
    const extensions = ['https://sales.example/ext', `${AGENT}/ext`].map((uri) => ({ uri }));
    const { json } = await publish(cardWith({ url: 'https://sales.example/', capabilities: { extensions } }));
    expect(json.capabilities.extensions).toEqual([{ uri: 'https://sales.example/ext' }]);
  });
});

describe('security', () => {
  it('says what a card that declares nothing needs, with certificates only where they can be seen', async () => {
    expect((await publish(cardWith())).json.security).toEqual([{ apiKey: [] }, { bearer: [] }]);
    expect((await publish(secured([{}]), { gateway: TLS }, { issuers: [BUILTIN] })).json.security).toEqual([
      { apiKey: [] },
      { bearer: [] },
      { 'oauth2-builtin': [] },
      { mutualTls: [] },
    ]);
  });

  it('is optional only where a rule names anonymous and nothing is required', async () => {
    const policy = { rules: [{ name: 'open', allow: 'send', callers: 'anonymous' }] };
    expect((await publish(cardWith(), { policy })).json.security).toContainEqual({});
    expect((await publish(secured([{ key: [] }]), { policy })).json.security).toEqual([{ key: [] }]);
  });

  it("has an alternative for each issuer, and never the card's token URL", async () => {
    const { json, text } = await publish(secured([{ oauth: ['read'], key: [] }]), {}, { issuers: [BUILTIN, CORP] });
    expect(json.security).toEqual([
      { oauth: ['read'], key: [] },
      { 'oauth-corp': ['read'], key: [] },
    ]);
    const flows = ['oauth', 'oauth-corp'].map((name) => json.securitySchemes[name].flows.clientCredentials);
    expect(flows).toEqual([BUILTIN, CORP].map(({ tokenUrl }) => ({ tokenUrl, scopes: { read: 'read' } })));
    expect(text).not.toContain('idp.agent.example');
  });

  it('asks for a bearer token while no issuer is known', async () => {
    expect((await publish(secured([{ oauth: [] }]))).json.securitySchemes.oauth).toMatchObject({
      type: 'http',
      scheme: 'bearer',
    });
  });

  it('lists the replacements for a key, on skills too, only if an org is external', async () => {
    const source = secured([{ key: [] }], { skills: [{ id: 'price', security: [{ key: ['price'] }] }] });
    expect((await publish(source, { gateway: TLS }, { issuers: [CORP] })).json.security).toEqual([{ key: [] }]);
    const { json } = await publish(source, { gateway: EXTERNAL }, { issuers: [CORP] });
    expect(json.security).toEqual([{ key: [] }, { 'oauth2-corp': [] }, { mutualTls: [] }]);
    expect(json.skills[0].security).toEqual([
      { key: ['price'] },
      { 'oauth2-corp': ['price'] },
      { mutualTls: ['price'] },
    ]);
  });

  it('lets no certificate replace the key that must come with it', async () => {
    const { json } = await publish(secured([{ key: [], cert: [] }]), { gateway: EXTERNAL }, { issuers: [CORP] });
    expect(json.security).toEqual([
      { key: [], cert: [] },
      { 'oauth2-corp': [], cert: [] },
    ]);
  });

  it('drops what cannot be met, but never looks open', async () => {
    expect((await publish(secured([{ basic: [] }, { cert: [] }, { key: [] }]))).json.security).toEqual([{ key: [] }]);
    expect((await publish(secured([{ basic: [] }]))).json.security).toEqual([{ basic: [] }]);
  });

  it("replaces a 0.1 authentication block with the gateway's", async () => {
    const authentication = { schemes: ['OAuth2'], credentials: '{"tokenUrl":"https://idp.agent.example/token"}' };
    expect((await publish(cardWith({ authentication }), {}, { issuers: [CORP] })).json.authentication).toEqual({
      schemes: ['OAuth2'],
      credentials: JSON.stringify({ tokenUrl: CORP.tokenUrl }),
    });
  });

  it.each([
    ['node', { list: ['read'] }],
    ['Go-http-client/2.0', ['read']],
  ])('writes scopes as %s reads them', async (userAgent, oauth) => {
    const { json } = await publish(secured([{ oauth: ['read'] }]), {}, { format: cardFormatFor(userAgent) });
    expect(json.securityRequirements).toEqual([{ schemes: { oauth } }]);
  });
});

it('shows only the given skills, and no scope of the others', async () => {
  const source = secured([{ key: [] }], {
    skills: [{ id: 'price' }, { id: 'refund', security: [{ oauth: ['refunds'] }] }],
  });
  const some = await publish(source, {}, { issuers: [CORP], skills: new Set(['price']) });
  expect(some.text).not.toContain('refund');
  expect(some.etag).not.toBe((await publish(source, {}, { issuers: [CORP] })).etag);
});

it('gives an untidy card the fields that typed clients require', async () => {
  const source = {
    name: 'Echo',
    capabilities: ['streaming'],
    default_input_modes: ['text'],
    provider: null,
    skills: [{ name: 'echo' }],
  };
  const { json } = await publish(source);
  expect(json).toMatchObject({
    description: '',
    version: '',
    capabilities: { streaming: true },
    defaultInputModes: ['text'],
    defaultOutputModes: ['text/plain'],
    skills: [{ id: 'echo', name: 'echo', description: '', tags: [] }],
  });
  expect(Object.keys(json).filter((name) => ['provider', 'default_input_modes'].includes(name))).toEqual([]);
});
