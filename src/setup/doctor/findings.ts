import { DAY, formatDuration } from '../../core/clock.ts';

const EXPIRY_NOTICE = 30 * DAY;
export const RENEW_CERTIFICATE = 'replace it, or run `a2a-gateway certs issue --server --force`';

/** The result of one check by `doctor`. */
export interface Finding {
  readonly level: 'ok' | 'note' | 'warn' | 'fail';
  /** The gateway, an agent, an issuer or a certificate. */
  readonly subject: string;
  readonly check: string;
  readonly message: string;
}

export type FindingFactory = Record<Finding['level'], (message: string) => Finding>;

export function findingsFor(subject: string, check: string): FindingFactory {
  const at = (level: Finding['level']) => (message: string) => ({ level, subject, check, message });
  return { ok: at('ok'), note: at('note'), warn: at('warn'), fail: at('fail') };
}

export function checkExpiry(report: FindingFactory, at: number, remedy: string): Finding {
  const left = at - Date.now();
  if (left <= 0) return report.fail(`expired ${formatDuration(-left)} ago; ${remedy}`);
  const message = `expires in ${formatDuration(left)}`;
  return left < EXPIRY_NOTICE ? report.warn(`${message}; ${remedy}`) : report.ok(message);
}

/** `skew` is how far that clock is ahead of the other. */
export function checkClock(subject: string, skew: number, other: string, leeway: number): Finding {
  const report = findingsFor(subject, 'clock');
  if (Math.abs(skew) <= leeway) return report.ok(`agrees with ${other}`);
  const offset = `${formatDuration(Math.abs(skew))} ${skew > 0 ? 'ahead of' : 'behind'} ${other}`;
  return report.fail(`is ${offset}, so tokens may be refused as expired or early; synchronise them`);
}
