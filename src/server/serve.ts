import { Sources } from '../config/sources.ts';
import { formatAddress } from '../core/network.ts';
import { type CompiledConfig, compile } from '../gateway/compile.ts';
import { Gateway } from '../gateway/gateway.ts';
import { createLog } from '../telemetry/log.ts';
import { AdminServer } from './admin.ts';
import { Connections } from './connections.ts';
import { disablePretenuring } from './heap.ts';
import { listen } from './listener.ts';
import { Listeners } from './listeners.ts';
import { Reloader, type ReloadOutcome } from './reloader.ts';
import { closeServices, openServices } from './services.ts';
import { drain, waitForAuditLines } from './shutdown.ts';
import { hangUpSignal, stopSignal } from './signals.ts';
import { StartupGate } from './startup-gate.ts';
import { metricSources } from './status.ts';

export interface Serving {
  readonly urls: {
    readonly agents: Readonly<Record<string, string>>;
    readonly metrics: string;
    readonly admin: string;
    readonly listen: string;
  };
  /** Resolves once a signal has stopped the gateway and everything is flushed. */
  readonly stopped: Promise<void>;
}

/** Builds the gateway and starts it. If that fails, nothing is left open. */
export async function serve(configFile: string): Promise<Serving> {
  disablePretenuring();
  // By default either signal would kill the process, so both are caught now and handled once it has started.
  const stop = stopSignal();
  const onHangUp = hangUpSignal();
  const sources = new Sources();
  let first = await compile(configFile, { sources });
  const log = createLog();
  const gateway = new Gateway(await openServices(first.config, log));
  const { inFlight } = gateway.services;
  const admin = new AdminServer(gateway);
  const connections = new Connections(inFlight.turns);

  const gate = new StartupGate(gateway);
  const listeners = new Listeners(connections, (request) => gate.handle(request));
  const recompile = (from: Sources): Promise<CompiledConfig> =>
    compile(configFile, { sources: from, port: listeners.port });
  // The steps are independent: one that is slow or fails does not stop the others.
  const apply = async (compiled: CompiledConfig): Promise<unknown[]> => {
    const applied = gateway.apply(compiled);
    listeners.configure(compiled);
    const steps = [
      (): unknown => gateway.services.audit.configure(compiled.config),
      (): unknown => admin.configure(compiled.config),
      (): unknown => listeners.open(compiled),
    ];
    const results = await Promise.allSettled([applied, ...steps.map(async (step) => step())]);
    return results.flatMap((result): unknown[] => (result.status === 'rejected' ? [result.reason] : []));
  };
  const close = async (): Promise<void> => {
    listeners.close();
    connections.close();
    admin.server.close().closeAllConnections();
    await waitForAuditLines(inFlight);
    await gateway.close();
    await closeServices(gateway.services);
    await log.close();
  };

  let adminPort: number;
  try {
    await listeners.open(first);
    // The default publicUrl holds the port, which is known only now if the system chose it.
    if (first.config.listen.port === 0) first = await recompile(sources);
    const errors = await apply(first);
    if (errors.length > 0) throw errors[0];
    gateway.services.metrics.collectFrom(metricSources(gateway, connections, log));
    adminPort = await listen(admin.server, first.config.admin.listen);
  } catch (error) {
    await close();
    throw error;
  }
  gate.open();

  const report = (outcome: ReloadOutcome): void => {
    gateway.services.metrics.reload(outcome.problems.length === 0);
    admin.lastReload = outcome;
  };
  const reloader = new Reloader({ log, report, started: first, sources, compile: recompile, apply });
  onHangUp(() => void reloader.reload());
  const stopped = stop.then(async ({ signal, hurry }) => {
    log.info({ signal }, 'shutting down');
    admin.accepting = false;
    reloader.close();
    await drain({ inFlight, listeners, connections }, gateway.snapshot.config.timeouts, hurry);
    await close();
  });

  const { publicUrl, agents, listen: main, admin: adminSettings } = gateway.snapshot.config;
  const adminUrl = `http://${formatAddress({ ...adminSettings.listen, port: adminPort })}`;
  const urls = {
    agents: Object.fromEntries(Object.keys(agents).map((name) => [name, `${publicUrl}/agents/${name}/`])),
    metrics: `${adminUrl}/metrics`,
    admin: adminUrl,
    listen: formatAddress({ ...main, port: listeners.port }),
  };
  return { urls, stopped };
}
