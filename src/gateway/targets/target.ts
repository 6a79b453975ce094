import type { Call } from '../../a2a/call.ts';
import type { Endpoint } from '../../a2a/card.ts';
import type { Edit } from '../../a2a/document.ts';
import type { Action, Dialect } from '../../a2a/operations.ts';
import type { EncodedRequest } from '../../bindings/binding.ts';
import type { Agent } from '../snapshot.ts';

/** The part of an agent that the router found for a request: one of its A2A bindings, or a declared route. */
export interface Target {
  readonly agent: Agent;
  /** A public route needs no credential, no rule and no quota. */
  readonly isPublic: boolean;
  /** Present if the URL alone gives the action, so that it can be checked before the body is read. */
  readonly action: Action | undefined;
  /** Throws a refusal if the request is malformed or ambiguous. */
  decode(body: Buffer): DecodedCall | Promise<DecodedCall>;
}

export interface DecodedCall {
  /** Its `dialect` is the caller's. */
  readonly call: Call;
  /** The path and query of the file that it downloads, if that file has an owner. */
  readonly file?: string | undefined;
  /** Returns `undefined` for a declared route, whose reply is not A2A. Throws a refusal if no endpoint fits. */
  selectEndpoint(): AgentSide | undefined;
  /** The request for the agent: the bytes that were checked, with these edits. */
  encode(endpoint: Endpoint | undefined, edits: readonly Edit[]): EncodedRequest;
}

/** Where the agent takes a call, and the dialect in which it gets the call and answers. */
export interface AgentSide {
  readonly endpoint: Endpoint;
  readonly dialect: Dialect;
}
