import { isUtf8 } from 'node:buffer';
import { ByteBuffer } from '../core/byte-buffer.ts';
import { type Frame, type Framing, type FramingKind } from './framing.ts';

const LF = 0x0a;
const CR = 0x0d;
const DATA = Buffer.from('data:');
const SPACE = Buffer.from(' ');
const NEWLINE = Buffer.from('\n');

/** The lines of an event are joined with no pause. Agents write one line of data, or a few hundred if they indent it. */
const MAX_LINES = 50_000;

export const SSE_TYPE = 'text/event-stream';

export const KEEP_ALIVE = ': keep-alive\n\n';

export const errorEvent = (json: string): string => `event: error\ndata: ${json}\n\n`;

/** Splits Server-Sent Events at each blank line, with any of the three line endings, and never changes a byte. */
export class SseFraming implements Framing {
  /** The start of an event, from earlier chunks. */
  #pending: ByteBuffer | undefined;
  #atLineStart = true;
  #afterCr = false;

  get kind(): FramingKind {
    return 'events';
  }

  get buffered(): number {
    return this.#pending?.length ?? 0;
  }

  push(chunk: Buffer): Frame[] {
    const frames: Frame[] = [];
    if (chunk.length === 0) return frames;
    let eventStart = 0;
    let at = 0;
    if (this.#afterCr && chunk[0] === LF) {
      at = 1;
      // The last event was sent at its CR, since no LF might have followed. A reader that splits on LF needs this byte.
      if (this.buffered === 0) frames.push({ bytes: chunk.subarray(0, (eventStart = 1)), payload: undefined });
    }

    let cr = chunk.indexOf(CR, at);
    let lf = chunk.indexOf(LF, at);
    while (cr !== -1 || lf !== -1) {
      const end = cr === -1 || (lf !== -1 && lf < cr) ? lf : cr;
      const blank = this.#atLineStart && end === at;
      at = end === cr && lf === cr + 1 ? end + 2 : end + 1;
      this.#atLineStart = true;
      // Further blank lines stay with the event, so that a run of them is not a frame each.
      if (blank && chunk[at] !== LF && chunk[at] !== CR)
        frames.push(this.#complete(chunk.subarray(eventStart, (eventStart = at))));
      if (cr !== -1 && cr < at) cr = chunk.indexOf(CR, at);
      if (lf !== -1 && lf < at) lf = chunk.indexOf(LF, at);
    }

    if (at < chunk.length) this.#atLineStart = false;
    this.#afterCr = chunk[chunk.length - 1] === CR;
    if (eventStart < chunk.length) (this.#pending ??= new ByteBuffer()).push(chunk.subarray(eventStart));
    return frames;
  }

  /** Some agents end without the last blank line. If the event is cut short, its payload will not parse. */
  end(): Frame[] {
    return this.buffered > 0 ? [this.#complete(Buffer.alloc(0))] : [];
  }

  replace({ bytes }: Frame, payload: Buffer): Buffer {
    const others = linesOf(bytes).filter((line) => dataOf(line) === undefined);
    const lines = [
      ...others.flatMap((line) => [line, NEWLINE]),
      ...linesOf(payload).flatMap((line) => [DATA, SPACE, line, NEWLINE]),
    ];
    return Buffer.concat([...lines, NEWLINE]);
  }

  #complete(last: Buffer): Frame {
    this.#pending?.push(last);
    const bytes = this.#pending?.take() ?? last;
    this.#pending = undefined;
    const pieces: Buffer[] = [];
    for (const line of linesOf(bytes)) {
      const data = dataOf(line);
      if (data && pieces.length > 0) pieces.push(NEWLINE);
      if (data) pieces.push(data);
    }
    const payload = pieces.length > 1 ? Buffer.concat(pieces) : pieces[0];
    if (!payload?.length) return { bytes, payload: undefined };
    // Readers of events replace bytes that are not UTF-8.
    return { bytes, payload: isUtf8(payload) ? payload : Buffer.from(payload.toString()) };
  }
}

/** The lines that are not empty, without a byte order mark at the start. */
function linesOf(bytes: Buffer): Buffer[] {
  const lines: Buffer[] = [];
  let at = bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 3 : 0;
  let [cr, lf] = [-1, -1];
  const next = (byte: number): number => (bytes.indexOf(byte, at) + 1 || bytes.length + 1) - 1;
  for (; at < bytes.length; at++) {
    if (bytes[at] === CR || bytes[at] === LF) continue;
    if (cr < at) cr = next(CR);
    if (lf < at) lf = next(LF);
    const line = bytes.subarray(at, (at = Math.min(cr, lf)));
    if (lines.push(line) > MAX_LINES) throw new Error(`an event has more than ${MAX_LINES} lines`);
  }
  return lines;
}

function dataOf(line: Buffer): Buffer | undefined {
  // A line that is only `data`, with no colon, counts too.
  const matched = Math.max(DATA.length - 1, Math.min(line.length, DATA.length));
  for (let at = 0; at < matched; at++) if (line[at] !== DATA[at]) return undefined;
  return line.subarray(line[matched] === SPACE[0] ? matched + 1 : matched);
}
