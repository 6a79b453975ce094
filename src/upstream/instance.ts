import type { Socket } from 'node:net';
import type { SecureContext } from 'node:tls';
import type { buildConnector } from 'undici';
import type { Caller } from '../core/caller.ts';
import type { Log } from '../core/log.ts';
import { formatAddress } from '../core/network.ts';
import { messageOf } from '../core/refusal.ts';
import type { CircuitState } from './circuit.ts';
import { Circuits } from './circuits.ts';
import { dial } from './dial.ts';
import type { InstanceAddress } from './discovery.ts';
import { unreachable } from './errors.ts';
import { Http1Pool } from './http1.ts';
import { Http2Pool } from './http2.ts';
import type { UpstreamSettings } from './settings.ts';
import type { TransportListener, TransportRequest, TransportStream } from './transport.ts';

/** How often an instance that is down is checked, so that it is used again promptly. */
const RECHECK_MS = 250;

export interface InstanceStatus {
  readonly id: string;
  readonly healthy: boolean;
  readonly circuit: CircuitState;
}

export interface InstanceOptions {
  readonly settings: UpstreamSettings;
  readonly log: Log;
  readonly tlsContext: () => SecureContext;
}

/** One running copy of an agent: its connections, its health and its circuits. */
export class Instance {
  readonly id: string;
  readonly origin: string;
  /** Discovery replaces it, since the addresses behind one id may change. */
  address: InstanceAddress;
  healthy = true;
  readonly #options: InstanceOptions;
  readonly #httpCircuits: Circuits;
  /** Separate, so that a failing gRPC port does not block HTTP calls. */
  readonly #grpcCircuits: Circuits;
  readonly #http1: Http1Pool;
  readonly #http2 = new Map<number, Http2Pool>();
  #nextCheck: NodeJS.Timeout | undefined;
  #checking = false;
  #closed = false;

  constructor(address: InstanceAddress, options: InstanceOptions) {
    const { limits, timeouts } = options.settings;
    this.id = address.id;
    this.origin = address.url.origin;
    this.address = address;
    this.#options = options;
    this.#httpCircuits = new Circuits(limits.circuitFailures, timeouts.circuitOpen);
    this.#grpcCircuits = new Circuits(limits.circuitFailures, timeouts.circuitOpen);
    this.#http1 = new Http1Pool(this.origin, this.connector, timeouts.agentIdle);
    void this.#check();
  }

  readonly connector: buildConnector.connector = (_options, done) => {
    this.#dial(this.address.port, 'http/1.1').then(
      (socket) => done(null, socket),
      (error: Error) => done(error, null),
    );
  };

  circuits(grpc: boolean): Circuits {
    return grpc ? this.#grpcCircuits : this.#httpCircuits;
  }

  status(): InstanceStatus {
    const { state } = this.#httpCircuits;
    return { id: this.id, healthy: this.healthy, circuit: state === 'closed' ? this.#grpcCircuits.state : state };
  }

  send(request: TransportRequest, grpcPort: number | undefined, listener: TransportListener): TransportStream {
    const pool = grpcPort === undefined ? this.#http1 : this.#grpcPool(grpcPort || this.address.port);
    return pool.send(request, listener);
  }

  /** Opens a connection outside the pools. `host` is the value for the `Host` header. */
  async open(): Promise<{ socket: Socket; host: string }> {
    try {
      return { socket: await this.#dial(this.address.port, 'http/1.1'), host: this.address.url.host };
    } catch (error) {
      this.connectFailed(false, error);
      throw unreachable(this.#options.settings, this.id, error);
    }
  }

  connected(grpc: boolean): void {
    if (this.circuits(grpc).shared.succeeded()) this.#options.log.info(this.#logFields(), 'circuit closed');
  }

  connectFailed(grpc: boolean, cause: unknown): void {
    if (this.circuits(grpc).shared.failed()) this.#options.log.warn(this.#logFields(cause), 'circuit opened');
    if (this.healthy) void this.#check();
  }

  succeeded(grpc: boolean, caller: Caller | undefined): void {
    if (!this.healthy && !grpc) this.#setHealthy();
    if (!this.circuits(grpc).succeeded(caller)) return;
    this.#options.log.info({ ...this.#logFields(), caller: caller?.id }, 'circuit closed');
  }

  /** For a call that the instance has received. */
  failed(grpc: boolean, caller: Caller | undefined, cause: unknown): void {
    const opened = caller && this.circuits(grpc).failed(caller);
    const who = opened === 'caller' && { caller: caller?.id };
    if (opened) this.#options.log.warn({ ...this.#logFields(cause), ...who }, 'circuit opened');
    if (this.healthy) void this.#check();
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#nextCheck);
    this.#http1.close();
    for (const pool of this.#http2.values()) pool.close();
  }

  #grpcPool(port: number): Http2Pool {
    const known = this.#http2.get(port);
    if (known !== undefined) return known;
    const origin = `${this.address.url.protocol}//${formatAddress({ host: this.address.host, port })}`;
    const pool = new Http2Pool(origin, () => this.#dial(port, 'h2'), this.#options.settings.timeouts);
    if (this.#closed) pool.close();
    this.#http2.set(port, pool);
    return pool;
  }

  async #dial(port: number, protocol: string): Promise<Socket> {
    const { settings, tlsContext } = this.#options;
    const { url, host, addresses } = this.address;
    const name = settings.tls.serverName ?? host;
    const tls = url.protocol === 'https:' ? { context: tlsContext(), name, protocol } : undefined;
    return dial({ addresses, port, tls, timeoutMs: settings.timeouts.connect });
  }

  /** The health check opens a TCP connection and sends no request. */
  async #check(): Promise<void> {
    if (this.#checking || this.#closed) return;
    const { settings, log } = this.#options;
    const { connect, healthCheck } = settings.timeouts;
    this.#checking = true;
    clearTimeout(this.#nextCheck);
    this.#http1.prune();
    try {
      const { addresses, port } = this.address;
      const socket = await dial({ addresses, port, timeoutMs: connect, background: true });
      socket.destroy();
      if (!this.healthy) this.#setHealthy();
    } catch (error) {
      if (this.healthy && !this.#closed) log.warn(this.#logFields(error), 'instance is down');
      this.healthy = false;
    }
    this.#checking = false;
    if (this.#closed) return;
    const delay = this.healthy ? healthCheck : Math.min(healthCheck, RECHECK_MS);
    this.#nextCheck = setTimeout(() => void this.#check(), delay).unref();
  }

  /** Also closes the circuits, because the failures that opened them were from before the instance came back. */
  #setHealthy(): void {
    this.healthy = true;
    this.#httpCircuits.reset();
    this.#grpcCircuits.reset();
    this.#options.log.info(this.#logFields(), 'instance is back');
  }

  #logFields(cause?: unknown): object {
    const facts = { agent: this.#options.settings.agent, instance: this.id };
    return cause === undefined ? facts : { ...facts, cause: messageOf(cause) };
  }
}
