import { randomUUID } from 'node:crypto';
import type { Endpoint } from '../../a2a/card.ts';
import { type OperationName, type Version, wireMethod } from '../../a2a/operations.ts';

export interface SampleCall {
  readonly method: string;
  readonly url: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
}

const VERSIONS: readonly Version[] = ['1.0', '0.3', '0.1'];

/** The endpoint that is easiest to call by hand: the newest JSON-RPC, or else the newest HTTP+JSON. */
export function simplestEndpoint<T extends Endpoint>(endpoints: readonly T[]): T | undefined {
  const newestFirst = endpoints.toSorted((a, b) => VERSIONS.indexOf(a.version) - VERSIONS.indexOf(b.version));
  return newestFirst.find((one) => one.binding === 'jsonrpc') ?? newestFirst.find((one) => one.binding === 'rest');
}

/** A text message, in the endpoint's dialect. */
export function sampleSend(url: string, endpoint: Endpoint, text: string): SampleCall {
  const messageId = randomUUID();
  const params = {
    '0.1': { id: messageId, message: { role: 'user', parts: [{ type: 'text', text }] } },
    '0.3':
      endpoint.binding === 'rest'
        ? { message: { messageId, role: 'ROLE_USER', content: [{ text }] }, configuration: { blocking: true } }
        : { message: { kind: 'message', messageId, role: 'user', parts: [{ kind: 'text', text }] } },
    '1.0': { message: { messageId, role: 'ROLE_USER', parts: [{ text }] } },
  }[endpoint.version];
  return compose('SendMessage', url, endpoint, params, '');
}

/** A GetTask call for a task that does not exist, so it has no effect on the agent. */
export function sampleGet(url: string, endpoint: Endpoint): SampleCall {
  const id = randomUUID();
  return compose('GetTask', url, endpoint.version === '0.1' ? { ...endpoint, version: '0.3' } : endpoint, { id }, id);
}

function compose(name: OperationName, url: string, endpoint: Endpoint, params: object, task: string): SampleCall {
  const { binding, version, tenant } = endpoint;
  const wire = wireMethod(name, endpoint);
  const versioned: Record<string, string> = version === '1.0' ? { 'A2A-Version': version } : {};
  const headers = { 'Content-Type': 'application/json', ...versioned };
  if (binding === 'jsonrpc') {
    const envelope = { jsonrpc: '2.0', id: 1, method: wire.method, params: { ...(tenant && { tenant }), ...params } };
    return { method: 'POST', url, headers, body: JSON.stringify(envelope) };
  }
  const base = url.replace(/\/$/, '') + (tenant ? `/${encodeURIComponent(tenant)}` : '');
  const target = base + wire.method.replace('{task}', task);
  return wire.httpMethods.includes('POST')
    ? { method: 'POST', url: target, headers, body: JSON.stringify(params) }
    : { method: 'GET', url: target, headers: versioned };
}
