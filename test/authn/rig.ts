import { createHash } from 'node:crypto';
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { connect, createServer, type TLSSocket } from 'node:tls';
import { onTestFinished } from 'vitest';
import type { SchemeRequirement, SecurityRequirements } from '../../src/a2a/card.ts';
import { compileAuthRequirements } from '../../src/authn/auth-requirements.ts';
import { Authenticator } from '../../src/authn/authenticator.ts';
import { capturePeer, type Peer } from '../../src/authn/peer.ts';
import type { Principal } from '../../src/authn/principal.ts';
import { compileTrust } from '../../src/authn/trust.ts';
import { DAY } from '../../src/core/clock.ts';
import type { Refusal } from '../../src/core/refusal.ts';
import { BuiltinIssuer } from '../../src/issuer/issuer.ts';
import { SigningKeys } from '../../src/issuer/keys.ts';
import type { StoreWrite } from '../../src/store/store.ts';
import { configFrom } from '../support/config.ts';
import { Authority, type Issued } from '../support/pki.ts';

export const PUBLIC_URL = 'https://gateway.example';
export const AGENTS = { sales: { upstream: 'http://127.0.0.1:1' }, hr: { upstream: 'http://127.0.0.1:1' } };
export const quiet = { info() {}, warn() {}, error() {} };

export const hashed = (secret: string, more = {}) => ({
  sha256: createHash('sha256').update(secret).digest('hex'),
  ...more,
});
export const bearing = (token: string) => ({ authorization: `Bearer ${token}` });

const demand =
  (scheme: SchemeRequirement['scheme']) =>
  (...scopes: string[]): SchemeRequirement => ({ name: scheme.kind, scheme, scopes });
export const keyIn = (place: 'header' | 'query' | 'cookie', name: string) =>
  demand({ kind: 'apiKey', in: place, name })();
export const oauth = demand({ kind: 'oauth2' });
export const mtls = demand({ kind: 'mtls' });
export const bearer = demand({ kind: 'bearer' });

export interface Sent {
  headers?: Record<string, string>;
  query?: string;
  peer?: Peer;
  agent?: string;
  card?: SecurityRequirements;
}

export function requestOf({ headers = {}, query = '', peer = { address: '192.0.2.1', chain: undefined } }: Sent) {
  return { header: (name: string) => headers[name], query, peer };
}

export function memoryRecords() {
  const data = new Map<string, string>();
  return {
    data,
    get: async (keys: readonly string[]) => keys.map((key) => data.get(key)),
    claim: async (key: string, value: string) => data.get(key) ?? data.set(key, value).get(key)!,
    async apply(changes: readonly StoreWrite[]) {
      for (const change of changes) {
        if (change.kind === 'put') data.set(change.key, change.value);
        if (change.kind === 'delete') data.delete(change.key);
      }
    },
  };
}

export async function compile(settings: object, files: Record<string, unknown> = {}) {
  const { config, problems } = configFrom({ publicUrl: PUBLIC_URL, agents: AGENTS, ...settings }, {}, files);
  return { config, problems, trust: await compileTrust(config, problems) };
}

/** An authenticator and an issuer, wired as in the gateway, on a clock that the test can move. */
export async function rig(settings: object, files: Record<string, unknown> = {}, records = memoryRecords()) {
  let offset = 0;
  const clock = () => Date.now() + offset;
  const keys = await SigningKeys.open(records, { clock, log: quiet, rotationMs: 30 * DAY });
  let issuer: BuiltinIssuer;
  let authenticator: Authenticator;
  onTestFinished(async () => {
    keys.close();
    await authenticator?.close();
  });

  async function load(next: object, nextFiles = files) {
    const { config, problems, trust } = await compile(next, nextFiles);
    problems.throwIfAny();
    issuer = new BuiltinIssuer(config, trust, keys, clock);
    const { verifyOwnToken } = issuer;
    authenticator = new Authenticator(config, trust, { clock, log: quiet, verifyOwnToken }, authenticator);
    await authenticator.ready();
    return config;
  }
  const config = await load(settings);
  const requirements = ({ agent = 'sales', card = [] }: Sent = {}) => compileAuthRequirements(config, agent, card, []);
  const authenticate = async (sent: Sent) => authenticator.authenticate(requestOf(sent), requirements(sent));

  return {
    get authenticator() {
      return authenticator;
    },
    get issuer() {
      return issuer;
    },
    keys,
    clock,
    requirements,
    authenticate,
    reload: load,
    /** The refusal that would end this principal's stream, if any. */
    recheck: (principal: Principal) =>
      authenticator.recheck(principal).then(
        () => undefined,
        (refusal: Refusal) => refusal,
      ),
    advance: (ms: number) => void (offset += ms),
    /** The caller's id, or the reason for refusing. */
    outcome: (sent: Sent) =>
      authenticate(sent).then(
        ({ caller }) => caller.id,
        (refusal: Refusal) => refusal.reason ?? Promise.reject(refusal),
      ),
    refusal: (sent: Sent) =>
      authenticate(sent).then(
        ({ caller }) => Promise.reject(new Error(`${caller.id} was admitted`)),
        (refusal: Refusal) => refusal,
      ),
  };
}

const serverCertificate = Authority.create('Server CA').then(async (ca) => ({ ca, ...(await ca.server()) }));

/** A TLS listener set up as the gateway's. With `ca`, OpenSSL gives its own verdict on each client as well. */
export async function tlsListener(ca?: string) {
  const { cert, key, ca: serverCa } = await serverCertificate;
  const server = createServer({ cert, key, ca, requestCert: true, rejectUnauthorized: false });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const { port } = server.address() as AddressInfo;

  return async (client?: Pick<Issued, 'cert' | 'key'>, options = {}) => {
    const socket = connect({ port, host: '127.0.0.1', ca: serverCa.pem, ...client, ...options });
    const session = once(socket.resume(), 'session').catch(() => []);
    const [accepted] = (await once(server, 'secureConnection')) as [TLSSocket];
    const seen = { peer: capturePeer(accepted), authorized: accepted.authorized, resumed: accepted.isSessionReused() };
    // Session tickets leave with the first bytes that the server writes.
    accepted.on('error', () => {}).end('bye');
    await once(socket, 'close');
    return { ...seen, session };
  };
}

/** What the gateway sees of a client that connects with this certificate. */
export async function peerOf(client: Pick<Issued, 'cert' | 'key'>) {
  return (await (await tlsListener())(client)).peer;
}
