import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { withTimeout } from './clock.ts';

export function isLoopback(host: string): boolean {
  return host === 'localhost' || (isIP(host) !== 0 && ipaddr.process(host).range() === 'loopback');
}

/** A test for whether an IP address lies in any of these CIDR ranges. IPv4 addresses may come mapped into IPv6. */
export function inRanges(cidrs: readonly string[]): (address: string) => boolean {
  const ranges = cidrs.map((cidr) => ipaddr.parseCIDR(cidr));
  return (address) => {
    if (ranges.length === 0 || isIP(address) === 0) return false;
    const ip = ipaddr.process(address);
    return ranges.some((range) => ip.kind() === range[0].kind() && ip.match(range));
  };
}

/** `host:port`, with brackets around an IPv6 host. */
export function formatAddress({ host, port }: { readonly host: string; readonly port: number }): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`;
}

/** A URL's `hostname` without the brackets that it has around an IPv6 address. */
export function bareHost(hostname: string): string {
  return hostname.replace(/^\[|\]$/g, '');
}

/** Every IP address of a host name. */
export type Resolver = (host: string) => Promise<readonly string[]>;

export function resolveWithin(host: string, resolver: Resolver, timeoutMs: number): Promise<readonly string[]> {
  return withTimeout(resolver(host), timeoutMs, `DNS gave no answer for ${host} in ${timeoutMs}ms`);
}
