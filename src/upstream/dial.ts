import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls, type SecureContext } from 'node:tls';
import { MINUTE } from '../core/clock.ts';

export interface DialOptions {
  /** IP addresses of one machine. The first that answers is used. */
  readonly addresses: readonly string[];
  readonly port: number;
  readonly timeoutMs: number;
  readonly tls?: { readonly context: SecureContext; readonly name: string; readonly protocol: string } | undefined;
  /** Does not keep the process alive. */
  readonly background?: boolean;
}

export class ConnectTimeout extends Error {}

/** Connects to addresses that discovery found, so no call waits for DNS. The deadline covers TLS too. */
export async function dial({ addresses, port, timeoutMs, tls, background }: DialOptions): Promise<Socket> {
  const answers = addresses.map((address) => ({ address, family: isIP(address) }));
  let socket = connect({
    // Node calls `lookup` only for a host that is not an IP address.
    host: addresses.length === 1 ? addresses[0] : 'instance',
    lookup: (_host, _options, done) => process.nextTick(done, null, answers),
    autoSelectFamily: true,
    port,
    noDelay: true,
    keepAlive: true,
    keepAliveInitialDelay: MINUTE,
  });
  if (background) socket.unref();
  const timer = setTimeout(
    () => socket.destroy(new ConnectTimeout(`no connection in ${timeoutMs}ms`)),
    timeoutMs,
  ).unref();
  try {
    await once(socket, 'connect');
    if (tls === undefined) return socket;
    socket = connectTls({
      socket,
      host: tls.name,
      servername: isIP(tls.name) === 0 ? tls.name : undefined,
      secureContext: tls.context,
      ALPNProtocols: [tls.protocol],
      rejectUnauthorized: true,
    });
    await once(socket, 'secureConnect');
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
