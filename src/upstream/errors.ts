import { messageOf, Refusal, type RefusalOptions } from '../core/refusal.ts';
import { ConnectTimeout } from './dial.ts';
import type { UpstreamSettings } from './settings.ts';

function fixFor({ agent, source }: UpstreamSettings, cause: string): string {
  const tls = `agents.${agent}.upstreamTls`;
  if (/alert (certificate required|unknown ca|bad certificate)/.test(cause)) {
    return `set ${tls}.cert and key to a client certificate that the agent trusts`;
  }
  if (/altnames|is not cert's CN/.test(cause)) return `set ${tls}.serverName to a name in the agent's certificate`;
  if (/certificate/.test(cause)) return `set ${tls}.ca to the authority behind the agent's certificate`;
  const running = `check that the agent is running where agents.${agent}.upstream says, with that scheme`;
  // Under TLS 1.3, a server that wanted a client certificate may close the connection without an alert.
  const secure = Array.isArray(source) ? source.some((url) => /^https:/i.test(url)) : source.scheme === 'https';
  if (!secure || !/closed|ECONNRESET|EPIPE/.test(cause)) return running;
  return `${running}; if it asks for a client certificate, set ${tls}.cert and key to one that it trusts`;
}

function explain(settings: UpstreamSettings, where: string, error: unknown): RefusalOptions {
  const cause = messageOf(error);
  return { detail: `${where}: ${cause}`, fix: fixFor(settings, cause), cause: error };
}

export function unreachable(settings: UpstreamSettings, where: string, error: unknown): Refusal {
  const late = error instanceof ConnectTimeout ? ' in time (timeouts.connect)' : '';
  const message = `${settings.agent} cannot be reached${late}; the call was not sent, so it is safe to retry`;
  return new Refusal('agent_unreachable', message, explain(settings, where, error));
}

export function brokeOff(settings: UpstreamSettings, where: string, error: unknown): Refusal {
  const message = `${settings.agent} broke off or garbled its reply; the outcome of the call is unknown`;
  return new Refusal('agent_bad_reply', message, explain(settings, where, error));
}

export function rejectedGateway({ agent, auth }: UpstreamSettings, detail: string): Refusal {
  const message = `${agent} does not accept the gateway's own credential; yours was fine, so tell the operator`;
  const fix = `${auth === undefined ? 'set' : 'correct'} agents.${agent}.upstreamAuth`;
  return new Refusal('agent_rejected_gateway', message, { detail, fix });
}
