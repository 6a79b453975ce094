import { createPrivateKey, randomBytes, X509Certificate } from 'node:crypto';
import { existsSync, readdirSync } from 'node:fs';
import { isIP } from 'node:net';
import { join } from 'node:path';
import type { Config } from '../../config/config.ts';
import { count } from '../../config/schema/values.ts';
import { CALLER_URN } from '../../core/caller.ts';
import { bareHost } from '../../core/network.ts';
import { parseCertificates } from '../../core/pem.ts';
import { messageOf, quote } from '../../core/refusal.ts';
import { type FileWrite, ignoring, readIfThere } from '../editing/files.ts';
import { type CallerName, parseInput } from '../input.ts';
import { bundle, createAuthority, fingerprintOf, issue, type KeyedCertificate } from './x509.ts';

export const SERVER_TLS = { cert: 'certs/server.pem', key: 'certs/server-key.pem' } as const;
const SERVER_CA = 'certs/ca.pem';
const AUTHORITY_DAYS = 3650;
export const DEFAULT_DAYS = 365;

export const orgCaFile = (org: string): string => `certs/${org}-ca.pem`;
export const keyFileOf = (certFile: string): string => certFile.replace(/\.pem$/, '-key.pem');

/** The `--days` option. A certificate ends earlier if its CA does. */
export function parseDays(text: string | undefined): number {
  return text === undefined ? DEFAULT_DAYS : parseInput('--days', count, text);
}

/** A certificate, and the writes that put it on disk. */
type Pending<T> = { readonly made: T; readonly writes: FileWrite[] };

export interface ServerCertificate {
  readonly ca: string;
  readonly cert: string;
  readonly key: string;
  readonly hosts: readonly string[];
  readonly expires: string;
}

export interface ClientCertificate {
  readonly cert: string;
  readonly key: string;
  readonly bundle: string;
  readonly password: string;
  readonly sha256: string;
  readonly expires: string;
}

/** A certificate for all of the gateway's host names, from its own CA, which is created if there is none. */
export function makeServerCertificate(
  config: Config,
  moreHosts: readonly string[],
  days: number,
): Pending<ServerCertificate> {
  const invalid = moreHosts.find((host) => !isIP(host) && !/^(\*\.)?[a-z\d-]+(\.[a-z\d-]+)*$/i.test(host));
  if (invalid !== undefined) throw new Error(`--host ${quote(invalid)}: expected a host name or an IP address`);
  const publicHost = bareHost(new URL(config.publicUrl).hostname);
  const agentHosts = Object.values(config.agents).flatMap(({ host, grpc }) => [host, grpc?.publicAddress?.host]);
  const hosts = [...new Set([publicHost, ...agentHosts, ...moreHosts, 'localhost', '127.0.0.1', '::1'])].filter(
    (host) => host !== undefined,
  );

  const { made: authority, writes } = openAuthority(config, SERVER_CA, 'a2a-gateway');
  const issued = issue(authority, { org: 'a2a-gateway', name: 'server', days }, 'serverAuth', hosts);
  const cert = config.resolve(SERVER_TLS.cert);
  const expires = expiryOf(new X509Certificate(issued.cert));
  return {
    made: { ca: config.resolve(SERVER_CA), cert, key: keyFileOf(cert), hosts, expires },
    writes: [...writes, ...filesOf(cert, issued)],
  };
}

/** A certificate from the org's CA, which is created if there is none. Its file names are unique. */
export function makeClientCertificate(
  config: Config,
  { org, name }: CallerName,
  days: number,
): Pending<ClientCertificate> {
  const { made: authority, writes } = openAuthority(config, orgCaFile(org), org);
  const issued = issue(authority, { org, name, days }, 'clientAuth', [`${CALLER_URN}${org}/${name}`]);
  const certificate = new X509Certificate(issued.cert);
  const sha256 = fingerprintOf(certificate);
  const base = config.resolve(`certs/${org}/${name}-${sha256.slice(0, 8)}`);
  const made = {
    cert: `${base}.pem`,
    key: keyFileOf(`${base}.pem`),
    bundle: `${base}.p12`,
    password: randomBytes(16).toString('hex'),
    sha256,
    expires: expiryOf(certificate),
  };
  const bundled = { path: made.bundle, content: bundle(issued, authority, made.password), secret: true };
  return { made, writes: [...writes, ...filesOf(made.cert, issued), bundled] };
}

function openAuthority(config: Config, file: string, org: string): Pending<KeyedCertificate> {
  const path = config.resolve(file);
  const [cert, key] = [readIfThere(path), readIfThere(keyFileOf(path))];
  const ignore = ignoring(config.resolve('certs'), ['*-key.pem', '*.p12']);
  if (cert === undefined && key === undefined) {
    const name = `CA ${randomBytes(4).toString('hex')}`;
    const authority = createAuthority({ org, name, days: AUTHORITY_DAYS });
    return { made: authority, writes: [...ignore, ...filesOf(path, authority)] };
  }
  if (cert === undefined || key === undefined) {
    const [present, missing] = cert === undefined ? [keyFileOf(file), file] : [file, keyFileOf(file)];
    throw new Error(`cannot issue a certificate: ${present} is there, but ${missing} is not`);
  }
  try {
    checkAuthority(new X509Certificate(cert), key);
  } catch (error) {
    throw new Error(`cannot issue a certificate from ${file}: ${messageOf(error)}`, { cause: error });
  }
  return { made: { cert, key }, writes: ignore };
}

function checkAuthority(certificate: X509Certificate, key: string): void {
  if (!certificate.ca) throw new Error('it is not a CA');
  if (certificate.publicKey.asymmetricKeyType !== 'rsa') throw new Error('only an RSA CA can be used');
  if (!certificate.checkPrivateKey(createPrivateKey(key))) throw new Error('the key beside it is not its own');
  if (Date.parse(certificate.validTo) < Date.now()) throw new Error('it has expired; move it and its key away');
}

function filesOf(path: string, { cert, key }: KeyedCertificate): FileWrite[] {
  return [
    { path: keyFileOf(path), content: key, secret: true },
    { path, content: cert },
  ];
}

export function formatInstant(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+Z$/, 'Z');
}

function expiryOf(certificate: X509Certificate): string {
  return formatInstant(Date.parse(certificate.validTo));
}

function certificatesIn(path: string): X509Certificate[] {
  const text = readIfThere(path) ?? '';
  try {
    return parseCertificates(text);
  } catch (error) {
    throw new Error(`${path} holds a certificate that cannot be read`, { cause: error });
  }
}

export function serverCertificate(config: Config): X509Certificate | undefined {
  return typeof config.tls === 'object' ? certificatesIn(config.resolve(config.tls.cert))[0] : undefined;
}

/** The file that clients must trust, if the gateway's certificate is from its own CA or signed by itself. */
export function privateCaFile(config: Config): string | undefined {
  const server = serverCertificate(config);
  if (!server || typeof config.tls !== 'object') return undefined;
  return [SERVER_CA, config.tls.cert]
    .map((file) => config.resolve(file))
    .find((path) => certificatesIn(path).some((authority) => server.verify(authority.publicKey)));
}

export interface CertificateFacts {
  readonly file: string;
  readonly subject: string;
  /** How the config uses it. */
  readonly use: string;
  readonly expires: string;
  readonly sha256: string;
}

/** The certificates under certs/, and those elsewhere that the config names. */
export function listCertificates(config: Config): CertificateFacts[] {
  const uses = new Map<string, string>();
  const note = (file: string | undefined, use: string): unknown => file && uses.set(config.resolve(file), use);
  note(privateCaFile(config), "the gateway's CA");
  if (typeof config.tls === 'object') note(config.tls.cert, 'server');
  for (const [name, { upstreamTls }] of Object.entries(config.agents)) {
    note(upstreamTls?.ca, `CA of agent ${name}`);
    note(upstreamTls?.cert, `shown to agent ${name}`);
  }
  const pins = new Map<string | undefined, string>();
  for (const { name: org, ca, callers } of config.registry.orgs) {
    note(ca, `CA of ${org}`);
    for (const { id, certs } of callers) {
      for (const { sha256, expires = Number.POSITIVE_INFINITY } of certs) {
        if (expires > Date.now()) pins.set(sha256, `caller ${id}`);
      }
    }
  }

  const folder = config.resolve('certs');
  const names = existsSync(folder) ? readdirSync(folder, { recursive: true, encoding: 'utf8' }) : [];
  const found = names.filter((name) => /\.(pem|crt)$/.test(name)).map((name) => join(folder, name));
  return [...new Set([...uses.keys(), ...found.toSorted()])].flatMap((file) =>
    certificatesIn(file).map((certificate) => {
      const sha256 = fingerprintOf(certificate);
      const subject = (certificate.subject ?? '').replaceAll('\n', ', ');
      const use = uses.get(file) ?? pins.get(sha256) ?? 'not in use';
      return { file, subject, use, expires: expiryOf(certificate), sha256 };
    }),
  );
}
