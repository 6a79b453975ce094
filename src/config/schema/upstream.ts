import { z } from 'zod';
import { placeholders } from '../placeholders.ts';
import { clientTls, file, headerName, headerValue, httpUrl, list, scope } from './values.ts';

const consul = z.strictObject({
  consul: z.string().min(1).describe('A Consul service. The gateway keeps its list of healthy instances up to date.'),
  address: httpUrl.default('http://127.0.0.1:8500').describe("The Consul agent's HTTP API."),
  token: headerValue.optional().describe('A Consul ACL token.'),
  tag: z.string().min(1).optional().describe('Only instances with this tag.'),
  scheme: z.enum(['http', 'https']).default('http').describe('How to call the instances.'),
  path: z
    .string()
    .startsWith('/')
    .register(placeholders, { text: '/unset' })
    .default('/')
    .describe('The path under which each instance serves its card.'),
});

/** One URL, several, or a Consul service. Each address of a DNS name is an instance. */
export const upstream = z.union([list(httpUrl).refine((urls) => urls.length > 0, 'expected at least one URL'), consul]);

const oauthClient = z.strictObject({
  tokenUrl: httpUrl.describe(
    'The token endpoint from which the gateway gets a bearer token with `client_credentials`.',
  ),
  clientId: z.string().min(1).describe("The gateway's client id."),
  clientSecret: z.string().min(1).describe('The client secret.'),
  clientAuth: z.enum(['basic', 'post']).default('basic').describe('Whether the secret goes in a header or the form.'),
  ca: file.optional().describe("PEM certificates to trust at `tokenUrl`, instead of the system's."),
  scopes: list(scope).default([]).describe('Scopes to ask for.'),
  audience: z.string().min(1).optional().describe('Sent as `audience`, for issuers that require it.'),
  resource: z.string().min(1).optional().describe('Sent as `resource` (RFC 8707).'),
});

export const upstreamAuth = z.union([
  z.strictObject({
    header: headerName.describe('A header to send with every call.'),
    value: headerValue.describe('Its value.'),
  }),
  oauthClient,
  z.literal('passthrough'),
]);

export const upstreamTls = clientTls.safeExtend({
  serverName: z.string().min(1).optional().describe("The name in the agent's certificate, if not the URL's host."),
});

export type UpstreamConfig = z.output<typeof upstream>;
export type UpstreamAuthConfig = z.output<typeof upstreamAuth>;
export type ConsulConfig = z.output<typeof consul>;
export type OAuthClientConfig = z.output<typeof oauthClient>;
