import { readFileSync } from 'node:fs';
import { Agent } from 'undici';
import { formatDuration, SECOND } from '../../core/clock.ts';
import { fetchWhole } from '../../core/fetch.ts';
import { messageOf } from '../../core/refusal.ts';
import type { SampleCall } from '../agents/sample-call.ts';

export interface ProbeResponse {
  readonly status: number;
  readonly text: string;
  /** How far the server's clock is ahead of ours, in milliseconds, if it sent a Date header. */
  readonly skew: number | undefined;
}

export interface ProbeOptions {
  /** A file of certificates to trust, instead of the system's. */
  readonly ca?: string;
  /** Skips certificate verification. Only for testing whether a server answers. */
  readonly unverified?: boolean;
  readonly deadline?: number;
}

/** The server accepted the connection, but did not reply. */
export class ProbeTimeout extends Error {}

export const get = (url: string): SampleCall => ({ method: 'GET', url, headers: {} });

/** One request on a connection of its own. Returns an Error if there is no response. */
export async function probe({ url, ...call }: SampleCall, options: ProbeOptions = {}): Promise<ProbeResponse | Error> {
  const { ca, unverified, deadline = 5 * SECOND } = options;
  let dispatcher: Agent | undefined;
  let connected = false;
  const signal = AbortSignal.timeout(deadline);
  try {
    const connect = { ca: ca && readFileSync(ca), rejectUnauthorized: !unverified, timeout: deadline };
    dispatcher = new Agent({ connect }).on('connect', () => (connected = true));
    const { origin, pathname, search } = new URL(url);
    const request = { ...call, origin, path: pathname + search, signal };
    const { status, headers, body } = await fetchWhole(dispatcher, request);
    const skew = Date.parse(String(headers.date)) - Date.now();
    return { status, skew: Number.isNaN(skew) ? undefined : skew, text: new TextDecoder().decode(body) };
  } catch (error) {
    if (connected && signal.aborted)
      return new ProbeTimeout(`connected, but got no reply in ${formatDuration(deadline)}`);
    return new Error(messageOf(error), { cause: error });
  } finally {
    await dispatcher?.destroy();
  }
}
