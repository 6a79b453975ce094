import { AgentCard } from '@a2a-js/sdk';
import { A2AService } from '@a2a-js/sdk/server/grpc';
import { A2AService as A2AService03 } from 'a2a-sdk-03/server/grpc';
import { expect, it } from 'vitest';
import { decodeCard, encodeCard } from '../../src/cards/proto.ts';
import { BUILTIN, interfaces, PUBLIC, publish, secured } from './fixtures.ts';

const source = secured([{ oauth: ['read'], key: [] }, { token: [] }, { cert: [] }], {
  description: 'Preise für Händler',
  supportedInterfaces: interfaces(['JSONRPC', '1.0']),
  supportsAuthenticatedExtendedCard: true,
  provider: { organization: 'Example', url: 'https://example.com' },
  iconUrl: 'https://example.com/icon.png',
  documentationUrl: 'https://example.com/docs',
  capabilities: {
    streaming: true,
    pushNotifications: true,
    extensions: [{ uri: 'urn:example', description: 'd', required: true, params: { a: [1.5, 'x', { b: false }] } }],
  },
  skills: [
    {
      id: 'price',
      description: 'd',
      tags: ['t'],
      examples: ['e'],
      inputModes: ['i'],
      outputModes: ['o'],
      security: [{ oauth: ['price'] }],
    },
  ],
});
const setup = { gateway: { tls: { cert: 'cert.pem', key: 'key.pem' } } };

it('writes and reads a 1.0 card as the SDK does', async () => {
  const { responseSerialize, responseDeserialize } = A2AService.getExtendedAgentCard;
  const { json } = await publish(source, setup, { issuers: [BUILTIN] });
  const received = responseDeserialize(Buffer.from(encodeCard(json, '1.0')));
  expect(received).toEqual(AgentCard.fromJSON(json));
  expect(decodeCard(responseSerialize(received), '1.0')).toEqual(AgentCard.toJSON(received));
});

it('writes and reads a 0.3 card as the SDK does', async () => {
  const { responseSerialize, responseDeserialize } = A2AService03.getAgentCard;
  const { json } = await publish(source, setup, { issuers: [BUILTIN], format: 'proto-0.3' });
  const received = responseDeserialize(Buffer.from(encodeCard(json, '0.3')));
  expect(received).toMatchObject({
    url: `${PUBLIC}/`,
    protocolVersion: '0.3.0',
    preferredTransport: 'JSONRPC',
    supportsAuthenticatedExtendedCard: true,
    skills: [{ id: 'price', security: [{ schemes: { oauth: { list: ['price'] } } }] }],
  });
  expect(json).toMatchObject(decodeCard(responseSerialize(received), '0.3'));
});

it('leaves out fields that it cannot read', () => {
  const unknownField = [0xa2, 0x06, 1, 0x78];
  expect(decodeCard(Buffer.from([...encodeCard({ name: 'Sales' }, '1.0'), ...unknownField]), '1.0')).toEqual({
    name: 'Sales',
  });
});
