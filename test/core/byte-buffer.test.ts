import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ByteBuffer } from '../../src/core/byte-buffer.ts';

test('gives back the bytes in order, whatever the sizes of the chunks, and can be used again', () => {
  const buffer = new ByteBuffer();
  const sizes = fc.array(fc.oneof(fc.nat(3), fc.nat(9000)), { maxLength: 40 });
  const property = fc.property(sizes, (lengths) => {
    const chunks = lengths.map((length, index) => Buffer.alloc(length, index));
    for (const chunk of chunks) buffer.push(chunk);
    expect(buffer.length).toBe(Buffer.concat(chunks).length);
    expect(buffer.take().equals(Buffer.concat(chunks))).toBe(true);
  });
  fc.assert(property, { seed: 1 });
});
