// What callers and the agent say to each other, in A2A 1.0.
import type { Headers } from './http1.ts';
import { uint32, varint } from './http2.ts';

export const AGENT = 'sales';
export const SKILL = 'price-lookup';
export const OTHER_SKILL = 'refund';

export interface Reply {
  /** Unknown over HTTP/2. */
  readonly status?: number;
  /** Only the start of one that is very large. */
  readonly body: string;
  readonly bytes: number;
}

export interface Call {
  readonly method: 'GET' | 'POST';
  readonly path: string;
  readonly headers: Headers;
  readonly body: string;
  readonly accepts: (reply: Reply) => boolean;
}

export const prose = (length: number): string => ''.padEnd(length, 'What would forty of these cost us in March? ');

/** A data part of about this many bytes, made of small rows. */
export function rows(bytes: number): object {
  const row = (index: number): object => ({ id: 100_000 + index, sku: 'a1', n: index % 10 });
  const length = Math.floor(bytes / `${JSON.stringify(row(0))},`.length);
  return { data: { rows: Array.from({ length }, (_, index) => row(index)) } };
}

/** The text of a message that tells the agent to fail, never to answer, to stream nothing, or to give a large reply. */
export const cue = (what: 'fail' | 'hang' | 'idle' | 'text' | 'rows', bytes = 0): string => `cue:${what}:${bytes}`;
export const CUE = /cue:(\w+):(\d+)/;

/** Brings a JSON-RPC send to 1 KB. */
const QUESTION = prose(860);
const ANSWER = prose(120);
const MESSAGE_ID = '6f1c2a34-5b7d-4e89-9a01-23456789abcd';
const UUIDS = /[\da-f]{8}-[\da-f-]{27}/g;

export const rpcResult = (result: string): string => `{"jsonrpc":"2.0","id":1,"result":${result}}`;

export const task = (id: string, contextId: string, state = 'COMPLETED'): string =>
  `{"id":"${id}","contextId":"${contextId}","status":{"state":"TASK_STATE_${state}"},` +
  `"artifacts":[{"artifactId":"answer","parts":[{"text":"${ANSWER}"}]}]}`;

const field = (number: number, content: string): string => varint((number << 3) | 2) + varint(content.length) + content;
const enumField = (number: number, value: number): string => varint(number << 3) + varint(value);
const grpcMessage = (content: string): string => `\0${uint32(content.length)}${content}`;
const PROTO_OUTCOME = field(3, enumField(1, 3)) + field(4, field(1, 'answer') + field(4, field(1, ANSWER)));

type Render = (taskId: string, contextId: string) => string;

/** The agent's reply to a send, in each binding. */
export const SENT = {
  jsonrpc: (id, contextId) => rpcResult(`{"task":${task(id, contextId)}}`),
  rest: (id, contextId) => `{"task":${task(id, contextId)}}`,
  grpc: (id, contextId) => grpcMessage(field(1, field(1, id) + field(2, contextId) + PROTO_OUTCOME)),
} satisfies Record<string, Render>;

/** Accepts only what the agent wrote, byte for byte. */
export function exactly(render: Render): Call['accepts'] {
  return ({ status = 200, body }) => {
    const [id = '', contextId = ''] = body.match(UUIDS) ?? [];
    return status === 200 && body === render(id, contextId);
  };
}

export function answers(status: number, text = ''): Call['accepts'] {
  return (reply) => (reply.status ?? 200) === status && reply.body.includes(text);
}

export function saying(text = QUESTION): { message: object } {
  return { message: { messageId: MESSAGE_ID, role: 'ROLE_USER', parts: [{ text }] } };
}

export function rpc(method: string, params: object, headers: Headers, accepts: Call['accepts']): Call {
  return {
    method: 'POST',
    path: `/agents/${AGENT}/`,
    headers: { 'content-type': 'application/json', 'a2a-version': '1.0', ...headers },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params }),
    accepts,
  };
}

export const toAgent = (agent: string, call: Call): Call => ({ ...call, path: `/agents/${agent}/` });

export function send(headers: Headers, text?: string): Call {
  return rpc('SendMessage', saying(text), { 'x-a2a-skill': SKILL, ...headers }, exactly(SENT.jsonrpc));
}

export function sendPart(headers: Headers, part: object, contextId?: string): Call {
  const params = { message: { ...saying().message, parts: [part], contextId } };
  return rpc('SendMessage', params, { 'x-a2a-skill': SKILL, ...headers }, answers(200, 'TASK_STATE_COMPLETED'));
}

/** A small send whose reply has about this many bytes. */
export function sendForReply(headers: Headers, shape: 'text' | 'rows', bytes: number): Call {
  const call = sendPart(headers, { text: cue(shape, bytes) });
  return { ...call, accepts: (reply) => call.accepts(reply) && reply.bytes > bytes };
}

export function cancel(headers: Headers, id: string): Call {
  return rpc('CancelTask', { id }, headers, answers(200, 'TASK_STATE_CANCELED'));
}

export function streamingSend(headers: Headers, text?: string): Call {
  const asked = { 'x-a2a-skill': SKILL, accept: 'text/event-stream', ...headers };
  return rpc('SendStreamingMessage', saying(text), asked, answers(200, 'TASK_STATE_WORKING'));
}

export function restSend(headers: Headers): Call {
  const path = `/agents/${AGENT}/rest/message:send`;
  return { ...send(headers), path, body: JSON.stringify(saying()), accepts: exactly(SENT.rest) };
}

export function grpcSend(headers: Headers, text = QUESTION): Call {
  return {
    ...send({ ...headers, 'content-type': 'application/grpc', te: 'trailers' }),
    path: '/lf.a2a.v1.A2AService/SendMessage',
    body: grpcMessage(field(2, field(1, MESSAGE_ID) + enumField(4, 1) + field(5, field(1, text)))),
    accepts: exactly(SENT.grpc),
  };
}
