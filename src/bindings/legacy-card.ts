import { wireMethod } from '../a2a/operations.ts';
import { done, type Work } from '../core/work.ts';
import type { BindingRequest, DecodedRequest } from './binding.ts';
import { QueryDocument } from './query.ts';
import { RestServerCodec } from './rest.ts';

const SPELLING = wireMethod('GetExtendedAgentCard', { binding: 'rest', version: '0.3' });

/** In 0.2 the extended card is a plain GET of `{url}/../agent/authenticatedExtendedCard`. */
export class LegacyCardCodec extends RestServerCodec {
  static readonly PATH = '/agent/authenticatedExtendedCard';

  override decode({ method }: BindingRequest): Work<DecodedRequest> {
    return done({
      operation: SPELLING.operation,
      dialect: SPELLING,
      document: new QueryDocument(''),
      params: {},
      paramsPath: [],
      url: { tenants: [] },
      encode: ({ path }) => ({
        method,
        path: new URL(`.${LegacyCardCodec.PATH}`, `http://agent${path}`).pathname,
        body: null,
      }),
    });
  }
}
