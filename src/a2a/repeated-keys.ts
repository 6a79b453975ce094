import type { Path } from '../core/json.ts';
import { Refusal } from '../core/refusal.ts';
import type { Document } from './document.ts';
import { invalidParams } from './fields.ts';
import type { LabelKeys } from './read-message.ts';

/** Refuses a key that is given twice, unless it is inside the caller's own data or metadata. */
export function refuseRepeatedKeys({ repeated }: Document, parts: Path | undefined, labelKeys: LabelKeys): void {
  for (const path of repeated) {
    if (isInFreeFormData(path, parts, labelKeys)) continue;
    throw new Refusal(
      'invalid_request',
      invalidParams(path, 'is given twice, and agents differ on which counts').message,
    );
  }
}

/** The indexes of the message parts that contain a repeated key. */
export function partsWithRepeatedKeys({ repeated }: Document, parts: Path): ReadonlySet<unknown> {
  return new Set(repeated.filter((path) => startsWith(path, parts)).map((path) => path[parts.length]));
}

function isInFreeFormData(path: Path, parts: Path | undefined, labelKeys: LabelKeys): boolean {
  if (parts && startsWith(path, parts)) {
    const [, member, ...inside] = path.slice(parts.length);
    return (member === 'data' || member === 'metadata') && inside.length > 0;
  }
  const metadata = path.indexOf('metadata');
  if (metadata === -1 || metadata === path.length - 1) return false;
  return metadata < path.length - 2 || !labelKeys.has(String(path.at(-1)));
}

function startsWith(path: Path, prefix: Path): boolean {
  return prefix.every((step, index) => path[index] === step);
}
