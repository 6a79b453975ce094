import { pino } from 'pino';
import type { Log } from '../core/log.ts';
import { escapeControlChars } from '../core/text.ts';
import { LineQueue } from './line-queue.ts';
import { type Sink, standardSink } from './sinks.ts';
import { terminalLine } from './terminal.ts';

export interface ProcessLog extends Log {
  /** Lines lost because the reader was stuck or the disk was full. */
  dropped(): number;
  /** Writes what is still queued. */
  close(): Promise<void>;
}

/** The gateway's own log, on standard error: JSON when piped, and plain text on a terminal. */
export function createLog(sink: Sink = standardSink(process.stderr)): ProcessLog {
  const queue = new LineQueue(sink, { capacity: 2 ** 20, lingerMs: 0 });
  const format = sink.terminal ? forTerminal : (json: string): string => `${escapeControlChars(json.trimEnd())}\n`;
  const logger = pino(
    {
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
      serializers: { err: serializeError, error: serializeError, cause: serializeError },
    },
    { write: (json) => queue.push(format(json)) },
  );
  return {
    info: (facts, message) => logger.info(facts, message),
    warn: (facts, message) => logger.warn(facts, message),
    error: (facts, message) => logger.error(facts, message),
    dropped: () => queue.dropped,
    close: () => queue.close(),
  };
}

/** Omits an error's other fields, because libraries attach commands and requests that may contain credentials. */
function serializeError(value: unknown): unknown {
  return value instanceof Error ? { message: value.message, stack: value.stack } : value;
}

function forTerminal(json: string): string {
  const { time, level, msg, ...facts } = JSON.parse(json) as { time: string; level: string; msg: string };
  return terminalLine(time, `${level.toUpperCase()} ${msg}`, facts);
}
