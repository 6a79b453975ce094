import type { Clock } from '../core/clock.ts';
import { SECOND } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import type { IdentityTokens } from '../issuer/identity.ts';
import type { SigningKeys } from '../issuer/keys.ts';
import type { QuotaState } from '../quota/state.ts';
import type { Store } from '../store/store.ts';
import type { Cursors } from '../tasks/cursor.ts';
import type { Audit } from '../telemetry/audit.ts';
import type { Metrics } from '../telemetry/metrics.ts';
import type { Tracing } from '../telemetry/tracing.ts';
import type { HttpRequest } from './http/request.ts';
import type { InFlightRequests } from './in-flight.ts';
import type { Snapshot } from './snapshot.ts';

/** The parts that live as long as the process. Whatever depends on the config is in the snapshot instead. */
export interface Services {
  readonly clock: Clock;
  readonly log: Log;
  readonly store: Store;
  readonly keys: SigningKeys;
  readonly identityTokens: IdentityTokens;
  readonly quotaState: QuotaState;
  readonly cursors: Cursors;
  readonly inFlight: InFlightRequests;
  readonly audit: Audit;
  readonly metrics: Metrics;
  readonly tracing: Tracing | undefined;
}

/** Thrown to have a request routed and checked again from the start, in a new context. */
export const STALE = Symbol('stale');

/** One pass of a request through the gateway, under one snapshot. */
export class RequestContext {
  readonly snapshot: Snapshot;
  readonly #startedAt = performance.now();

  constructor(
    readonly request: HttpRequest,
    readonly services: Services,
    /** The snapshot in force now. It differs from `snapshot` after a reload or a change of card. */
    readonly latest: () => Snapshot,
  ) {
    this.snapshot = latest();
  }

  /** The caller decides how long this takes. Meanwhile its credential may be revoked, or may expire. */
  async readBody(maxBytes?: number, timeoutMs?: number): Promise<Buffer> {
    const body = await this.request.readBody(this.snapshot.config, maxBytes, timeoutMs);
    if (this.request.receivedAt - this.#startedAt > SECOND) throw STALE;
    this.requireLatest();
    return body;
  }

  /** Call it just before a step that cannot be undone, with no `await` between the two. */
  requireLatest(): void {
    if (this.snapshot !== this.latest()) throw STALE;
  }
}
