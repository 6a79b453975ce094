import { z } from 'zod';
import { file, httpUrl, instant, list, name, scope, sha256Hex } from './values.ts';

const expires = instant.optional().describe('When this credential stops working. `caller rotate --overlap` sets it.');

const hashed = z.strictObject({ sha256: sha256Hex.describe('The SHA-256 of the secret, in hex.'), expires });

const certificate = z
  .strictObject({
    san: z
      .string()
      .min(1)
      .refine((san) => !/^(URI|DNS|email):/.test(san), 'expected the name alone, without URI:, DNS: or email:')
      .optional()
      .describe("A URI, DNS or email name in a certificate from the org's CA."),
    cn: z.string().min(1).optional().describe("The common name of a certificate from the org's CA."),
    sha256: sha256Hex.optional().describe('The fingerprint of one certificate, which needs no CA.'),
    expires,
  })
  .refine(
    (entry) => [entry.san, entry.cn, entry.sha256].filter(Boolean).length === 1,
    'expected exactly one of san, cn and sha256',
  );

export const certificateIdText = z.string().regex(/^cert-[\da-f]{16}$/, 'expected cert- and 16 hex digits');

const revokedCertificate = z
  .strictObject({
    caller: name.describe('The caller that had it, for the audit log.'),
    id: certificateIdText.optional().describe('One certificate: `cert-` and the first 16 digits of its fingerprint.'),
    san: certificate.shape.san.describe('Every certificate with this name that was issued until `at`.'),
    cn: certificate.shape.cn.describe('Every certificate with this common name that was issued until `at`.'),
    at: instant.describe('When the revocation takes effect.'),
  })
  .refine(
    (entry) => [entry.id, entry.san, entry.cn].filter(Boolean).length === 1,
    'expected exactly one of id, san and cn',
  );

const token = z.strictObject({
  issuer: name.describe('A name under `issuers`.'),
  subject: z.string().min(1).describe("The client's id at that issuer."),
  expires,
});

const caller = z.strictObject({
  keys: list(hashed).default([]).describe('API keys.'),
  secrets: list(hashed).default([]).describe('Client secrets for the built-in issuer; the client id is `org/name`.'),
  certs: list(certificate).default([]).describe('Client certificates.'),
  tokens: list(token).default([]).describe('Tokens from outside issuers.'),
  scopes: list(scope).default([]).describe('The scopes of its keys and certificates, and all it can request.'),
});

export const org = z.strictObject({
  external: z.boolean().default(false).describe('Another organisation, whose callers need more than an API key.'),
  ca: file.optional().describe("CA certificates in PEM form, trusted only for this org's callers."),
  crl: list(file).default([]).describe("Revocation lists from the org's CA or its intermediates, PEM or DER."),
  revokedCerts: list(revokedCertificate)
    .default([])
    .describe('Certificates that stay refused. `caller revoke` and `caller rotate` write this list.'),
  webhooks: list(httpUrl).default([]).describe('The URLs below which its callers may register webhooks.'),
  callers: z.record(name, caller).default({}).describe('Its callers, by name.'),
});

export const issuer = z.strictObject({
  issuer: httpUrl.describe('The `iss` of its tokens, and where its metadata is discovered.'),
  audience: list(z.string().min(1)).describe('The `aud` of a token must contain at least one of these.'),
  jwksUrl: httpUrl.optional().describe('The URL of its signing keys. Discovered when left out.'),
  tokenUrl: httpUrl.optional().describe('The token endpoint to publish on cards. Discovered when left out.'),
  ca: file.optional().describe("PEM certificates to trust when calling it, instead of the system's."),
  provider: z
    .enum(['rfc9068', 'keycloak', 'auth0', 'okta', 'entra', 'generic'])
    .default('rfc9068')
    .describe(
      'The format of its tokens: their `typ`, and the claims that hold the client and its scopes. `generic` is `rfc9068` without `typ`.',
    ),
  introspection: z
    .strictObject({
      url: httpUrl.optional().describe('The introspection endpoint. Discovered when left out.'),
      clientId: z.string().min(1).describe("The gateway's client id at the issuer."),
      clientSecret: z.string().min(1).describe('The client secret.'),
      prefix: z
        .string()
        .min(1)
        .optional()
        .describe('The prefix of its opaque tokens. Required when several issuers use introspection.'),
    })
    .optional()
    .describe('Ask the issuer about opaque tokens (RFC 7662).'),
});

export type OrgConfig = z.output<typeof org>;
export type CallerConfig = z.output<typeof caller>;
export type IssuerConfig = z.output<typeof issuer>;
