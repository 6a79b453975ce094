import { promises as dns, NODATA, NOTFOUND } from 'node:dns';
import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { network } from '../config/schema/values.ts';
import { bareHost, inRanges, type Resolver, resolveWithin } from '../core/network.ts';

export const LOOKUP_MS = 5000;

const GLOBAL_V6 = ipaddr.parseCIDR('2000::/3');
const NAT64 = ipaddr.parseCIDR('64:ff9b::/96');
/** Azure serves each machine's configuration here, from a range that is otherwise public. */
const AZURE_PLATFORM = '168.63.129.16';

export function isPublic(address: string): boolean {
  if (isIP(address) === 0) return false;
  const ip = ipaddr.process(address);
  if (ip.kind() === 'ipv4') return ip.range() === 'unicast' && ip.toString() !== AZURE_PLATFORM;
  if (ip.match(NAT64)) return isPublic(ip.toByteArray().slice(12).join('.'));
  return ip.range() === 'unicast' && ip.match(GLOBAL_V6);
}

/** A URL's host as a resolver or a socket takes it. */
export function hostOf(url: URL): string {
  return bareHost(url.hostname).replace(/\.$/, '');
}

/**
 * Asks the name servers directly. The system's resolver uses the thread pool, which the store also needs, and a
 * caller's name server could block those threads by not answering.
 */
const queryNameServers: Resolver = async (host) => {
  const none = (error: NodeJS.ErrnoException): string[] => {
    if (error.code === NODATA || error.code === NOTFOUND) return [];
    throw error;
  };
  return (await Promise.all([dns.resolve4(host).catch(none), dns.resolve6(host).catch(none)])).flat();
};

/** Decides which hosts a caller may point at: public ones, and the names and ranges that the operator listed. */
export class HostGuard {
  readonly #names = new Set<string>();
  readonly #inListedRange: (address: string) => boolean;
  readonly #resolver: Resolver;

  constructor(listed: readonly string[], resolver: Resolver = queryNameServers) {
    const ranges: string[] = [];
    for (const entry of listed) {
      const range = network.safeParse(entry).data;
      if (range === undefined) this.#names.add(entry.replace(/\.$/, ''));
      else ranges.push(range);
    }
    this.#inListedRange = inRanges(ranges);
    this.#resolver = resolver;
  }

  lists(name: string): boolean {
    return this.#names.has(name);
  }

  /** The host's addresses if every one is allowed. Otherwise throws an Error, in words for the operator. */
  async check(host: string, timeoutMs = LOOKUP_MS): Promise<readonly string[]> {
    const addresses = await this.#resolve(host, timeoutMs);
    if (addresses.length === 0) throw new Error(`${host} has no address`);
    const barred = addresses.find((address) => !isPublic(address) && !this.#inListedRange(address));
    if (barred !== undefined) throw new Error(`${host} leads to ${barred}, which is not public`);
    return addresses;
  }

  async #resolve(host: string, timeoutMs: number): Promise<readonly string[]> {
    if (isIP(host) !== 0) return [host];
    // Programs take these names for loopback without asking DNS (RFC 6761).
    if (host === 'localhost' || host.endsWith('.localhost')) return ['127.0.0.1'];
    return resolveWithin(host, this.#resolver, timeoutMs);
  }
}
