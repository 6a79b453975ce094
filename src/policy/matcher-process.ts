// The program of the child process that tests large parts. See `run-check.ts`.

import { LRUCache } from 'lru-cache';
import { parseMessage } from '../a2a/proto-document.ts';
import { LIST_VALUE, STRUCT } from '../a2a/protobuf.ts';
import type { EncodedValue } from '../a2a/unparsed.ts';
import { parseUntrustedJson } from '../core/parse-json.ts';
import { type Matcher, matcherCompiler } from './matchers.ts';

export interface MatchRequest {
  readonly source: Matcher['source'];
  /** One of these is present. */
  readonly encoded?: EncodedValue;
  readonly value?: unknown;
}

export interface MatchReply {
  readonly violation: string | undefined;
}

const compile = matcherCompiler();
const matchers = new LRUCache<string, Promise<Matcher>>({ max: 1000, memoMethod: (key) => compile(JSON.parse(key)) });

function parse({ encoding, bytes }: EncodedValue): unknown {
  if (encoding === 'utf8') return bytes.toString();
  if (encoding === 'json') return parseUntrustedJson(bytes.toString());
  return parseMessage(bytes, encoding === 'list' ? LIST_VALUE : STRUCT);
}

process.on('message', ({ source, encoded, value }: MatchRequest) => {
  void matchers
    .memo(JSON.stringify(source))
    .then(({ test }) => process.send?.({ violation: test(encoded ? parse(encoded) : value) } satisfies MatchReply));
});

// A signal to the whole process group must not end a test while the gateway drains. The process ends with its parent.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
