import type { Config } from '../config/config.ts';
import type { Log } from '../core/log.ts';
import type { Services } from '../gateway/context.ts';
import { InFlightRequests } from '../gateway/in-flight.ts';
import { IdentityTokens } from '../issuer/identity.ts';
import { SigningKeys } from '../issuer/keys.ts';
import { QuotaState } from '../quota/state.ts';
import { openStore } from '../store/open.ts';
import { Cursors } from '../tasks/cursor.ts';
import { Audit } from '../telemetry/audit.ts';
import { Metrics } from '../telemetry/metrics.ts';
import { startTracing } from '../telemetry/tracing.ts';

export async function openServices(config: Config, log: Log): Promise<Services> {
  const clock = (): number => Date.now();
  const metrics = new Metrics();
  const audit = new Audit(config, { log });
  const tracing = await startTracing(process.env, log);
  const store = await openStore(config, { log, clock, observe: (...seen) => metrics.store(...seen) });
  const keys = await SigningKeys.open(store, { clock, log, rotationMs: config.oauth.keyRotation });
  return {
    clock,
    log,
    metrics,
    audit,
    tracing,
    store,
    keys,
    identityTokens: new IdentityTokens(keys, clock),
    quotaState: new QuotaState(store, clock, log),
    cursors: new Cursors(store),
    inFlight: new InFlightRequests(),
  };
}

export async function closeServices({ keys, inFlight, quotaState, store, tracing, audit }: Services): Promise<void> {
  keys.close();
  inFlight.close();
  // The last usage is written to the store before the store closes.
  const stored = quotaState.close().then(() => store.close());
  await Promise.allSettled([stored, tracing?.close(), audit.close()]);
}
