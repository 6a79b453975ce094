import { Client, type Dispatcher } from 'undici';

const MAX_BYTES = 4 * 2 ** 20;

export interface FetchResult {
  readonly status: number;
  readonly headers: Readonly<Record<string, string | string[] | undefined>>;
  readonly body: Buffer;
}

/** Reads the first `maxBytes` of the reply and drops the rest. It follows no redirect, and sets no deadline. */
export async function fetchStart(
  dispatcher: Dispatcher,
  request: Dispatcher.RequestOptions,
  maxBytes: number,
): Promise<FetchResult> {
  const { statusCode, headers, body } = await dispatcher.request(request);
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of body as AsyncIterable<Buffer>) {
    chunks.push(chunk);
    length += chunk.length;
    if (length >= maxBytes) break;
  }
  return { status: statusCode, headers, body: Buffer.concat(chunks, Math.min(length, maxBytes)) };
}

/** Like `fetchStart`, but a longer reply is an error. */
export async function fetchWhole(
  dispatcher: Dispatcher,
  request: Dispatcher.RequestOptions,
  maxBytes = MAX_BYTES,
): Promise<FetchResult> {
  const reply = await fetchStart(dispatcher, request, maxBytes + 1);
  if (reply.body.length > maxBytes) throw new Error(`the reply exceeds the max size of ${maxBytes} bytes`);
  return reply;
}

interface FetchOptions {
  readonly path: string;
  readonly headers: readonly string[];
  /** Makes it a POST. */
  readonly body?: string;
  readonly connect?: Client.Options['connect'];
  readonly timeoutMs: number;
  readonly maxBytes?: number;
  readonly signal?: AbortSignal;
}

/** One request on a connection of its own, bounded in time and size. */
export async function fetchSmall(origin: string, options: FetchOptions): Promise<FetchResult> {
  const { path, headers, body, connect, timeoutMs, maxBytes, signal } = options;
  signal?.throwIfAborted();
  const client = new Client(origin, { connect, headersTimeout: 0, bodyTimeout: 0 });
  const timer = setTimeout(() => void client.destroy(new Error(`no reply in ${timeoutMs}ms`)), timeoutMs);
  const stop = (): void => void client.destroy();
  signal?.addEventListener('abort', stop);
  try {
    const method = body === undefined ? 'GET' : 'POST';
    return await fetchWhole(client, { method, path, headers: [...headers], body }, maxBytes);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', stop);
    stop();
  }
}
