import type { Authenticator } from '../authn/authenticator.ts';
import type { Clock } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import type { IdentityTokens } from '../issuer/identity.ts';
import type { BuiltinIssuer } from '../issuer/issuer.ts';
import type { SigningKeys } from '../issuer/keys.ts';
import type { Quotas } from '../quota/quotas.ts';
import type { Store } from '../store/store.ts';
import type { Cursors } from '../tasks/cursor.ts';
import type { Webhooks } from '../tasks/webhooks.ts';
import type { Audit } from '../telemetry/audit.ts';
import type { Metrics } from '../telemetry/metrics.ts';
import type { Tracing } from '../telemetry/tracing.ts';
import type { Snapshot } from './snapshot.ts';

/** The parts that live as long as the process. */
export interface Services {
  readonly clock: Clock;
  readonly log: Log;
  readonly store: Store;
  readonly keys: SigningKeys;
  readonly identities: IdentityTokens;
  readonly quotas: Quotas;
  readonly webhooks: Webhooks;
  readonly cursors: Cursors;
  readonly audit: Audit;
  readonly metrics: Metrics;
  readonly tracing: Tracing | undefined;
}

/** What a call works with. */
export interface Context extends Services {
  readonly issuer: BuiltinIssuer;
  readonly authenticator: Authenticator;
  readonly currentAuthenticator: () => Authenticator;
  /** As it was when the call arrived. */
  readonly snapshot: Snapshot;
  /** As it is now, for a stream that may outlive many. */
  readonly current: () => Snapshot;
}
