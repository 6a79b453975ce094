import type { Call } from '../../a2a/call.ts';
import type { Endpoint } from '../../a2a/card.ts';
import { invalidParams } from '../../a2a/fields.ts';
import type { Binding } from '../../a2a/operations.ts';
import { readCall } from '../../a2a/read-request.ts';
import type { DecodedRequest } from '../../bindings/binding.ts';
import { quote } from '../../core/refusal.ts';
import type { Passage } from '../call/passage.ts';
import { SKILL_HEADER } from '../http/headers.ts';
import type { Agent } from '../snapshot.ts';
import { forwardedQuery } from '../steps/rewrite.ts';

export function decode(
  { inbound, agent }: Passage,
  path: string,
  body: Buffer,
): { decoded: DecodedRequest; call: Call } {
  const { method, record, config } = inbound;
  const contentType = inbound.header('content-type') ?? '';
  const query = forwardedQuery(inbound, agent);
  const decoded = inbound.wire.decode(
    { method, path, query, body, contentType, version: inbound.header('a2a-version') },
    agent,
  );
  const { operation, dialect } = decoded;
  record.operation = operation.name;
  record.version = dialect.version;

  const labels: string[] = [];
  for (const name of [SKILL_HEADER, agent.dispatchHeader]) {
    const label = name && inbound.header(name);
    if (label) labels.push(label);
  }
  const taskParam = operation.subject === 'extension' ? agent.settings.methods[operation.name]?.taskId : undefined;
  const call = readCall(decoded, {
    labelKeys: agent.labelKeys,
    labels,
    maxReferences: config.limits.references,
    taskParam,
  });
  record.taskId = call.taskId;
  return { decoded, call };
}

/** The endpoint for the call's dialect and tenant. A version that the card lacks is left to the agent to turn down. */
export function endpointFor({ endpoints, name }: Agent, binding: Binding, { dialect, tenant }: Call): Endpoint {
  const version = dialect.version === '0.1' ? '0.3' : dialect.version;
  const hasVersion = endpoints.some((endpoint) => endpoint.binding === binding && endpoint.version === version);
  const isOffered = (endpoint: Endpoint): boolean =>
    endpoint.binding === binding && (!hasVersion || endpoint.version === version);
  const endpoint = endpoints.find((candidate) => isOffered(candidate) && (candidate.tenant ?? '') === tenant);
  if (endpoint) return endpoint;
  const tenants = endpoints.filter(isOffered).flatMap((candidate) => (candidate.tenant ? quote(candidate.tenant) : []));
  throw invalidParams(
    ['tenant'],
    `is ${tenant ? quote(tenant) : 'missing'}, but the card of ${name} gives ${tenants.join(' or ') || 'none'}`,
  );
}
