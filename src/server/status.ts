import { X509Certificate } from 'node:crypto';
import { clientExpiries } from '../authn/certificates-in-use.ts';
import { formatProblem } from '../config/problems.ts';
import { asRefusal } from '../core/refusal.ts';
import type { AgentConnection } from '../gateway/agent/connection.ts';
import type { Gateway } from '../gateway/gateway.ts';
import type { ProcessLog } from '../telemetry/log.ts';
import type { MetricSources } from '../telemetry/readings.ts';
import type { InstanceStatus } from '../upstream/upstream.ts';
import type { Connections } from './connections.ts';

function instancesOf(connection: AgentConnection): InstanceStatus[] {
  const all = connection.upstreams().flatMap((upstream) => upstream.instances());
  return [...new Map(all.map((instance) => [instance.id, instance])).values()];
}

function expiriesOf({
  snapshot: { trust, certificate, authenticator },
}: Gateway): ReturnType<MetricSources['expiries']> {
  const server = certificate && {
    kind: 'server',
    name: 'tls',
    at: Date.parse(new X509Certificate(certificate.cert).validTo),
  };
  return [...(server ? [server] : []), ...trust.expiries, ...clientExpiries(authenticator.certificatesInUse())];
}

export function storeProblem({ services }: Gateway): Promise<string | undefined> {
  return services.store.probe().then(
    () => undefined,
    (error: unknown) => asRefusal(error).options.detail ?? 'it takes no writes',
  );
}

/** The body of `/status`, which `doctor` reads. */
export async function statusOf(gateway: Gateway): Promise<object> {
  const problem = await storeProblem(gateway);
  const agents = [...gateway.agents].map(([name, connection]) => [
    name,
    {
      card: connection.cardWatcher.card !== undefined,
      held: connection.cardWatcher.held,
      problem: connection.cardWatcher.problem,
      instances: instancesOf(connection),
      missingRoutes: [...(gateway.snapshot.agents.get(name)?.files.missingRoutes ?? [])],
    },
  ]);
  return {
    time: gateway.services.clock(),
    store: { ok: problem === undefined, problem },
    agents: Object.fromEntries(agents),
    expiries: expiriesOf(gateway),
    configFaults: gateway.faults.map(formatProblem),
    certificates: gateway.snapshot.authenticator.certificatesInUse(),
  };
}

export function metricSources(gateway: Gateway, connections: Connections, log: ProcessLog): MetricSources {
  const { agents, services } = gateway;
  return {
    quotas: () => gateway.snapshot.quotas.gauges(),
    instances: () =>
      [...agents].flatMap(([agent, connection]) => instancesOf(connection).map((instance) => ({ agent, ...instance }))),
    cards: () =>
      [...agents].map(([agent, { cardWatcher }]) => ({
        agent,
        loaded: cardWatcher.card !== undefined,
        held: cardWatcher.held,
      })),
    configFaults: () => gateway.faults.length,
    expiries: () => expiriesOf(gateway),
    load: () => ({
      connections: connections.count,
      inFlight: services.inFlight.count,
      bufferedBytes: services.inFlight.capacity.bufferedBytes,
    }),
    dropped: () => ({ audit: services.audit.dropped, log: log.dropped() }),
  };
}
