import { readFileSync, statSync } from 'node:fs';
import { messageOf } from '../core/refusal.ts';
import { type Listing, listPolicyFiles } from './policy-files.ts';

/**
 * The files and folders that a config was built from. Changes are found by polling, because a watch on a file misses
 * the symlink swaps by which Kubernetes updates it.
 */
export class Sources {
  /** For each source: a function that returns its fingerprint, and the fingerprint when it was read. */
  readonly #seen = new Map<string, { readonly fingerprint: () => string; readonly original: string }>();

  read(path: string): Buffer {
    this.#remember(`file:${path}`, () => {
      const { ino, size, mtimeMs, ctimeMs } = statSync(path);
      return `${ino} ${size} ${mtimeMs} ${ctimeMs}`;
    });
    return readFileSync(path);
  }

  list(path: string): Listing | undefined {
    this.#remember(`folder:${path}`, () => JSON.stringify(listPolicyFiles(path) ?? null));
    return listPolicyFiles(path);
  }

  /** Returns `undefined` if no source has changed, and otherwise a fingerprint of all of them. */
  changes(): string | undefined {
    const states = [...this.#seen.values()].map(({ fingerprint, original }) => ({ now: fingerprint(), original }));
    return states.some(({ now, original }) => now !== original) ? states.map(({ now }) => now).join('\n') : undefined;
  }

  #remember(key: string, inspect: () => string): void {
    const fingerprint = (): string => {
      try {
        return inspect();
      } catch (error) {
        return messageOf(error);
      }
    };
    if (!this.#seen.has(key)) this.#seen.set(key, { fingerprint, original: fingerprint() });
  }
}

export function describeFileError(error: unknown): string {
  const words: Readonly<Record<string, string>> = {
    ENOENT: 'no such file',
    EACCES: 'permission denied',
    EISDIR: 'it is a folder',
  };
  return words[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error);
}
