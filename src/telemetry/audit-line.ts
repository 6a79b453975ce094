import { REASONS } from '../core/refusal.ts';
import { escapeControlChars } from '../core/text.ts';
import type { CallRecord } from './record.ts';
import { terminalLine } from './terminal.ts';

/** The fields of an audit line. A field is absent if the call ended before its value was known. */
export type AuditEntry = Readonly<ReturnType<typeof toEntry>>;

const NAME_LENGTH = 200;
const SENTENCE_LENGTH = 1000;

/** Formats a call as one line of JSON. The line starts with `linePrefix(record.id)`. */
export function auditLine(record: CallRecord): string {
  return `${escapeControlChars(JSON.stringify(toEntry(record)))}\n`;
}

/** The start of a call's line. It cannot occur inside a line, because quotes in values are escaped. */
export function linePrefix(id: string): string {
  return `{"id":${JSON.stringify(id)}`;
}

function toEntry(record: CallRecord) {
  const { refusal, shadowed, tokens, firstEventSeconds } = record;
  const by = refusal?.options.by;
  const attempt = refusal?.options.attempt;
  const who = record.caller === undefined && attempt ? attempt : record;
  const codes = refusal && REASONS[refusal.reason];
  const byLimit = codes !== undefined && (codes.grpc === 'RESOURCE_EXHAUSTED' || codes.http >= 500);
  return {
    id: record.id,
    time: new Date(record.time).toISOString(),
    outcome: record.outcome,
    status: record.status,
    initiator: record.initiator,
    agent: truncate(record.agent),
    caller: truncate(who.caller),
    org: truncate(who.org),
    credential: truncate(record.credential),
    credentialIds: who.credentialIds,
    clientId: truncate(attempt?.clientId),
    claimedCaller: attempt?.claimedCaller,
    claimedOrg: attempt?.claimedOrg,
    address: truncate(record.address),
    operation: truncate(record.operation),
    binding: record.binding,
    version: record.version,
    skill: truncate(record.skill),
    taskId: truncate(record.taskId),
    taskState: record.taskState,
    /** The rule that denied the call, or else the one that allowed it. */
    rule: truncate(byLimit ? record.rule : (by ?? record.rule)),
    instance: truncate(record.instance),
    traceparent: truncate(record.traceparent),
    shadowed: shadowed.length > 0 ? shadowed : undefined,
    tokens: tokens || undefined,
    tokensEstimated: tokens > 0 ? record.tokensEstimated : undefined,
    events: record.events || undefined,
    firstEventMs: firstEventSeconds === undefined ? undefined : milliseconds(firstEventSeconds),
    reason: refusal?.reason,
    message: truncate(refusal?.message, SENTENCE_LENGTH),
    limit: truncate(byLimit ? by : undefined),
    detail: truncate(refusal?.options.detail, SENTENCE_LENGTH),
    fix: truncate(refusal?.options.fix, SENTENCE_LENGTH),
    durationMs: milliseconds(record.seconds),
  };
}

function truncate(text: string | undefined, maxLength = NAME_LENGTH): string | undefined {
  return text !== undefined && text.length > maxLength ? `${text.slice(0, maxLength)}...` : text;
}

function milliseconds(seconds: number): number {
  return Math.round(seconds * 1e6) / 1e3;
}

/** Shortens an audit line for a terminal. The `why` command shows the other fields. */
export function summarize(line: string): string {
  const entry = JSON.parse(line) as AuditEntry;
  const { id, skill, events, shadowed, message, detail } = entry;
  const heading = [
    entry.status || '---',
    entry.reason ?? entry.outcome,
    `${entry.caller ?? entry.address ?? '?'} -> ${entry.agent ?? '?'}`,
    entry.operation,
    `${Math.round(entry.durationMs)}ms`,
  ];
  const facts = Object.entries({ id, skill, events, shadowed, message, detail });
  return terminalLine(
    entry.time,
    heading.filter(Boolean).join(' '),
    Object.fromEntries(facts.filter(([, value]) => value !== undefined)),
  );
}
