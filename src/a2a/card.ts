import type { JsonObject } from '../core/json.ts';
import type { Dialect } from './operations.ts';

/** Where an API key goes when a card names no place for it. */
export const DEFAULT_KEY_HEADER = 'X-API-Key';

/** A way to send a credential, in one form for all card versions. */
export type SecurityScheme =
  | { readonly kind: 'apiKey'; readonly in: 'header' | 'query' | 'cookie'; readonly name: string }
  /** HTTP bearer: met by a token, or by an API key sent as one. */
  | { readonly kind: 'bearer' }
  /** OAuth2 or OpenID Connect: met by a token from an issuer that the operator trusts. */
  | { readonly kind: 'oauth2' }
  | { readonly kind: 'mtls' }
  /** Never met. */
  | { readonly kind: 'unreadable'; readonly why: string };

export interface SchemeRequirement {
  /** The scheme's name on the card. */
  readonly name: string;
  readonly scheme: SecurityScheme;
  readonly scopes: readonly string[];
}

/** All of these together. An empty alternative asks for nothing. */
export type SecurityRequirement = readonly SchemeRequirement[];

/** Any one of these. An empty list means that the card declares nothing, which is not the same as open. */
export type SecurityRequirements = readonly SecurityRequirement[];

export interface Skill {
  readonly id: string;
  readonly name: string;
  readonly tags: readonly string[];
  /** Needed in addition to the card's. */
  readonly requirements: SecurityRequirements;
}

/** A dialect that the agent speaks, and where. A card that may be 0.1 or 0.2 says `0.3`. */
export interface Endpoint extends Dialect {
  /** The path at the upstream; empty for gRPC. */
  readonly path: string;
  /** The port that the card gives for gRPC. */
  readonly port?: number;
  readonly tenant?: string;
}

/** An Agent Card of any version, read into one shape. */
export interface Card {
  readonly name: string;
  readonly version: string;
  readonly endpoints: readonly Endpoint[];
  readonly requirements: SecurityRequirements;
  readonly skills: readonly Skill[];
  /** As the agent published it. */
  readonly source: JsonObject;
}
