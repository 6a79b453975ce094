import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { extname } from 'node:path';
import { jsonLength, parsed, Unparsed } from '../a2a/unparsed.ts';
import { SECOND } from '../core/clock.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import type { Pacer } from '../core/work.ts';
import type { Checking } from './contracts.ts';
import type { MatchReply, MatchRequest } from './matcher-process.ts';

/** How much text and data one call may test in the gateway's own process. */
const INLINE_BYTES = 16 * 1024;
const HEAP_MIB = 192;
const TIMEOUT_MS = 10 * SECOND;
const IDLE_MS = 60 * SECOND;

const PROGRAM = new URL(`matcher-process${extname(import.meta.url)}`, import.meta.url);

/** Runs a check without delaying other calls. Rejects with a refusal if one of its tests cannot finish. */
export async function runCheck<T>(check: Checking<T>, caller: string, pacer: Pacer): Promise<T> {
  let tested = 0;
  let step = check.next();
  while (!step.done) {
    const { matcher, value } = step.value;
    const isUnparsed = value instanceof Unparsed;
    tested += isUnparsed ? value.encoded.bytes.length : jsonLength(value ?? null);
    if (tested <= INLINE_BYTES) step = check.next(matcher.test(parsed(value)));
    else {
      const request = { source: matcher.source, ...(isUnparsed ? { encoded: value.encoded } : { value }) };
      step = check.next(await child.test(request, caller, pacer));
    }
  }
  return step.value;
}

/**
 * Tests one large part at a time. It is a process and not a worker thread, because a worker that runs out of memory
 * inside `JSON.parse` can end the whole program. It starts when it is needed, and ends when it is idle.
 */
class MatcherProcess {
  #process: ChildProcess | undefined;
  #idleTimer: NodeJS.Timeout | undefined;
  /** Each caller's latest test. A caller has one test in the queue at a time, so callers take turns. */
  readonly #latest = new Map<string, Promise<unknown>>();
  #queue: Promise<unknown> = Promise.resolve();

  async test(request: MatchRequest, caller: string, pacer: Pacer): Promise<string | undefined> {
    const result = (this.#latest.get(caller) ?? Promise.resolve()).then(() => {
      const turn = this.#queue.then(() => pacer.yieldTurn()).then(() => this.#send(request));
      this.#queue = turn.catch(() => {});
      return turn;
    });
    const settled = result.catch(() => {});
    this.#latest.set(caller, settled);
    await settled;
    if (this.#latest.get(caller) === settled) this.#latest.delete(caller);
    return result;
  }

  async #send(request: MatchRequest): Promise<string | undefined> {
    clearTimeout(this.#idleTimer);
    const ended = new AbortController();
    const timer = setTimeout(() => ended.abort(`it took more than ${TIMEOUT_MS / SECOND}s`), TIMEOUT_MS);
    const onExit = (): void => ended.abort(`its process ended, as it does if it needs more than ${HEAP_MIB} MiB`);
    try {
      const running = this.#process?.connected ? this.#process : (this.#process = start());
      running.once('exit', onExit).send(request);
      const [reply] = await once(running, 'message', { signal: ended.signal });
      running.off('exit', onExit);
      this.#idleTimer = setTimeout(() => this.#stop(), IDLE_MS).unref();
      return (reply as MatchReply).violation;
    } catch (error) {
      this.#stop();
      throw new Refusal('too_large', "a part is too large to check against its skill's contract", {
        detail: `the check did not finish: ${ended.signal.reason ?? messageOf(error)}`,
        fix: 'have the caller send less in one part, or send it as a file',
      });
    } finally {
      clearTimeout(timer);
    }
  }

  #stop(): void {
    this.#process?.kill('SIGKILL');
    this.#process = undefined;
  }
}

function start(): ChildProcess {
  const execArgv = [...process.execArgv, `--max-old-space-size=${HEAP_MIB}`];
  const started = fork(PROGRAM, { execArgv, env: {}, serialization: 'advanced', stdio: 'ignore' });
  // An error during a test fails that test. At any other time there is no one to tell.
  started.on('error', () => {}).unref();
  started.channel?.unref();
  return started;
}

const child = new MatcherProcess();
