import { GRPC_CODES, REASONS, type Reason } from '../../src/core/refusal.ts';
import type { AuditEntry } from '../../src/telemetry/audit-line.ts';
import type { Route } from './client.ts';
import { callOf, type Operation, taskOf } from './wire.ts';

/** Calls that began just as an outage was seen to end may still meet it. */
const GRACE_MS = 1000;
const AGENT_FAULTS = new Set(['agent_unreachable', 'agent_unavailable', 'agent_bad_reply']);

export interface Arrival {
  readonly agent: string;
  readonly operation: Operation;
  readonly caller: string;
}

export interface Intent extends Route, Arrival {
  /** The refusal that the call deserves. */
  readonly refusal?: Reason;
  /** The refusal that must end the call after the agent has got it. */
  readonly cutBy?: Reason;
  /** What a misbehaving caller may get in place of an answer. */
  readonly mayGet?: readonly (Reason | 'agent_error')[];
}

/** One call, as its caller, the agent and the audit log each saw it. */
export interface Entry extends Intent {
  readonly number: number;
  readonly startedAt: number;
  readonly arrivals: Arrival[];
  readonly lines: AuditEntry[];
  events: number;
  endedAt?: number;
  /** `error` is one that the gateway sent; `broken` is a reply that was cut, crossed or out of order. */
  end?: 'answered' | 'aborted' | 'error' | 'broken';
  error?: { code?: number; message: string };
}

interface Outage {
  /** An agent's name, or `redis`. */
  readonly of: string;
  readonly from: number;
  until: number;
}

export class Ledger {
  readonly entries: Entry[] = [];
  readonly outages: Outage[] = [];

  open(intent: Intent) {
    const number = this.entries.length + 1;
    const entry: Entry = { ...intent, number, startedAt: Date.now(), arrivals: [], lines: [], events: 0 };
    this.entries.push(entry);
    return entry;
  }

  arrived(call: number, arrival: Arrival) {
    const entry = this.entries[call - 1];
    // The gateway itself cancels a task whose owner it could not store.
    if (arrival.operation !== 'CancelTask' || entry?.operation === 'CancelTask') entry?.arrivals.push(arrival);
  }

  ownerOf(task: string) {
    return this.entries.find(({ number }) => taskOf(number) === task)?.caller;
  }

  /** Files the audit lines under their calls, and returns those that belong to none. */
  file(lines: AuditEntry[]) {
    return lines.filter((line) => !this.entries[callOf(line.traceparent) - 1]?.lines.push(line));
  }

  /** What is wrong with a call, if anything. */
  faultOf(entry: Entry): string | undefined {
    const { end, arrivals, lines, refusal, cutBy, mayGet = [] } = entry;
    const [line] = lines;
    const [arrival] = arrivals;
    if (!end) return 'it never ended';
    if (end === 'broken') return 'its reply was cut, crossed or out of order';
    if (arrivals.length > 1) return 'the agent got it more than once';
    if (arrival && refusal) return 'the agent got a call that should have been refused';
    if (arrival && (['agent', 'operation', 'caller'] as const).some((fact) => arrival[fact] !== entry[fact])) {
      return 'the agent got it as another call';
    }
    if (lines.length > 1) return 'it has several audit lines';
    // A caller may leave before the gateway has seen its request.
    if (!line) return end === 'aborted' && !arrival ? undefined : 'it has no audit line';
    if (line.reason && ![refusal, cutBy, ...mayGet].includes(line.reason) && !this.#excused(entry, line))
      return `it got ${line.reason} for no cause`;
    if (cutBy && end !== 'error') return 'it went on after its caller was revoked';
    if (end === 'aborted') return undefined;

    if (end === 'error') {
      if (arrival && line.outcome === 'agent_error' && mayGet.includes(line.outcome)) return undefined;
      return line.reason && entry.error?.code === codeOf(line.reason, entry)
        ? undefined
        : 'its error is not as audited';
    }
    if (!arrival) return 'it was answered, but not by the agent';
    const events = entry.operation === 'SendStreamingMessage' ? entry.events : undefined;
    const agrees = line.outcome === 'ok' && line.caller === entry.caller && line.events === events;
    return agrees ? undefined : 'its answer is not as audited';
  }

  /** Only what was down may fail a call, and a stream that has begun does not need Redis. */
  #excused({ agent, startedAt, endedAt = Infinity, events }: Entry, line: AuditEntry) {
    const { reason = '' as Reason, time, durationMs } = line;
    const cause = AGENT_FAULTS.has(reason) ? agent : reason === 'store_unavailable' && events === 0 && 'redis';
    // The gateway may begin to handle a call after its caller has aborted it.
    const last = Math.max(endedAt, Date.parse(time) + durationMs);
    return this.outages.some(({ of, from, until }) => of === cause && from <= last && startedAt <= until + GRACE_MS);
  }
}

function codeOf(reason: Reason, { binding }: Route) {
  const { http, jsonRpc, grpc } = REASONS[reason];
  return { rest: http, jsonrpc: jsonRpc, grpc: GRPC_CODES[grpc] }[binding];
}
