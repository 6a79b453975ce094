import * as sdk from '@a2a-js/sdk';
import { A2AService } from '@a2a-js/sdk/server/grpc';

export type Binding = 'jsonrpc' | 'rest' | 'grpc';
export type Operation = keyof typeof OPERATIONS;

/** The text of every message: which call it is, and how the agent is to answer. */
export interface Script {
  readonly call: number;
  readonly events: number;
  readonly gapMs: number;
  readonly padding: number;
  /** The agent answers 503, or UNAVAILABLE in gRPC. */
  readonly fails?: boolean;
}

/** Called when a call is half done. The call continues when the promise resolves. */
export type Pause = () => Promise<unknown>;

/** One gRPC method, read and written as the JSON that the other bindings carry. */
function grpcMethod(method: any, request: any, reply: any) {
  const codec = (type: any, serialize: (value: unknown) => Buffer, deserialize: (bytes: Buffer) => unknown) => ({
    read: (message: Buffer) => type.toJSON(deserialize(message)),
    write: (json: object) => {
      const frame = Buffer.concat([Buffer.alloc(5), serialize(type.fromJSON(json))]);
      frame.writeUInt32BE(frame.length - 5, 1);
      return frame;
    },
  });
  return {
    path: method.path as string,
    request: codec(request, method.requestSerialize, method.requestDeserialize),
    reply: codec(reply, method.responseSerialize, method.responseDeserialize),
  };
}

export const OPERATIONS = {
  SendMessage: {
    rest: '/message:send',
    grpc: grpcMethod(A2AService.sendMessage, sdk.SendMessageRequest, sdk.SendMessageResponse),
  },
  SendStreamingMessage: {
    rest: '/message:stream',
    grpc: grpcMethod(A2AService.sendStreamingMessage, sdk.SendMessageRequest, sdk.StreamResponse),
  },
  GetTask: { rest: '/tasks/{id}', grpc: grpcMethod(A2AService.getTask, sdk.GetTaskRequest, sdk.Task) },
  ListTasks: { rest: '/tasks', grpc: grpcMethod(A2AService.listTasks, sdk.ListTasksRequest, sdk.ListTasksResponse) },
  CancelTask: { rest: '/tasks/{id}:cancel', grpc: grpcMethod(A2AService.cancelTask, sdk.CancelTaskRequest, sdk.Task) },
};

export const taskOf = (call: number) => `task-${call}`;

/** A call's number travels as its trace id, which reaches both the agent and the audit log. */
export const traceOf = (call: number) => `00-${call.toString(16).padStart(32, '0')}-0000000000000001-00`;
export const callOf = (traceparent: unknown) => Number.parseInt(String(traceparent).split('-')[1] ?? '', 16);

export async function* grpcMessages(body: AsyncIterable<Buffer>) {
  let pending = Buffer.alloc(0);
  for await (const chunk of body) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 5 && pending.length >= 5 + pending.readUInt32BE(1)) {
      const end = 5 + pending.readUInt32BE(1);
      yield pending.subarray(5, end);
      pending = pending.subarray(end);
    }
  }
  if (pending.length > 0) throw new Error('the stream ended inside a gRPC message');
}
