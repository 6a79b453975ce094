/** A ring buffer of the most recent lines. It stores bytes, so the garbage collector has no strings to trace. */
export class LineRing {
  readonly #bytes: Buffer;
  #end = 0;

  constructor(size: number) {
    this.#bytes = Buffer.alloc(size);
  }

  /** `line` ends with a newline. */
  add(line: string): void {
    // One UTF-16 unit takes at most three bytes.
    if (this.#end + line.length * 3 > this.#bytes.length) this.#end = 0;
    this.#end += this.#bytes.write(line, this.#end);
  }

  /** Finds a line that starts with `prefix`. The start of a line is overwritten first, so a match is complete. */
  find(prefix: string): string | undefined {
    const start = this.#bytes.indexOf(prefix);
    return start === -1 ? undefined : this.#bytes.toString('utf8', start, this.#bytes.indexOf('\n', start));
  }
}
