import { describe, expect, it } from 'vitest';
import { type Entry, Ledger } from './ledger.ts';

const SEND = { agent: 'steady', operation: 'SendMessage', caller: 'east/a' } as const;
const ANSWERED = { end: 'answered', arrivals: [SEND], lines: [{ outcome: 'ok', caller: SEND.caller }] };
const refused = (reason: string, code: number) => ({ end: 'error', error: { code }, lines: [{ reason }] });

function faultOf(facts: object, outages: Ledger['outages'] = []) {
  const ledger = new Ledger();
  ledger.outages.push(...outages);
  const entry: Entry = ledger.open({ ...SEND, binding: 'rest', http2: false });
  return ledger.faultOf(Object.assign(entry, facts));
}

describe("the soak test's ledger", () => {
  it('lets only a noisy caller be refused for lack of room', () => {
    expect(faultOf(refused('overloaded', 503))).toBe('it got overloaded for no cause');
    expect(faultOf({ ...refused('overloaded', 503), mayGet: ['overloaded'] })).toBeUndefined();
    expect(faultOf({ ...refused('internal', 500), mayGet: ['overloaded'] })).toBe('it got internal for no cause');
  });

  it("lets only a caller that asked for it get the agent's error", () => {
    const failed = { end: 'error', error: { code: 503 }, arrivals: [SEND], lines: [{ outcome: 'agent_error' }] };
    expect(faultOf(failed)).toBe('its error is not as audited');
    expect(faultOf({ ...failed, mayGet: ['agent_error'] })).toBeUndefined();
  });

  it('excuses an aborted call that the gateway was still handling when Redis went down', () => {
    const line = { reason: 'store_unavailable', time: new Date(60).toISOString(), durationMs: 40 };
    const aborted = { end: 'aborted', startedAt: 0, endedAt: 30, lines: [line] };
    expect(faultOf(aborted, [{ of: 'redis', from: 90, until: 900 }])).toBeUndefined();
    expect(faultOf(aborted, [{ of: 'redis', from: 110, until: 900 }])).toBe('it got store_unavailable for no cause');
  });

  it("finds a revoked caller's upload that reached the agent", () => {
    const upload = { ...refused('bad_credential', 401), refusal: 'bad_credential' };
    expect(faultOf(upload)).toBeUndefined();
    expect(faultOf({ ...upload, arrivals: [SEND] })).toBe('the agent got a call that should have been refused');
  });

  it("finds a revoked caller's list or stream that the gateway did not end", () => {
    const open = { ...ANSWERED, cutBy: 'bad_credential' };
    expect(faultOf({ ...open, ...refused('bad_credential', 401) })).toBeUndefined();
    expect(faultOf(open)).toBe('it went on after its caller was revoked');
    expect(faultOf({ ...open, end: 'aborted' })).toBe('it went on after its caller was revoked');
  });
});
