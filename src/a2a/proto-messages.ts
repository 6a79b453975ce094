import { SERVICE_03 } from './proto-0.3.generated.ts';
import { SERVICE_10 } from './proto-1.0.generated.ts';
import { many, one } from './proto-fields.ts';
import type { ProtoMessage } from './protobuf.ts';

/** The gRPC request and reply message of each operation, by version. */
export const PROTO_MESSAGES = { '1.0': SERVICE_10, '0.3': SERVICE_03 };

/** google.rpc.Status, in which every detail is a google.rpc.ErrorInfo. */
export const RPC_STATUS: ProtoMessage = {
  1: one('code', 'int'),
  2: one('message'),
  3: many('details', { 1: one('typeUrl'), 2: one('value', { 1: one('reason'), 2: one('domain') }) }),
};
