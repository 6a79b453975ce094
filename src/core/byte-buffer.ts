const EMPTY: Buffer = Buffer.alloc(0);
const BLOCK_BYTES = 16 * 1024;

/**
 * Collects the chunks of a body. Small chunks are copied into blocks, so that memory follows the number of bytes: a
 * list of one-byte buffers would cost a hundred times their size. The first chunk is never copied.
 */
export class ByteBuffer {
  length = 0;
  #chunks: Buffer[] = [];
  #block = EMPTY;
  #used = 0;

  push(chunk: Buffer): void {
    const isKept = this.length === 0 || chunk.length >= BLOCK_BYTES / 4;
    this.length += chunk.length;
    if (isKept || this.#used + chunk.length > this.#block.length) this.#closeBlock();
    if (isKept) return void this.#chunks.push(chunk);
    if (chunk.length > this.#block.length) this.#block = Buffer.allocUnsafe(BLOCK_BYTES);
    this.#used += chunk.copy(this.#block, this.#used);
  }

  /** Returns all the bytes, and empties the buffer. */
  take(): Buffer {
    this.#closeBlock();
    const chunks = this.#chunks;
    this.length = 0;
    this.#chunks = [];
    this.#block = EMPTY;
    return chunks.length > 1 ? Buffer.concat(chunks) : (chunks[0] ?? EMPTY);
  }

  /** Moves the filled part of the block to the list. The rest of the block is used for later chunks. */
  #closeBlock(): void {
    if (this.#used === 0) return;
    this.#chunks.push(this.#block.subarray(0, this.#used));
    this.#block = this.#block.subarray(this.#used);
    this.#used = 0;
  }
}
