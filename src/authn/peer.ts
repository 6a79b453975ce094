import type { X509Certificate } from 'node:crypto';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { sha256 } from './credential.ts';

const MAX_INTERMEDIATES = 8;

/** Certificates as a client sent them. TLS has shown that it has the leaf's private key; the rest is unverified. */
export interface CertificateChain {
  readonly leaf: X509Certificate;
  readonly intermediates: readonly X509Certificate[];
  /** The leaf's SHA-256 in hex. */
  readonly fingerprint: string;
  /** Equal for equal chains. */
  readonly id: string;
}

/** The other end of a connection. */
export interface Peer {
  readonly address: string;
  readonly chain: CertificateChain | undefined;
}

export interface AuthRequest {
  /** By lower-case name. Throws if the header is repeated. */
  header(name: string): string | undefined;
  /** Raw, with no `?`. */
  readonly query: string;
  readonly peer: Peer;
}

/**
 * Call once per connection: Node returns the intermediates only on the first read. `socket.authorized` is not used: it
 * does not say which org's CA signed, is stale after a reload, and is true on a resumed connection with no certificate.
 */
export function capturePeer(socket: TLSSocket | Socket): Peer {
  const certificates: X509Certificate[] = [];
  let next = socket instanceof TLSSocket ? socket.getPeerX509Certificate() : undefined;
  for (; next && certificates.length <= MAX_INTERMEDIATES; next = next.issuerCertificate) certificates.push(next);
  return { address: unmapped(socket.remoteAddress ?? ''), chain: chainOf(certificates) };
}

export function chainOf(certificates: readonly X509Certificate[]): CertificateChain | undefined {
  const [leaf, ...intermediates] = certificates.slice(0, MAX_INTERMEDIATES + 1);
  if (!leaf) return undefined;
  const id = sha256(Buffer.concat([leaf, ...intermediates].map(({ raw }) => raw)));
  return { leaf, intermediates, fingerprint: sha256(leaf.raw), id };
}

/** A dual-stack listener reports IPv4 clients as `::ffff:a.b.c.d`. */
export function unmapped(address: string): string {
  return address.replace(/^::ffff:(?=\d+\.)/i, '');
}
