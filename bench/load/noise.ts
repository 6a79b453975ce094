// A program that makes the calls in ./noise.json until SIGTERM, and then prints how many got each outcome. It uses
// Node's own clients, since large bodies need flow control.
import { readFileSync } from 'node:fs';
import { request as httpRequest, type IncomingHttpHeaders } from 'node:http';
import { type ClientHttp2Session, connect } from 'node:http2';
import { request as httpsRequest } from 'node:https';
import type { Readable, Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { range } from './callers.ts';
import type { Call } from './messages.ts';

/** One call, made many times at once. Each is made again when it ends, so one that the gateway holds stays open. */
export interface Flood {
  readonly call: Omit<Call, 'accepts'>;
  readonly atOnce: number;
  /** An `upload` never sends its last byte. A `download` never reads its reply. */
  readonly stall?: 'upload' | 'download';
  /** Between the end of a call and its repeat. By default one second, which is what the gateway's refusals ask for. */
  readonly pauseMs?: number;
}

export interface Noise {
  readonly port: number;
  /** The authority to trust, if the gateway serves TLS. */
  readonly ca: string | undefined;
  readonly http2: boolean;
  readonly floods: readonly Flood[];
}

const STREAMS_PER_SESSION = 100;
const REASON = /"reason":"(\w+)"/;

const { port, ca, http2, floods } = JSON.parse(readFileSync('noise.json', 'utf8')) as Noise;
const origin = `${ca ? 'https' : 'http'}://127.0.0.1:${port}`;
const trust = { ca, servername: 'localhost' };
const sessions: ClientHttp2Session[] = [];
const attempts: { outcome: string }[] = [];

type OnReply = (status: number | undefined, headers: IncomingHttpHeaders, body: Readable) => void;

function openHttp1({ method, path, headers, body }: Flood['call'], onReply: OnReply): Writable {
  const options = {
    ...trust,
    method,
    headers: { ...headers, 'content-length': body.length, connection: 'keep-alive' },
  };
  return (ca ? httpsRequest : httpRequest)(origin + path, { ...options, agent: false }, (reply) =>
    onReply(reply.statusCode, reply.headers, reply),
  );
}

function openHttp2({ method, path, headers }: Flood['call'], onReply: OnReply, lane: number): Writable {
  const index = Math.floor(lane / STREAMS_PER_SESSION);
  let session = sessions[index];
  // A session's error also reaches each of its streams.
  if (!session || session.closed || session.destroyed) session = connect(origin, trust).on('error', () => {});
  sessions[index] = session;
  const stream = session.request({ ':method': method, ':path': path, ...headers });
  return stream.on('response', (head) => onReply(head[':status'], head, stream));
}

function grpcStatusOf({ 'grpc-status': status }: IncomingHttpHeaders): string | undefined {
  return status === undefined ? undefined : `gRPC status ${String(status)}`;
}

/** Resolves when the call has ended, in any way. */
function attempt({ call, stall }: Flood, body: Buffer, lane: number): Promise<unknown> {
  const record = { outcome: 'still sending' };
  attempts.push(record);
  let isAnswered = false;
  const onReply: OnReply = (status, headers, reply) => {
    isAnswered = true;
    let answer = grpcStatusOf(headers) ?? String(status);
    reply.on('trailers', (trailers: IncomingHttpHeaders) => (answer = grpcStatusOf(trailers) ?? answer));
    record.outcome = `${answer} still open`;
    reply.on('error', () => (record.outcome = `${answer} cut off`));
    if (stall === 'download' && status === 200) return;
    let reason: string | undefined;
    reply.once('data', (start: Buffer) => (reason = REASON.exec(start.toString())?.[1]));
    reply.on('end', () => {
      record.outcome = reason ? `${answer} ${reason}` : answer;
      request.destroy();
    });
  };
  const request = http2 ? openHttp2(call, onReply, lane) : openHttp1(call, onReply);
  request.write(stall === 'upload' ? body.subarray(0, -1) : body, (error) => {
    if (!error && !isAnswered) record.outcome = 'sent, no answer';
  });
  if (stall !== 'upload') request.end();
  let cause = 'closed';
  request.on('error', ({ code }: NodeJS.ErrnoException) => (cause = code ?? cause));
  return new Promise((resolve) => request.on('close', resolve)).then(() => {
    if (!isAnswered) record.outcome = cause;
  });
}

async function repeat(flood: Flood, body: Buffer, lane: number): Promise<never> {
  for (;;) {
    await attempt(flood, body, lane);
    await sleep(flood.pauseMs ?? 1000);
  }
}

process.once('SIGTERM', () => {
  const counts: Record<string, number> = {};
  for (const { outcome } of attempts) counts[outcome] = (counts[outcome] ?? 0) + 1;
  process.stdout.write(`${JSON.stringify(counts)}\n`, () => process.exit());
});

const lanes = floods.flatMap((flood) => {
  const body = Buffer.from(flood.call.body, 'latin1');
  return range(flood.atOnce).map(() => ({ flood, body }));
});
console.log('started');
await Promise.all(lanes.map(({ flood, body }, lane) => repeat(flood, body, lane)));
