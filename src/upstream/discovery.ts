import { ADDRCONFIG, promises as dns } from 'node:dns';
import { isIP } from 'node:net';
import { bareHost, formatAddress, isLoopback, type Resolver, resolveWithin } from '../core/network.ts';

/** Where one instance runs. */
export interface InstanceAddress {
  readonly id: string;
  /** As configured: it gives the scheme and the `Host` header. */
  readonly url: URL;
  /** The URL's host name, with no brackets. */
  readonly host: string;
  readonly port: number;
  readonly addresses: readonly string[];
}

/** The system's resolver, which knows the hosts file and search domains. */
export const systemResolver: Resolver = async (host) => {
  // Some hosts files give localhost only one family, and the agent may listen on the other.
  if (host === 'localhost') return ['127.0.0.1', '::1'];
  return (await dns.lookup(host, { all: true, hints: ADDRCONFIG })).map(({ address }) => address);
};

/** The instances behind one URL. */
export async function resolveInstances(url: URL, resolver: Resolver, timeoutMs: number): Promise<InstanceAddress[]> {
  const host = bareHost(url.hostname);
  const port = Number(url.port || (url.protocol === 'https:' ? 443 : 80));
  const name = formatAddress({ host, port });
  const found = isIP(host) === 0 ? await resolveWithin(host, resolver, timeoutMs) : [host];
  if (found.length === 0) throw new Error('it has no address');
  const addresses = [...new Set(found)].toSorted();
  if (isIP(host) !== 0 || isLoopback(host)) return [{ id: name, url, host, port, addresses }];
  return groupByMachine(addresses).map((own) => ({ id: `${name}@${own[0]}`, url, host, port, addresses: own }));
}

/** Groups addresses by machine. IPv4 and IPv6 addresses can be paired only if there is one IPv4 address. */
function groupByMachine(addresses: readonly string[]): string[][] {
  const v4 = addresses.filter((address) => isIP(address) === 4);
  const v6 = addresses.filter((address) => isIP(address) === 6);
  return v4.length === 1 ? [[...v4, ...v6]] : (v4.length > 0 ? v4 : v6).map((address) => [address]);
}
