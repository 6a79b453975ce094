import { generateKeyPairSync } from 'node:crypto';
import { AgentCard, verifyAgentCardSignature } from '@a2a-js/sdk';
import { ClientFactory, JsonRpcTransportFactory } from '@a2a-js/sdk/client';
import { A2AClient as Client02 } from 'a2a-sdk-02/client';
import { ClientFactory as ClientFactory03 } from 'a2a-sdk-03/client';
import { describe, expect, it, vi } from 'vitest';
import { BUILTIN, interfaces, listen, publish, secured } from './fixtures.ts';

const source = secured([{ oauth: ['read'] }, { key: [] }], {
  description: 'Preise für Händler',
  supportedInterfaces: interfaces(['JSONRPC', '0.3'], ['JSONRPC', '1.0'], ['HTTP+JSON', '0.3']),
  supportsAuthenticatedExtendedCard: true,
  capabilities: {
    streaming: false,
    extensions: [{ uri: 'urn:example', required: false, params: { max: 3, off: false } }],
  },
  skills: [{ id: 'price', security: [{ oauth: ['price'] }] }],
  signatures: [{ protected: 'e30', signature: 'the-agents-own' }],
  'x-vendor': true,
});

/** Serves the card as the gateway would, and as the answer to any call. */
async function serveCard(card = source) {
  const calls: string[] = [];
  const { url } = await listen(async (request, response) => {
    const format = request.url?.endsWith('/v1/card') ? 'proto-0.3' : 'json';
    const view = { issuers: [BUILTIN], legacy: request.url?.endsWith('/agent.json') ?? false, format } as const;
    const { json } = await publish(card, { gateway: { publicUrl: url } }, view);
    response.setHeader('content-type', 'application/json');
    if (request.method === 'GET') return void response.end(JSON.stringify(json));
    const { id, method } = JSON.parse(Buffer.concat(await request.toArray()).toString());
    calls.push(`${request.url} ${method}`);
    response.end(JSON.stringify({ jsonrpc: '2.0', id, result: json }));
  });
  return { base: `${url}/agents/sales/`, calls };
}

describe('official clients', () => {
  it('0.2 is sent to an endpoint of its own', async () => {
    const { base, calls } = await serveCard();
    await new Client02(base).getTask({ id: 't' });
    expect(calls).toEqual(['/agents/sales/v0.2/ tasks/get']);
  });

  it.each(['agent-card.json', 'agent.json'])('0.3 reads %s and the extended card', async (name) => {
    const { base, calls } = await serveCard();
    const card = await (await new ClientFactory03().createFromUrl(base, `.well-known/${name}`)).getAgentCard();
    expect(calls).toEqual(['/agents/sales/ agent/getAuthenticatedExtendedCard']);
    expect(card.securitySchemes).toMatchObject({ key: { type: 'apiKey', in: 'header', name: 'X-Key' } });
  });

  it('0.3 reads the extended card over REST', async () => {
    const { base } = await serveCard();
    const factory = new ClientFactory03({ ...new ClientFactory03().options, preferredTransports: ['HTTP+JSON'] });
    expect(await (await factory.createFromUrl(base)).getAgentCard()).toMatchObject({
      url: base,
      security: [{ oauth: ['read'] }, { key: [] }],
      securitySchemes: { oauth: { type: 'oauth2', flows: { clientCredentials: { tokenUrl: BUILTIN.tokenUrl } } } },
    });
  });

  it('1.0 reads the card and the extended card', async () => {
    const { base, calls } = await serveCard();
    const card = await (await new ClientFactory().createFromUrl(base)).getAgentCard();
    expect(calls).toEqual(['/agents/sales/ GetExtendedAgentCard']);
    expect(card.securityRequirements[0]).toEqual({ schemes: { oauth: { list: ['read'] } } });
    expect(card.securitySchemes.key?.scheme).toMatchObject({ value: { location: 'header', name: 'X-Key' } });
  });

  it('1.0 in compatible mode speaks 0.3 to an agent that knows no other', async () => {
    const { base, calls } = await serveCard({ ...source, supportedInterfaces: undefined });
    const factory = new ClientFactory({
      transports: [new JsonRpcTransportFactory({ legacyCompat: { enabled: true } })],
    });
    const card = await (await factory.createFromUrl(base)).getAgentCard();
    expect(calls).toEqual(['/agents/sales/ agent/getAuthenticatedExtendedCard']);
    expect(card.skills).toMatchObject([{ id: 'price' }]);
  });
});

describe("the gateway's signature", () => {
  const ec = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const rsa = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const signed = (alg: string, { privateKey }: typeof ec) =>
    publish(source, {}, { issuers: [BUILTIN], key: { kid: 'k1', alg, privateKey } });

  it.each([
    ['ES256', ec],
    ['RS256', rsa],
    ['PS256', rsa],
    ['EdDSA', generateKeyPairSync('ed25519')],
  ])('verifies in the JS SDK with %s, until an endpoint is changed', async (alg, pair) => {
    vi.spyOn(console, 'debug').mockReturnValue();
    const retrieve = vi.fn(async () => pair.publicKey);
    const verify = verifyAgentCardSignature(retrieve);
    const { json } = await signed(alg, pair);
    await verify(json);
    await verify(AgentCard.toJSON(AgentCard.fromJSON(json)) as AgentCard);
    expect(retrieve).toHaveBeenCalledWith('k1', 'https://gw.example/.well-known/jwks.json');
    json.supportedInterfaces[0].url = 'https://other.example/';
    await expect(verify(json)).rejects.toThrow('No valid signatures');
  });

  it("takes the place of the agent's, and leaves the ETag the same on every replica", async () => {
    expect((await publish(source)).json).not.toHaveProperty('signatures');
    expect((await signed('ES256', ec)).text).not.toContain('the-agents-own');
    expect((await signed('ES256', ec)).etag).toBe((await signed('ES256', ec)).etag);
  });
});
