import type { Config } from '../config/config.ts';
import type { AgentConfig } from '../config/schema/agent.ts';
import { formatAddress } from '../core/network.ts';

/** Which agent a card belongs to. */
export interface CardContext {
  readonly config: Config;
  readonly agent: string;
}

export function agentSettings({ config, agent }: CardContext): AgentConfig {
  const settings = config.agents[agent];
  if (!settings) throw new Error(`no agent is named ${agent}`);
  return settings;
}

export function isHttpUrl(text: string): boolean {
  return /^https?:\/\//i.test(text);
}

export function withoutTrailingSlash(path: string): string {
  return path.replace(/(?<!\/)\/+$/, '');
}

/** An address as cards write it: a URL, a bare `host:port`, or a gRPC target such as `dns:///host:port`. */
export function parseAddress(text: string): URL | undefined {
  return URL.parse(isHttpUrl(text) ? text : `http://${text.replace(/^[a-z][a-z\d+.-]*:\/{2,3}/i, '')}`) ?? undefined;
}

/** The path of the upstream, as the operator wrote it. */
export function upstreamPath(context: CardContext): string {
  const { upstream } = agentSettings(context);
  return Array.isArray(upstream) ? (URL.parse(upstream[0] ?? '')?.pathname ?? '/') : upstream.path;
}

/** Where callers reach the agent, with no trailing slash: under publicUrl, or at the root of its own host. */
export function publicBase(context: CardContext, viaHost: boolean): string {
  const { host } = agentSettings(context);
  if (!viaHost || host === undefined) return `${context.config.publicUrl}/agents/${context.agent}`;
  const url = new URL(context.config.publicUrl);
  url.hostname = host;
  return url.origin;
}

/** The gRPC address for callers, if gRPC is offered. It is a bare `host:port`, which clients use unchanged. */
export function grpcAddress(context: CardContext): string | undefined {
  const { grpc, host } = agentSettings(context);
  if (!grpc?.listen && host === undefined) return undefined;
  if (grpc?.publicAddress) return formatAddress(grpc.publicAddress);
  const url = new URL(context.config.publicUrl);
  if (grpc?.listen) return `${url.hostname}:${grpc.listen.port}`;
  return `${host}:${url.port || (url.protocol === 'https:' ? 443 : 80)}`;
}
