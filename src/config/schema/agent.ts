import { z } from 'zod';
import { ACTIONS } from '../../a2a/operations.ts';
import { placeholders } from '../placeholders.ts';
import { skills } from './skills.ts';
import { upstream, upstreamAuth, upstreamTls } from './upstream.ts';
import { address, count, file, httpUrl, list, name } from './values.ts';

const action = z.enum(ACTIONS);

const route = z
  .strictObject({
    path: z
      .string()
      .regex(/^(\/[\w~.-]+)+(\/\*)?$/, 'expected a path such as /jwks.json, or a prefix such as /files/*')
      .register(placeholders, { text: '/unset' })
      .describe("A path at the agent's origin, or a prefix ending in `/*`. Served under the agent's public URL."),
    methods: list(z.enum(['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE']))
      .default(['GET', 'HEAD'])
      .describe('The HTTP methods allowed.'),
    action: action.optional().describe('The action that a rule must allow for the caller.'),
    public: z.boolean().default(false).describe('Requires no credential, and does not count toward quotas.'),
    websocket: z.boolean().default(false).describe('Accepts WebSocket upgrades.'),
    shared: z
      .boolean()
      .default(false)
      .describe('Any allowed caller may read any file under a `read` prefix, not just those returned in its tasks.'),
  })
  .refine((entry) => entry.public !== (entry.action !== undefined), 'expected either an action or public: true');

const method = z.union([
  action.transform((only) => ({ action: only, streams: false, taskId: undefined })),
  z.strictObject({
    action: action.describe('The action that a rule must allow for the caller.'),
    streams: z.boolean().default(false).describe('Whether the method responds with a stream.'),
    taskId: z.string().min(1).optional().describe('The parameter that names a task, which the caller must own.'),
  }),
]);

export const agent = z.strictObject({
  upstream: upstream.describe('Where the agent runs: a URL, a list of them, or a Consul service.'),
  host: z
    .string()
    .regex(/^[a-z\d.-]+$/i, 'expected a host name with no scheme or port')
    .toLowerCase()
    .optional()
    .describe('A dedicated host name. The agent is also served at the root of this host.'),
  grpc: z
    .strictObject({
      listen: address.optional().describe('A dedicated listener for this agent, because gRPC has no path prefix.'),
      publicAddress: address.optional().describe("The address to publish; by default publicUrl's host at that port."),
      upstream: httpUrl.optional().describe("By default the upstream's host at the card's gRPC port."),
    })
    .optional()
    .describe('Offer gRPC. Without this or `host`, gRPC is removed from the card.'),
  card: file.meta({ title: 'URL or path' }).optional().describe('Where its card is, if not at a well-known path.'),
  cardAccess: z.enum(['public', 'authenticated']).default('public').describe('Who may read the published card.'),
  cardKey: file.optional().describe('A public key (PEM or JWK) that must have signed the card.'),
  security: z
    .record(z.string(), z.unknown())
    .refine(
      (block) => Object.keys(block).length > 0,
      'expected securitySchemes and security; `security: []` asks for none',
    )
    .optional()
    .describe("Replaces the card's security: `securitySchemes` and `security`, written as on a card."),
  issuers: list(name).optional().describe('Trusted issuers, including `builtin`. By default all with callers.'),
  upstreamAuth: upstreamAuth
    .optional()
    .describe("The gateway's credential for the agent, or `passthrough` to forward the caller's credential."),
  upstreamTls: upstreamTls.optional().describe('TLS settings for connections to the agent.'),
  skills: skills.prefault({}).describe('How skills are enforced.'),
  routes: z.array(route).default([]).describe('Other paths that the agent serves. Anything undeclared is refused.'),
  methods: z
    .record(z.string().min(1), method)
    .default({})
    .describe('Extension JSON-RPC methods, each with its action, or with the keys below.'),
  delivery: z
    .enum(['relay', 'direct'])
    .default('relay')
    .describe('Who calls webhooks: the gateway, or the agent. Use `direct` if the agent cannot reach the gateway.'),
  fileHosts: list(z.string().min(1).toLowerCase())
    .default([])
    .describe('Private host names, address ranges and buckets (`gs://bucket`) that file URLs in messages may name.'),
  maxDepth: count.default(8).describe('The longest chain of agents that a call may have passed through.'),
  taskTokens: count.optional().describe('The token budget of one task.'),
  usagePath: list(z.string().min(1))
    .optional()
    .describe('The path in metadata at which the agent reports its token count, such as `[usage, total_tokens]`.'),
});

export type AgentConfig = z.output<typeof agent>;
export type RouteConfig = z.output<typeof route>;

export function routeMatches({ path }: RouteConfig, requested: string): boolean {
  return path.endsWith('*') ? requested.startsWith(path.slice(0, -1)) : requested === path;
}
