import type { Config } from '../config/config.ts';
import type { Log } from '../core/log.ts';
import type { Services } from '../gateway/context.ts';
import { IdentityTokens } from '../issuer/identity.ts';
import { SigningKeys } from '../issuer/keys.ts';
import { Quotas } from '../quota/quotas.ts';
import { openStore } from '../store/open.ts';
import { Cursors } from '../tasks/cursor.ts';
import { Webhooks } from '../tasks/webhooks.ts';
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
    identities: new IdentityTokens(keys, clock),
    quotas: new Quotas(store, { clock, log }),
    webhooks: new Webhooks(store, { log, clock, count: (outcome) => metrics.webhook(outcome) }),
    cursors: new Cursors(store),
  };
}

export async function closeServices({ keys, quotas, store, webhooks, tracing, audit }: Services): Promise<void> {
  keys.close();
  // Quotas flush their usage into the store.
  const stored = quotas.close().then(() => store.close());
  await Promise.allSettled([stored, webhooks.close(), tracing?.close(), audit.close()]);
}
