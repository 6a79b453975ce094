import type { Config } from '../config/config.ts';
import type { Address } from '../config/schema/values.ts';
import { formatAddress } from '../core/network.ts';
import { messageOf } from '../core/refusal.ts';
import type { CompiledConfig } from '../gateway/compile.ts';
import type { IncomingRequest } from '../gateway/http/request.ts';
import type { Connections } from './connections.ts';
import { Listener } from './listener.ts';

interface ListenerSpec {
  readonly address: Address;
  readonly only: IncomingRequest['only'];
}

/** The main listener, and those for gRPC and the webhook relay, which a reload may add or remove. */
export class Listeners {
  /** The port of the main listener. */
  port = 0;
  readonly #open = new Map<string, { readonly listener: Listener; readonly address: Address }>();

  constructor(
    private readonly connections: Connections,
    private readonly handle: (request: IncomingRequest) => void,
  ) {}

  /** Closes the listeners that the config no longer has, and gives new certificates and limits to the others. */
  configure({ config, certificate }: CompiledConfig): void {
    const keep = listenerSpecs(config);
    for (const [key, { listener, address }] of this.#open) {
      const entry = keep.get(key);
      if (!entry) {
        this.#open.delete(key);
        listener.close();
      } else if (certificate || entry.address.host === address.host) {
        // A config that moves to loopback may drop TLS. Until a restart, the old address stays open and keeps TLS.
        listener.configure(config, entry.only === 'relay' ? undefined : certificate);
      }
    }
  }

  /** Opens the listeners that are new. If some cannot be opened, it throws after trying all of them. */
  async open({ config, certificate }: CompiledConfig): Promise<void> {
    const { connections, handle } = this;
    const failures: string[] = [];
    for (const [key, { address, only }] of listenerSpecs(config)) {
      if (this.#open.has(key)) continue;
      const listener = new Listener(config, only === 'relay' ? undefined : certificate, { only, connections, handle });
      try {
        const port = await listener.listen(address);
        this.#open.set(key, { listener, address });
        if (only === undefined) this.port = port;
      } catch (error) {
        failures.push(messageOf(error));
      }
    }
    if (failures.length > 0) throw new Error(failures.join('\n'));
  }

  close(): void {
    for (const { listener } of this.#open.values()) listener.close();
    this.#open.clear();
  }
}

function listenerSpecs({ listen, relay, agents }: Config): Map<string, ListenerSpec> {
  const others: ListenerSpec[] = [
    ...(relay.listen ? [{ address: relay.listen, only: 'relay' as const }] : []),
    ...Object.entries(agents).flatMap(([agent, { grpc }]) =>
      grpc?.listen ? { address: grpc.listen, only: { agent } } : [],
    ),
  ];
  return new Map([
    ['main', { address: listen, only: undefined }],
    ...others.map((entry) => [`${formatAddress(entry.address)} ${JSON.stringify(entry.only)}`, entry] as const),
  ]);
}
