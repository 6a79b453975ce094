import { relative } from 'node:path';
import { DAY, formatDuration } from '../core/clock.ts';
import type { Secrets } from '../setup/callers/credentials.ts';
import { shellQuote } from '../setup/callers/snippets.ts';
import type { EditResult } from '../setup/editing/config-edit.ts';

/** Relative to the working folder, if it is inside. */
export function shortPath(path: string): string {
  const below = relative('.', path);
  return below.startsWith('..') ? path : below;
}

/** A command to type next, against the same config. */
export function nextCommand(configFile: string, words: string): string {
  return `a2a-gateway ${words}${configFile === './gateway.yaml' ? '' : ` --config ${shellQuote(configFile)}`}`;
}

export function countOf(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

export function describeExpiry(expires: string | undefined): string {
  if (expires === undefined) return 'never';
  const left = Date.parse(expires) - Date.now();
  if (left <= 0) return `${expires} (expired)`;
  return `${expires} (in ${left > 2 * DAY ? `${Math.round(left / DAY)}d` : formatDuration(left)})`;
}

export function describeSecrets({ key, clientId, clientSecret, certificate }: Secrets): string[] {
  return [
    ...(key ? [`Key (shown once): ${key}`] : []),
    ...(clientSecret ? [`Client id: ${clientId}`, `Client secret (shown once): ${clientSecret}`] : []),
    ...(certificate
      ? [
          `Certificate: ${shortPath(certificate.cert)}, until ${certificate.expires}`,
          `Private key: ${shortPath(certificate.key)}`,
          `PKCS#12 bundle of both: ${shortPath(certificate.bundle)}`,
          `Bundle password (shown once): ${certificate.password}`,
        ]
      : []),
  ];
}

export function warningsOf({ problems, warnings = [] }: EditResult): string[] {
  const stuck = 'a running gateway applies only revocations until these earlier errors are fixed:';
  return problems.length === 0 ? [...warnings] : [...warnings, [stuck, ...problems].join('\n  ')];
}
