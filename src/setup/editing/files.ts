import { randomUUID } from 'node:crypto';
import * as fs from 'node:fs';
import { hostname } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { SECOND } from '../../core/clock.ts';

const LOCK_WAIT = 30 * SECOND;

export interface FileWrite {
  readonly path: string;
  readonly content: string | Uint8Array;
  /** Readable only by its owner. */
  readonly secret?: boolean;
}

export function readIfThere(path: string): string | undefined {
  try {
    return fs.readFileSync(path, 'utf8');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

/** Writes all files under temporary names, then renames them in order, so that a full disk changes nothing. */
export function writeAll(writes: readonly FileWrite[]): void {
  const staged = writes.map((write) => {
    const target = fs.existsSync(write.path) ? fs.realpathSync(write.path) : write.path;
    return { ...write, target, temporary: hiddenBeside(target, randomUUID()) };
  });
  try {
    for (const { content, secret, target, temporary } of staged) {
      const old = fs.statSync(target, { throwIfNoEntry: false });
      fs.mkdirSync(dirname(target), { recursive: true });
      fs.writeFileSync(temporary, content, { flag: 'wx', mode: secret || old ? 0o600 : 0o644, flush: true });
      if (old && process.getuid?.() === 0) fs.chownSync(temporary, old.uid, old.gid);
      if (old && !secret) fs.chmodSync(temporary, old.mode);
    }
    for (const { temporary, target } of staged) fs.renameSync(temporary, target);
  } finally {
    for (const { temporary } of staged) if (fs.existsSync(temporary)) fs.rmSync(temporary);
  }
}

/** Runs `work` while no other command holds the lock on this file. */
export async function withLock<T>(file: string, work: () => Promise<T>): Promise<T> {
  const lock = hiddenBeside(fs.realpathSync(file), 'lock');
  const deadline = performance.now() + LOCK_WAIT;
  while (!tryLock(lock)) {
    if (performance.now() > deadline) throw new Error(`another command is changing ${file}; if not, delete ${lock}`);
    await delay(25);
  }
  try {
    return await work();
  } finally {
    fs.rmSync(lock, { force: true });
  }
}

function tryLock(lock: string): boolean {
  try {
    fs.writeFileSync(lock, `${process.pid} ${hostname()}`, { flag: 'wx' });
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  }
  const holder = readIfThere(lock);
  const [pid, host] = holder?.split(' ') ?? [];
  // Read the lock again: its holder may have finished normally, and another process may hold it now.
  if (host === hostname() && !isRunning(Number(pid)) && readIfThere(lock) === holder) fs.rmSync(lock, { force: true });
  return false;
}

function isRunning(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== 'ESRCH';
  }
}

/** A gateway that is watching the folder skips hidden names. */
function hiddenBeside(path: string, suffix: string): string {
  return join(dirname(path), `.${basename(path)}.${suffix}`);
}

/** The write that adds these patterns to a .gitignore. Empty if it already has them all. */
export function ignoring(folder: string, patterns: readonly string[]): FileWrite[] {
  const path = join(folder, '.gitignore');
  const old = readIfThere(path) ?? '';
  const missing = patterns.filter((pattern) => !old.split(/\r?\n/).includes(pattern));
  if (missing.length === 0) return [];
  return [{ path, content: `${old}${old === '' || old.endsWith('\n') ? '' : '\n'}${missing.join('\n')}\n` }];
}
