import type { Frame, Framing } from '../../bindings/framing.ts';
import { formatDuration } from '../../core/clock.ts';
import { messageOf, Refusal } from '../../core/refusal.ts';

export function badReply(agent: string, status: number, cause: unknown): Refusal {
  if (cause instanceof Refusal) return cause;
  if (status === 413) return new Refusal('too_large', `the request is larger than ${agent} itself accepts`);
  if (status === 429 || status === 503) {
    return new Refusal('agent_unavailable', `${agent} is busy (HTTP ${status}); retry in 1s`, { retryAfterSeconds: 1 });
  }
  // A parser's own message quotes the reply, which must stay out of the logs.
  const detail = cause instanceof SyntaxError ? 'it is not JSON' : messageOf(cause);
  return new Refusal('agent_bad_reply', `${agent} answered with something that is not A2A (HTTP ${status})`, {
    detail,
  });
}

export function timedOut(agent: string, ms: number, setting: string, mayHaveActed: boolean): Refusal {
  const outcome = mayHaveActed ? '; it may still be working on the message' : '';
  const by = `timeouts.${setting}`;
  return new Refusal('agent_timeout', `${agent} said nothing for ${formatDuration(ms)} (${by})${outcome}`, { by });
}

/** Returns the frames that a chunk completes. Throws as soon as a frame is over the limit, even before its end. */
export function splitFrames(framing: Framing, chunk: Buffer, agent: string, limit: number): Frame[] {
  const frames = framing.push(chunk);
  if (framing.buffered > limit || frames.some(({ bytes }) => bytes.length > limit)) {
    const by = 'limits.replyBytes';
    throw new Refusal('agent_bad_reply', `${agent} sent a reply or event larger than ${limit} bytes (${by})`, { by });
  }
  return frames;
}
