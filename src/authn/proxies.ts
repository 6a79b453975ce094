import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import { LRUCache } from 'lru-cache';
import type { Config } from '../config/config.ts';
import { inRanges } from '../core/network.ts';
import { pemBlocks } from '../core/pem.ts';
import { messageOf } from '../core/refusal.ts';
import { badCredential } from './credential.ts';
import { growingCache } from './growing-cache.ts';
import { type AuthRequest, type CertificateChain, chainOf, type Peer, unmapped } from './peer.ts';

/** The headers in which a proxy forwards certificates. RFC 9440 has a second one for the intermediates. */
export function certificateHeaders({ trustedProxies }: Config): string[] {
  const header = trustedProxies?.certificateHeader?.toLowerCase();
  if (header === undefined) return [];
  return header === 'client-cert' ? [header, 'client-cert-chain'] : [header];
}

/** Reads a client's address and certificate from forwarding headers, but only if a trusted proxy sent them. */
export class TrustedProxies {
  readonly #isProxy: (address: string) => boolean;
  readonly #headers: readonly string[];
  readonly #isProxyCache = growingCache<boolean>(4096);
  readonly #chains = new LRUCache<string, CertificateChain>({
    max: 4096,
    maxSize: 16e6,
    sizeCalculation: (_, key) => key.length,
  });

  constructor(config: Config) {
    this.#isProxy = inRanges(config.trustedProxies?.addresses ?? []);
    this.#headers = certificateHeaders(config);
  }

  /** The nearest hop that is not a trusted proxy. The client can forge the entries to the left of it. */
  addressOf(request: AuthRequest): string {
    let { address } = request.peer;
    if (!this.#trusts(address)) return address;
    for (const hop of request.header('x-forwarded-for')?.split(',').reverse() ?? []) {
      const ip = unmapped(hop.trim().replace(/^\[(.*)\](?::\d+)?$|^([\d.]+):\d+$/, '$1$2'));
      if (isIP(ip) === 0) break;
      address = ip;
      if (!this.#trusts(ip)) break;
    }
    return address;
  }

  /** Behind a proxy that forwards certificates, the proxy's own TLS certificate is ignored. */
  chainOf(request: AuthRequest): Peer['chain'] {
    const [leafHeader, chainHeader] = this.#headers;
    if (leafHeader === undefined || !this.#trusts(request.peer.address)) return request.peer.chain;
    const leaf = request.header(leafHeader);
    if (!leaf) return undefined;
    const rest = chainHeader && request.header(chainHeader);
    const text = rest ? `${leaf},${rest}` : leaf;
    const known = this.#chains.get(text);
    if (known) return known;
    const chain = parseForwarded(text, leafHeader);
    if (chain) this.#chains.set(text, chain);
    return chain;
  }

  #trusts(address: string): boolean {
    let trusted = this.#isProxyCache.get(address);
    if (trusted === undefined) {
      trusted = this.#isProxy(address);
      this.#isProxyCache.set(address, trusted);
    }
    return trusted;
  }
}

function parseForwarded(value: string, header: string): CertificateChain | undefined {
  try {
    const text = decodeURIComponent(/^(by|hash|cert|chain|subject|uri|dns)=/i.test(value) ? envoyPem(value) : value);
    // RFC 9440 puts colons around base64 DER; HAProxy and Traefik send it bare.
    const blocks = text.startsWith('-----')
      ? pemBlocks(text, 'CERTIFICATE')
      : text.split(',').map((item) => Buffer.from(item.replaceAll(':', ''), 'base64'));
    if (blocks.length === 0) throw new Error('it holds no certificate');
    return chainOf(blocks.slice(0, 10).map((der) => new X509Certificate(der)));
  } catch (error) {
    throw badCredential('the forwarded client certificate cannot be read', {
      detail: `${header}: ${messageOf(error)}`,
      fix: 'have the balancer replace this header with URL-encoded PEM, base64 DER, RFC 9440 or Envoy XFCC',
    });
  }
}

/** Reads every field of `x-forwarded-client-cert` in turn, since a quoted subject may itself contain `Cert=`. */
function envoyPem(value: string): string {
  const fields = new Map<string, string>();
  let read = 0;
  for (const [whole, key = '', quoted, bare] of value.matchAll(/(\w+)=(?:"((?:[^"\\]|\\.)*)"|([^";,]*))(?:;|$)/gy)) {
    const name = key.toLowerCase();
    if (fields.has(name) && (name === 'cert' || name === 'chain')) throw new Error(`it has two ${name} fields`);
    fields.set(name, quoted ?? bare ?? '');
    read += whole.length;
  }
  if (read < value.length) throw new Error('expected one element; set forward_client_cert_details to SANITIZE_SET');
  const pem = fields.get('chain') ?? fields.get('cert');
  if (!pem) throw new Error('it has neither Cert nor Chain; turn one on in set_current_client_cert_details');
  return pem;
}
