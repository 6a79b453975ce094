import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import type { Framing } from '../../src/bindings/framing.ts';
import { GrpcFraming } from '../../src/bindings/grpc.ts';
import { SseFraming } from '../../src/bindings/sse.ts';
import { splitFrames } from '../../src/gateway/forwarding/errors.ts';
import { framed } from '../a2a/fixtures.ts';

const sizes = fc.array(fc.nat(9), { maxLength: 60 });

/** Feeds chunks of these sizes, and then all that is left. */
function split(framing: Framing, bytes: Buffer, chunkSizes: number[] = []) {
  let at = 0;
  const frames = [...chunkSizes, bytes.length].flatMap((size) =>
    splitFrames(framing, bytes.subarray(at, (at += size)), 'sales', 1e6),
  );
  frames.push(...framing.end());
  return {
    bytes: Buffer.concat(frames.map((frame) => frame.bytes)),
    payloads: frames.flatMap(({ payload }) => payload ?? []),
  };
}

describe('Server-Sent Events', () => {
  it('gives the events that were written, and every byte, however they are chunked', () => {
    const line = fc.string({ unit: fc.constantFrom('a', ' ', ':', 'é', '👋', '\u2028', 'data:'), minLength: 1 });
    const event = fc.record({
      before: fc.subarray([': ping', 'id: 7', 'event: error', 'database: no']),
      data: fc.array(line, { maxLength: 3 }),
    });
    const property = fc.property(fc.array(event), fc.constantFrom('\n', '\r\n', '\r'), sizes, (events, end, chunks) => {
      const lines = events.flatMap(({ before, data }) => [...before, ...data.map((text) => `data: ${text}`), '']);
      const bytes = Buffer.from(lines.map((text) => text + end).join(''));
      const payloads = events.map(({ data }) => Buffer.from(data.join('\n'))).filter(({ length }) => length > 0);
      expect(split(new SseFraming(), bytes, chunks)).toEqual({ bytes, payloads });
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });

  it('cuts any bytes at all in the same way, however they are chunked', () => {
    const piece = fc.constantFrom('\n', '\r', '\r\n', 'data', 'data:', ' ', 'x', '\xff', '\xef\xbb\xbf', '\0');
    const property = fc.property(fc.array(piece, { maxLength: 40, size: 'max' }), sizes, (pieces, chunks) => {
      const bytes = Buffer.from(pieces.join(''), 'latin1');
      expect(split(new SseFraming(), bytes, chunks)).toEqual({ ...split(new SseFraming(), bytes), bytes });
    });
    fc.assert(property, { seed: 2, numRuns: 1000 });
  });

  it('lets an event go as soon as it is complete', () => {
    const framing = new SseFraming();
    expect(framing.push(Buffer.from('data: 1\r\n'))).toEqual([]);
    expect(framing.push(Buffer.from('\r'))).toMatchObject([{ payload: Buffer.from('1') }]);
  });

  it("keeps an event's other fields when its data is replaced", () => {
    const framing = new SseFraming();
    const [frame] = framing.push(Buffer.from('id: 7\r\ndata: {\r\ndata: }\r\nevent: error\r\n\r\n'));
    expect(String(framing.replace(frame!, Buffer.from('[\n]')))).toBe('id: 7\nevent: error\ndata: [\ndata: ]\n\n');
  });
});

describe('gRPC', () => {
  it('gives the messages that were written, and every byte, however they are chunked', () => {
    const property = fc.property(
      fc.array(fc.uint8Array().map((bytes) => Buffer.from(bytes))),
      sizes,
      (payloads, chunks) => {
        const bytes = Buffer.concat(payloads.map((payload) => framed(payload)));
        expect(split(new GrpcFraming(), bytes, chunks)).toEqual({ bytes, payloads });
      },
    );
    fc.assert(property, { seed: 3, numRuns: 500 });
  });

  it('passes any bytes whole or names their fault, however they are chunked', () => {
    const noise = fc
      .array(fc.constantFrom(0, 0, 0, 0, 0, 1, 2, 255), { maxLength: 20 })
      .map((bytes) => Buffer.from(bytes));
    const outcome = (bytes: Buffer, chunks?: number[]) => {
      try {
        return split(new GrpcFraming(), bytes, chunks).bytes.equals(bytes);
      } catch (error) {
        return (error as Error).message;
      }
    };
    const property = fc.property(noise, sizes, (bytes, chunks) => {
      expect([true, 'a message is compressed', 'it ended inside a message']).toContain(outcome(bytes));
      expect(outcome(bytes, chunks)).toBe(outcome(bytes));
    });
    fc.assert(property, { seed: 4, numRuns: 1000 });
  });
});
