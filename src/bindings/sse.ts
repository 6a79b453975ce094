import { concat, type Frame, type Framing, type FramingKind } from './framing.ts';

const LF = 0x0a;
const CR = 0x0d;
const LINE_END = /\r\n|\r|\n/;

export const SSE_TYPE = 'text/event-stream';

export const KEEP_ALIVE = ': keep-alive\n\n';

export const errorEvent = (json: string): string => `event: error\ndata: ${json}\n\n`;

/** Splits Server-Sent Events at each blank line, with any of the three line endings, and never changes a byte. */
export class SseFraming implements Framing {
  buffered = 0;
  #chunks: Buffer[] | undefined;
  #atLineStart = true;
  #afterCr = false;

  get kind(): FramingKind {
    return 'events';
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
      if (blank) frames.push(this.#complete(chunk.subarray(eventStart, (eventStart = at))));
      if (cr !== -1 && cr < at) cr = chunk.indexOf(CR, at);
      if (lf !== -1 && lf < at) lf = chunk.indexOf(LF, at);
    }

    if (at < chunk.length) this.#atLineStart = false;
    this.#afterCr = chunk[chunk.length - 1] === CR;
    if (eventStart < chunk.length) {
      (this.#chunks ??= []).push(chunk.subarray(eventStart));
      this.buffered += chunk.length - eventStart;
    }
    return frames;
  }

  /** Some agents end without the last blank line. If the event is cut short, its payload will not parse. */
  end(): Frame[] {
    return this.buffered > 0 ? [this.#complete(Buffer.alloc(0))] : [];
  }

  replace({ bytes }: Frame, payload: Buffer): Buffer {
    const others = linesOf(bytes).filter((line) => line !== '' && dataOf(line) === undefined);
    const data = payload.toString().replaceAll('\n', '\ndata: ');
    return Buffer.from(`${[...others, `data: ${data}`].join('\n')}\n\n`);
  }

  #complete(last: Buffer): Frame {
    const bytes = this.#chunks ? concat([...this.#chunks, last]) : last;
    this.#chunks = undefined;
    this.buffered = 0;
    let payload: string | undefined;
    for (const line of linesOf(bytes)) {
      const data = dataOf(line);
      if (data !== undefined) payload = payload === undefined ? data : `${payload}\n${data}`;
    }
    return { bytes, payload: payload || undefined };
  }
}

const utf8 = new TextDecoder();

const linesOf = (bytes: Buffer): string[] => utf8.decode(bytes).split(bytes.includes(CR) ? LINE_END : '\n');

function dataOf(line: string): string | undefined {
  if (line.startsWith('data:')) return line.slice(line[5] === ' ' ? 6 : 5);
  return line === 'data' ? '' : undefined;
}
