import type { Gateway } from '../gateway/gateway.ts';
import type { IncomingRequest } from '../gateway/http/request.ts';

/** Hands requests to the gateway. Those that come while it is still starting wait here. */
export class StartupGate {
  #waiting: Set<IncomingRequest> | undefined = new Set();

  constructor(private readonly gateway: Gateway) {}

  handle(arrival: IncomingRequest): void {
    if (this.#waiting) {
      this.#waiting.add(arrival);
      arrival.response.once('close', () => this.#waiting?.delete(arrival));
      return;
    }
    this.gateway.handle(arrival).catch((error: unknown) => {
      this.gateway.services.log.error({ error }, 'a call could not be answered');
      arrival.response.destroy(error as Error);
    });
  }

  open(): void {
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    for (const arrival of waiting) this.handle(arrival);
  }
}
