import type { JsonObject } from '../core/json.ts';
import type { PublishedRequirement, PublishedScheme, PublishedSecurity } from './published-security.ts';

/**
 * `json` is read by every version at once. `proto-0.3` is for 0.3 over REST and gRPC. `go` is `json` with scopes as
 * the Go SDK writes them, since it rejects a whole card that has them as 1.0 prescribes.
 */
export type CardFormat = 'json' | 'proto-0.3' | 'go';

/** The requirements of a card or a skill, under the name that each version gives them. */
export function requirementFields(requirements: readonly PublishedRequirement[], format: CardFormat): JsonObject {
  if (requirements.length === 0) return {};
  const inProtoForm = requirements.map((alternative) => ({
    schemes: Object.fromEntries([...alternative].map(([name, list]) => [name, format === 'go' ? list : { list }])),
  }));
  if (format === 'proto-0.3') return { security: inProtoForm };
  return {
    security: requirements.map((alternative) => Object.fromEntries(alternative)),
    securityRequirements: inProtoForm,
  };
}

/** Each scheme has its 0.3 members and its 1.0 member side by side, which every SDK reads. */
export function securitySchemes({ schemes, hasExternalOrg }: PublishedSecurity): JsonObject {
  const keyNote = hasExternalOrg ? ' A key alone is not enough for another organisation.' : '';
  return Object.fromEntries(
    [...schemes].flatMap(([name, { credential, scopes }]) => {
      const scheme = renderScheme(credential, [...scopes], keyNote);
      return scheme ? [[name, scheme]] : [];
    }),
  );
}

/** For clients of 0.1, which read only this field. */
export function authenticationBlock({ schemes }: PublishedSecurity): JsonObject {
  const words = { apiKey: 'ApiKey', bearer: 'Bearer', oauth2: 'OAuth2', mtls: 'mTLS', unreadable: 'Unsupported' };
  const credentials = [...schemes.values()].map(({ credential }) => credential);
  const key = credentials.find((credential) => credential.kind === 'apiKey');
  const tokenUrl = credentials
    .map((credential) => credential.kind === 'oauth2' && credential.issuer?.tokenUrl)
    .find(Boolean);
  return {
    schemes: [...new Set(credentials.map(({ kind }) => words[kind]))],
    ...((key ?? tokenUrl) && { credentials: JSON.stringify({ in: key?.in, name: key?.name, tokenUrl }) }),
  };
}

function renderScheme(credential: PublishedScheme, scopes: readonly string[], keyNote: string): JsonObject | undefined {
  const merged = (type: string, member: string, body: JsonObject): JsonObject => ({ type, ...body, [member]: body });
  const bearer = (description: string, format?: JsonObject): JsonObject =>
    merged('http', 'httpAuthSecurityScheme', { description, scheme: 'bearer', ...format });
  switch (credential.kind) {
    case 'apiKey': {
      const body = { description: `An API key for this gateway.${keyNote}`, name: credential.name };
      return { type: 'apiKey', ...body, in: credential.in, apiKeySecurityScheme: { ...body, location: credential.in } };
    }
    case 'bearer':
      return bearer(`An API key for this gateway, or a token from an issuer that it trusts.${keyNote}`);
    case 'oauth2': {
      if (!credential.issuer) return bearer('An OAuth2 token from an issuer that this gateway trusts.');
      const { name, tokenUrl, metadataUrl } = credential.issuer;
      if (tokenUrl === undefined) {
        // An OAuth2 scheme must have a token URL. The format says that an API key will not do as this bearer token.
        return bearer('An OAuth2 token from the issuer agreed for your organisation.', { bearerFormat: 'OAuth2' });
      }
      return merged('oauth2', 'oauth2SecurityScheme', {
        description: `A client_credentials token from the issuer ${name}.`,
        flows: { clientCredentials: { tokenUrl, scopes: Object.fromEntries(scopes.map((scope) => [scope, scope])) } },
        ...(metadataUrl !== undefined && { oauth2MetadataUrl: metadataUrl }),
      });
    }
    case 'mtls':
      return merged('mutualTLS', 'mtlsSecurityScheme', {
        description: 'A client certificate that this gateway trusts.',
      });
    case 'unreadable':
      return undefined;
  }
}
