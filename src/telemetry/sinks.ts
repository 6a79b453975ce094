import { close, constants, fstatSync, openSync, write } from 'node:fs';
import { promisify } from 'node:util';

/** A destination for log lines. A write never blocks the event loop. */
export interface Sink {
  readonly terminal: boolean;
  /** Resolves with the number of bytes written, which may be fewer than were given. */
  write(bytes: Buffer): Promise<number>;
  close(): void;
}

const writeAsync = promisify(write);

function writerTo(fd: number): Sink['write'] {
  return async (bytes) => (await writeAsync(fd, bytes)).bytesWritten;
}

/** Appends to a file, which is created if it does not exist. Throws if it cannot be opened. */
export function fileSink(path: string): Sink {
  const { O_WRONLY, O_CREAT, O_APPEND, O_NONBLOCK } = constants;
  // Without O_NONBLOCK, opening a named pipe would wait for its reader.
  const fd = openSync(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK, 0o640);
  return { terminal: false, write: writerTo(fd), close: () => close(fd, () => {}) };
}

/**
 * Standard output or error. Node's streams write to files and terminals synchronously, so those go through the thread
 * pool. Pipes stay with the stream, because a thread stuck on a full pipe would keep the process from exiting.
 */
export function standardSink(stream: NodeJS.WriteStream & { readonly fd: number }): Sink {
  const stats = fstatSync(stream.fd);
  if (!stats.isFIFO() && !stats.isSocket()) {
    return { terminal: stream.isTTY, write: writerTo(stream.fd), close() {} };
  }
  // Each write's callback reports a broken pipe. Without a listener, the `error` event would end the process.
  if (!stream.listeners('error').includes(ignore)) stream.on('error', ignore);
  return {
    terminal: false,
    write: (bytes) =>
      new Promise((resolve, reject) => {
        stream.write(bytes, (error) => (error ? reject(error) : resolve(bytes.length)));
      }),
    close() {},
  };
}

function ignore(): void {}
