import { REASONS, type Reason, type Refusal } from '../core/refusal.ts';
import { escapeControlChars } from '../core/text.ts';
import type { CallRecord, Outcome } from './record.ts';
import { terminalLine } from './terminal.ts';

/** An audit line, parsed. A field is absent when the call never got that far. */
export interface AuditEntry {
  readonly id: string;
  readonly time: string;
  readonly outcome: Outcome;
  readonly status: number;
  readonly durationMs: number;
  /** Present on a call that the gateway made itself. */
  readonly initiator?: 'gateway';
  readonly agent?: string;
  readonly caller?: string;
  readonly org?: string;
  readonly credential?: string;
  readonly address?: string;
  readonly operation?: string;
  readonly binding?: string;
  readonly version?: string;
  readonly skill?: string;
  readonly taskId?: string;
  readonly taskState?: string;
  /** The rule that denied the call, or else the one that allowed it. */
  readonly rule?: string;
  readonly shadowed?: readonly string[];
  readonly instance?: string;
  readonly traceparent?: string;
  readonly tokens?: number;
  readonly tokensEstimated?: boolean;
  readonly events?: number;
  readonly firstEventMs?: number;
  readonly reason?: Reason;
  /** What the caller was told. */
  readonly message?: string;
  /** The limit that refused the call. */
  readonly limit?: string;
  readonly detail?: string;
  readonly fix?: string;
}

const NAME_LENGTH = 200;
const SENTENCE_LENGTH = 1000;
const NEEDS_ESCAPES = /[^ !#-[\]-~]/;

function quoted(text: string, maxLength: number): string {
  const short = text.length > maxLength ? `${text.slice(0, maxLength)}...` : text;
  return NEEDS_ESCAPES.test(short) ? escapeControlChars(JSON.stringify(short)) : `"${short}"`;
}

function field(key: string, text: string | undefined, maxLength = NAME_LENGTH): string {
  return text === undefined ? '' : key + quoted(text, maxLength);
}

function milliseconds(seconds: number): number {
  return Math.round(seconds * 1e6) / 1e3;
}

/** How the line of a call begins. No text inside a line can look the same, since quotes there are escaped. */
export function openingOf(id: string): string {
  return `{"id":${quoted(id, NAME_LENGTH)}`;
}

function refusalFields({ reason, message, options }: Refusal, limit: string | undefined): string {
  return (
    `,"reason":"${reason}"` +
    field(',"message":', message, SENTENCE_LENGTH) +
    field(',"limit":', limit) +
    field(',"detail":', options.detail, SENTENCE_LENGTH) +
    field(',"fix":', options.fix, SENTENCE_LENGTH)
  );
}

/** Makes a function that turns a call into one line of JSON. It runs for every call, so it builds no object. */
export function auditFormatter(): (record: CallRecord) => string {
  let millisecond = Number.NaN;
  let time = '';
  return (record) => {
    if (record.time !== millisecond) {
      millisecond = record.time;
      time = new Date(millisecond).toISOString();
    }
    const { refusal, shadowed, tokens, firstEventSeconds } = record;
    const by = refusal?.options.by;
    const codes = refusal && REASONS[refusal.reason];
    const byLimit = codes !== undefined && (codes.grpc === 'RESOURCE_EXHAUSTED' || codes.http >= 500);
    return (
      `${openingOf(record.id)},"time":"${time}","outcome":"${record.outcome}","status":${record.status}` +
      field(',"initiator":', record.initiator) +
      field(',"agent":', record.agent) +
      field(',"caller":', record.caller) +
      field(',"org":', record.org) +
      field(',"credential":', record.credential) +
      field(',"address":', record.address) +
      field(',"operation":', record.operation) +
      field(',"binding":', record.binding) +
      field(',"version":', record.version) +
      field(',"skill":', record.skill) +
      field(',"taskId":', record.taskId) +
      field(',"taskState":', record.taskState) +
      field(',"rule":', byLimit ? record.rule : (by ?? record.rule)) +
      field(',"instance":', record.instance) +
      field(',"traceparent":', record.traceparent) +
      (shadowed.length > 0 ? `,"shadowed":${escapeControlChars(JSON.stringify(shadowed))}` : '') +
      (tokens > 0 ? `,"tokens":${tokens},"tokensEstimated":${record.tokensEstimated}` : '') +
      (record.events > 0 ? `,"events":${record.events}` : '') +
      (firstEventSeconds === undefined ? '' : `,"firstEventMs":${milliseconds(firstEventSeconds)}`) +
      (refusal ? refusalFields(refusal, byLimit ? by : undefined) : '') +
      `,"durationMs":${milliseconds(record.seconds)}}\n`
    );
  };
}

/** The gist of a line, for a terminal. `why` has the rest. */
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
