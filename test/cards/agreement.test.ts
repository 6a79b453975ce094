import fc from 'fast-check';
import { afterAll, expect, it } from 'vitest';
import type { SecurityRequirements } from '../../src/a2a/card.ts';
import { parseCard } from '../../src/cards/parse.ts';
import { bearing, hashed, peerOf, rig, type Sent } from '../authn/rig.ts';
import { startIdp } from '../support/idp.ts';
import { selfSigned } from '../support/pki.ts';
import { cardWith, publish, SCHEMES, setUp } from './fixtures.ts';

const RUNS = { seed: 20_270_102, numRuns: 150 };
const securitySchemes = { ...SCHEMES, param: { type: 'apiKey', in: 'query', name: 'key' } };

const [idp, certificate] = await Promise.all([startIdp(), selfSigned()]);
afterAll(() => idp.close());

/** What the caller puts on a request. Each of its credentials has the scope `held`, and none has `lacked`. */
interface Credentials {
  keys: string[];
  bearer: 'key' | 'token' | undefined;
  certificate: boolean;
}

const combinations: Credentials[] = [[], ['X-Key'], ['key'], ['X-API-Key'], ['X-Key', 'key']].flatMap((keys) =>
  ([undefined, 'key', 'token'] as const).flatMap((bearer) =>
    [false, true].map((certificate) => ({ keys, bearer, certificate })),
  ),
);

const scopes = fc.constantFrom([], [], ['held'], ['held'], ['held', 'lacked']);
const alternative = fc.dictionary(fc.constantFrom(...Object.keys(securitySchemes)), scopes, { maxKeys: 3 });
const security = fc.array(alternative, { maxLength: 3 });

/** Whether a client that reads the published card would take these credentials to be enough. */
function looksEnough(credentials: Credentials, offered: Record<string, string[]>[], schemes: Record<string, any>) {
  const has = (scheme: any) =>
    (scheme?.type === 'apiKey' && credentials.keys.includes(scheme.name)) ||
    (scheme?.type === 'http' && credentials.bearer === 'key' && scheme.bearerFormat !== 'OAuth2') ||
    (['http', 'oauth2'].includes(scheme?.type) && credentials.bearer === 'token') ||
    (scheme?.type === 'mutualTLS' && credentials.certificate);
  return offered.some((demands) =>
    Object.entries(demands).every(([name, asked]) => has(schemes[name]) && !asked.includes('lacked')),
  );
}

it.each([
  ['an internal', false],
  ['an external', true],
])('a published card offers %s caller just what the gateway accepts', async (_, external) => {
  const caller = {
    keys: [hashed('secret')],
    certs: [{ sha256: certificate.sha256 }],
    tokens: [{ issuer: 'corp', subject: 'client' }],
    scopes: ['held'],
  };
  const orgs = { acme: { external, callers: { prod: caller } } };
  const { authenticate, authenticator } = await rig({ orgs, issuers: { corp: idp.config } });
  const setup = { gateway: { tls: { cert: 'cert.pem', key: 'key.pem' }, orgs: { acme: { external } } } };
  const token = await idp.sign({ sub: 'client', client_id: 'client', scope: 'held' });
  const peer = await peerOf(certificate);

  const accepts = (credentials: Credentials, card: SecurityRequirements) => {
    const sent: Sent = {
      card,
      headers: {
        ...Object.fromEntries(credentials.keys.map((name) => [name.toLowerCase(), 'secret'])),
        ...(credentials.bearer && bearing(credentials.bearer === 'key' ? 'secret' : token)),
      },
      query: credentials.keys.includes('key') ? 'key=secret' : '',
      ...(credentials.certificate && { peer }),
    };
    return authenticate(sent).then(
      (principal) => principal.caller.id === 'acme/prod',
      () => false,
    );
  };

  const property = fc.asyncProperty(security, async (asked) => {
    const source = cardWith({ securitySchemes, security: asked });
    const { requirements } = parseCard(source, setUp(setup));
    const { json } = await publish(source, setup, { issuers: authenticator.publishedIssuers('sales') });
    const isOpen = requirements.some((demands) => demands.length === 0);
    for (const credentials of combinations) {
      const isKeyAlone = credentials.bearer !== 'token' && !credentials.certificate;
      const promised = looksEnough(credentials, json.security, json.securitySchemes) && !(external && isKeyAlone);
      // An open agent takes any credential that names a caller, in more combinations than are worth listing.
      if (isOpen && !promised) continue;
      expect({ credentials, accepted: await accepts(credentials, requirements) }).toEqual({
        credentials,
        accepted: promised,
      });
    }
  });
  await fc.assert(property, RUNS);
});
