import type { Gateway } from '../gateway/gateway.ts';
import type { IncomingRequest } from '../gateway/http/request.ts';

/** Passes requests to the gateway. Those that arrive while it is starting wait here. */
export class StartupGate {
  #waiting: Set<IncomingRequest> | undefined = new Set();

  constructor(private readonly gateway: Gateway) {}

  handle(request: IncomingRequest): void {
    if (this.#waiting) {
      this.#waiting.add(request);
      request.response.once('close', () => this.#waiting?.delete(request));
      return;
    }
    this.gateway.handle(request).catch((error: unknown) => {
      this.gateway.services.log.error({ error }, 'a call could not be answered');
      request.response.destroy(error as Error);
    });
  }

  open(): void {
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    for (const request of waiting) this.handle(request);
  }
}
