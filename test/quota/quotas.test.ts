import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import type { TaskState } from '../../src/a2a/call.ts';
import { HOUR, MINUTE, SECOND } from '../../src/core/clock.ts';
import type { Reservation } from '../../src/quota/reservation.ts';
import { type StoreWrite, storeUnavailable } from '../../src/store/store.ts';
import { compile, quotasWith } from './fixtures.ts';

const OVER = 'quota_exceeded';
const read = { isSend: false };

const shows =
  (id: string, state: TaskState | undefined, owner = 'acme/prod') =>
  (reservation: Reservation, changes: StoreWrite[]) =>
    changes.push(...reservation.observeTask({ id, state, owner, skill: undefined }));

const spends =
  (tokens: number, estimated = false, taskId?: string, state: TaskState = 'input-required') =>
  (reservation: Reservation, changes: StoreWrite[]) => {
    const observed = reservation.tokens?.observe({
      kind: 'status',
      taskId,
      state,
      textLength: estimated ? 4 * tokens : 0,
      metadata: estimated ? [] : [{ adk_usage_metadata: { totalTokenCount: tokens } }],
    });
    changes.push(...(observed?.writes ?? []));
    return observed?.pendingWrite;
  };

describe('config', () => {
  it('reports repeated names and periods, and unknown orgs, callers and agents as faults', () => {
    const { problems } = compile([
      { callers: ['acne/*', 'acme/gone', 'constructor/*'], agents: ['sails'], messages: ['1/day', '2/day'] },
      { streams: 1 },
    ]);
    expect(problems.errors.map(({ message }) => message)).toEqual([
      'messages has two limits per day; keep one',
      expect.stringContaining('another limit is named plan'),
    ]);
    expect(problems.faults.map(({ message }) => message)).toEqual([
      'unknown org acne, so the limit plan has no effect there; did you mean acme?',
      expect.stringContaining('there is no caller acme/gone'),
      expect.stringContaining('unknown org constructor'),
      'unknown agent sails, so the limit plan has no effect there; did you mean sales?',
    ]);
  });
});

describe('which limits a call meets', () => {
  it.each([
    ['caller', ['ok', OVER, 'ok', 'ok', OVER]],
    ['org', ['ok', OVER, OVER, 'ok', OVER]],
    ['agent', ['ok', OVER, OVER, OVER, 'ok']],
  ])('shares an allowance per %s', async (per, expected) => {
    const { call } = await quotasWith([{ per, messages: '1/day' }]);
    const outcomes = [];
    for (const demand of [{}, {}, { from: 'acme/batch' }, { from: 'finance/ledger' }, { agent: 'billing' }]) {
      outcomes.push(await call(demand));
    }
    expect(outcomes).toEqual(expected);
  });

  it('narrows by caller, agent and skill, and holds a call made with every skill to a skill limit', async () => {
    const { call } = await quotasWith([{ callers: 'acme/*', agents: 'sales', skills: 'quote', messages: '0/day' }]);
    expect([await call({ skill: 'quote' }), await call()]).toEqual([OVER, OVER]);
    for (const other of [{ skill: 'price' }, { agent: 'billing' }, { from: 'finance/ledger' }]) {
      expect(await call(other)).toBe('ok');
    }
  });

  it('charges once when several patterns match, and leaves anonymous out of `all`', async () => {
    const { call } = await quotasWith([{ callers: ['all', 'acme/*', 'acme/prod'], messages: '2/day' }]);
    expect([await call(), await call(), await call()]).toEqual(['ok', 'ok', OVER]);
    for (let round = 0; round < 3; round++) expect(await call({ from: 'anonymous' })).toBe('ok');
  });

  it('does not ask the store about a call that meets none', async () => {
    const { store, admit } = await quotasWith([{ messages: '1/day' }]);
    const asked = vi.spyOn(store, 'admit');
    expect((await admit(read)).headers).toEqual([]);
    expect(asked).not.toHaveBeenCalled();
  });

  it('refuses sends but not reads while the store takes no writes', async () => {
    const { store, call } = await quotasWith([]);
    vi.spyOn(store, 'assertWritable').mockImplementation(() => {
      throw storeUnavailable(new Error('disk full'));
    });
    expect([await call(), await call(read)]).toEqual(['store_unavailable', 'ok']);
  });
});

describe('messages and requests', () => {
  it('still reads when messages are spent, and charges nothing for a refusal', async () => {
    const { call } = await quotasWith([{ messages: '1/day', requests: '2/day' }]);
    expect([await call(), await call(), await call(read), await call(read)]).toEqual(['ok', OVER, 'ok', OVER]);
  });

  it('says what is left, and when refusing, who used what and how long to wait', async () => {
    const limit = { callers: 'acme/*', agents: 'sales', per: 'org', messages: ['60/minute', '1/day'], streams: 2 };
    const { admit, refusal } = await quotasWith([limit]);
    expect((await admit({ isStream: true })).headers).toEqual([
      'ratelimit',
      '"plan.messages.minute";r=59;t=1, "plan.messages.day";r=0;t=11520, "plan.streams";r=1',
      'ratelimit-policy',
      '"plan.messages.minute";q=60;w=60, "plan.messages.day";q=1;w=86400, "plan.streams";q=2;qu="concurrent-requests"',
    ]);
    expect(await refusal()).toMatchObject({
      message: 'acme has used 1 of 1 messages today on sales; retry in 3h 12m',
      options: { by: 'plan', retryAfterSeconds: 11_520, headers: { ratelimit: expect.stringContaining('r=0') } },
    });
  });

  it('admits a caller who waits as long as it was told', async () => {
    const { call, admit, time, reload } = await quotasWith([]);
    const period = fc.constantFrom('second', 'minute', 'hour', 'day', 'month');
    const rates = fc.uniqueArray(fc.tuple(fc.integer({ min: 1, max: 7 }), period), {
      minLength: 1,
      selector: ([, unit]) => unit,
    });
    let run = 0;
    const property = fc.asyncProperty(rates, fc.array(fc.nat(2000), { minLength: 12 }), async (limits, gaps) => {
      reload([{ name: `run ${run++}`, messages: limits.map((parts) => parts.join('/')) }]);
      for (const gap of gaps) {
        time.now += gap;
        await admit().catch(async ({ options }) => {
          time.now += options.retryAfterSeconds * SECOND;
          expect(await call()).toBe('ok');
        });
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 30 });
  });

  it('refills a rate smoothly, with no second burst at the turn of the minute', async () => {
    const { call, time } = await quotasWith([{ messages: '2/minute' }]);
    time.now += 59 * SECOND;
    expect([await call(), await call()]).toEqual(['ok', 'ok']);
    time.now += 29 * SECOND;
    expect(await call()).toBe(OVER);
    time.now += SECOND;
    expect([await call(), await call()]).toEqual(['ok', OVER]);
  });

  it('ends the month in the configured time zone', async () => {
    const { call, time } = await quotasWith([{ messages: '1/month' }], { timeZone: 'Europe/Berlin' });
    await call();
    time.now = Date.parse('2027-01-31T22:59:59.999Z');
    expect(await call()).toBe(OVER);
    time.now++;
    expect([await call(), await call()]).toEqual(['ok', OVER]);
  });

  it('refills nothing on a reload or a new number', async () => {
    const { call, reload } = await quotasWith([{ messages: ['1/day', '1/hour'] }]);
    await call();
    reload([{ name: 'other', streams: 1 }, { messages: ['1/hour', '1/day'] }]);
    expect(await call()).toBe(OVER);
    reload([{ messages: ['2/hour', '2/day'] }]);
    expect([await call(), await call()]).toEqual(['ok', OVER]);
  });

  it('refunds a call that never reached the agent, once, and not out of the next day', async () => {
    const { admit, close, call, time, quotas } = await quotasWith([{ messages: '2/day' }]);
    const [lost, late] = [await admit(), await admit()];
    await close(lost, false);
    await close(lost, false);
    expect(await quotas.usage('2027-01', [])).toEqual([]);
    expect([await call(), await call()]).toEqual(['ok', OVER]);
    time.now += 4 * HOUR;
    await call();
    await close(late, false);
    expect([await call(), await call()]).toEqual(['ok', OVER]);
  });

  it('names a shadow limit that would have refused, and hides it from the caller', async () => {
    const { admit, quotas } = await quotasWith([{ shadow: true, messages: '1/day', requests: '1/day' }]);
    expect(await admit()).toMatchObject({ shadowed: [], headers: [] });
    expect(await admit()).toMatchObject({ shadowed: ['plan'], headers: [] });
    expect(await quotas.remaining('acme/prod')).toEqual([]);
  });
});

describe('calls at once', () => {
  it('counts a stream for as long as it is open and its replica lives', async () => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
    onTestFinished(() => void vi.useRealTimers());
    const { admit, close, call, time } = await quotasWith([{ streams: 1 }]);
    const stream = await admit({ isStream: true });
    for (let step = 0; step < 6; step++) {
      time.now += 10 * SECOND;
      await vi.advanceTimersByTimeAsync(10 * SECOND);
    }
    expect([await call({ isStream: true }), await call()]).toEqual([OVER, 'ok']);
    await close(stream);
    await admit({ isStream: true });
    time.now += 30 * SECOND;
    expect(await call({ isStream: true })).toBe('ok');
  });
});

describe('running tasks', () => {
  it('holds a place from the send until any caller sees the task end', async () => {
    const { call } = await quotasWith([{ runningTasks: 1 }]);
    expect(await call({}, shows('done', 'completed'))).toBe('ok');
    expect(await call()).toBe('ok');
    expect(await call({}, shows('t1', 'working'))).toBe('ok');
    expect([await call(), await call({ taskId: 't1' })]).toEqual([OVER, 'ok']);
    await call({ ...read, from: 'finance/ledger' }, shows('t1', 'canceled'));
    await call(read, shows('t1', undefined));
    expect(await call()).toBe('ok');
  });

  it('gives the place back when the task has gone unseen for an hour', async () => {
    const { call, time } = await quotasWith([{ runningTasks: 1 }]);
    await call({}, shows('t1', 'input-required'));
    time.now += 50 * MINUTE;
    await call(read, shows('t1', 'input-required'));
    time.now += 59 * MINUTE;
    expect(await call()).toBe(OVER);
    time.now += MINUTE;
    expect(await call()).toBe('ok');
  });

  it('does not write for every event of a stream', async () => {
    const { admit, store, quotas, state } = await quotasWith([{ runningTasks: 1, tokens: '1000/day' }]);
    const reservation = await admit({ isStream: true });
    const changes: StoreWrite[] = [];
    for (let event = 0; event < 100; event++) {
      shows('t1', 'working')(reservation, changes);
      expect(spends(1, true, 't1', 'working')(reservation, changes)).toBeUndefined();
    }
    const apply = vi.spyOn(store, 'apply');
    await reservation.release(true);
    expect(apply).not.toHaveBeenCalled();
    expect(changes).toMatchObject([{ kind: 'free' }, { kind: 'hold' }, { amount: 1 }, { kind: 'put' }]);
    await store.apply(changes);
    await state.close();
    expect(await quotas.usage(undefined, [])).toMatchObject([{ estimatedTokens: 100 }]);
  });

  it("asks each task's own agent before refusing", async () => {
    const { call } = await quotasWith([{ per: 'org', runningTasks: 1 }]);
    await call({ agent: 'billing', from: 'acme/batch' }, shows('a/b', 'working', 'acme/batch'));
    expect(await call({ hasEnded: () => Promise.reject(new Error('down')) })).toBe(OVER);
    const hasEnded = vi.fn(async () => true);
    expect(await call({ hasEnded })).toBe('ok');
    expect(hasEnded.mock.calls).toEqual([['a/b', 'billing']]);
  });

  it('asks about a few tasks at a time, and comes to all of them', async () => {
    const { call, time } = await quotasWith([{ runningTasks: 12 }]);
    for (let task = 0; task < 12; task++, time.now++) await call({}, shows(`t${task}`, 'working'));
    const hasEnded = vi.fn(async (id: string) => id === 't11');
    expect(await Promise.all([call({ hasEnded }), call({ hasEnded })])).toEqual([OVER, OVER]);
    expect(hasEnded).toHaveBeenCalledTimes(8);
    expect(await call({ hasEnded })).toBe('ok');
  });
});

describe('tokens', () => {
  it('refuses sends until an overspent rate has drained', async () => {
    const { call, refusal, time } = await quotasWith([{ tokens: '60/minute' }]);
    await call({}, spends(179));
    const { message, options } = await refusal();
    expect(message).toMatch(/179 of 60 tokens a minute \(estimated where.*retry in 2m$/);
    expect(await call(read)).toBe('ok');
    time.now += options.retryAfterSeconds! * SECOND;
    expect(await call()).toBe('ok');
  });

  it('stops a task that passes its budget over several sends, and takes no more messages for it', async () => {
    const { call, admit, apply } = await quotasWith([]);
    await call({ agent: 'billing' }, async (reservation, changes) => {
      await spends(30, true)(reservation, changes);
      await spends(30, true, 't1')(reservation, changes);
    });
    const followUp = { agent: 'billing', taskId: 't1' };
    const reservation = await admit(followUp);
    await apply((changes) => spends(40, true, 't1')(reservation, changes));
    expect(reservation.tokens?.overBudget).toBeUndefined();
    await apply((changes) => spends(1, true, 't1')(reservation, changes));
    expect(reservation.tokens?.overBudget).toMatchObject({
      reason: 'task_budget_spent',
      message: expect.stringContaining('101 tokens (estimated) of its budget of 100'),
    });
    expect(await call(followUp)).toBe('task_budget_spent');
    expect([await call({ ...followUp, ...read }), await call({ ...followUp, taskId: 't2' })]).toEqual(['ok', 'ok']);
  });

  it('charges what it saw during an outage once the store is back', async () => {
    const { call, quotas, state, store } = await quotasWith([]);
    await call({}, spends(10, false, 't1'));
    vi.spyOn(store, 'swap').mockRejectedValueOnce(storeUnavailable(new Error('down')));
    await call({ ...read, taskId: 't1' }, spends(70, false, 't1'));
    await state.close();
    expect(await quotas.usage(undefined, [])).toMatchObject([{ reportedTokens: 70 }]);
  });

  it('leaves the estimate of a month that is over, and charges only the rest of the report', async () => {
    const { call, quotas, time } = await quotasWith([]);
    await call({}, spends(10, true, 't1'));
    time.now += 4 * HOUR;
    await call({ ...read, taskId: 't1' }, spends(70, false, 't1'));
    expect(await quotas.usage('2027-01', [])).toMatchObject([{ reportedTokens: 0, estimatedTokens: 10 }]);
    expect(await quotas.usage('2027-02', [])).toMatchObject([{ reportedTokens: 60, estimatedTokens: 0 }]);
  });
});

describe('reports', () => {
  it('sums usage by month, with estimates apart, and lets a report replace an estimate', async () => {
    const { call, quotas, time, reload } = await quotasWith([]);
    await call({ skill: 'quote' }, spends(10, true));
    reload([]);
    await call({ skill: 'quote' }, async (reservation, changes) => {
      await spends(50, true)(reservation, changes);
      await spends(30, false)(reservation, changes);
    });
    await call({ ...read, from: 'acme/batch' });
    time.now += 4 * HOUR;
    await call({ from: 'finance/ledger' });
    const none = { reportedTokens: 0, estimatedTokens: 0 };
    expect(await quotas.usage('2027-01', ['org', 'skill'])).toEqual([
      { org: 'acme', skill: 'quote', requests: 2, messages: 2, reportedTokens: 30, estimatedTokens: 10 },
      { org: 'acme', skill: null, requests: 1, messages: 0, ...none },
    ]);
    expect(await quotas.usage(undefined, ['caller'])).toEqual([
      { caller: 'finance/ledger', requests: 1, messages: 1, ...none },
    ]);
    await expect(quotas.usage('2027-13', [])).rejects.toThrow('expected a month such as 2027-01');
    await expect(quotas.usage('2027-01', ['team' as 'org'])).rejects.toThrow('cannot group by "team"');
  });

  it('keeps usage through an outage, and resends it under the same id', async () => {
    const { call, quotas, store } = await quotasWith([]);
    const add = vi.spyOn(store, 'addUsage').mockRejectedValue(storeUnavailable(new Error('down')));
    await call();
    await expect(quotas.usage('2027-01', [])).rejects.toThrow('the usage of 2027-01 is incomplete');
    await call();
    const [, failedId] = add.mock.calls[0]!;
    add.mockReset();
    expect(await quotas.usage('2027-01', [])).toMatchObject([{ messages: 2 }]);
    expect(add.mock.calls[0]![1]).toBe(failedId);
  });

  it('gives no short bill while another replica may hold usage back, but still gives closed months', async () => {
    const { call, quotas, store, time } = await quotasWith([]);
    await call();
    await quotas.usage('2027-01', []);
    vi.spyOn(store, 'probe').mockRejectedValue(storeUnavailable(new Error('full')));
    await expect(quotas.usage('2027-01', [])).rejects.toMatchObject({ options: { detail: 'full' } });
    time.now += 4 * HOUR;
    expect(await quotas.usage('2027-01', [])).toMatchObject([{ messages: 1 }]);
  });

  it('logs the figures that it could not store before it stops', async () => {
    const { call, state, store, log } = await quotasWith([]);
    const logged = vi.spyOn(log, 'error');
    vi.spyOn(store, 'addUsage').mockRejectedValue(storeUnavailable(new Error('down')));
    await call({ skill: 'quote' }, spends(10, false));
    await state.close();
    const row = { caller: 'acme/prod', agent: 'sales', skill: 'quote', messages: 1, reportedTokens: 10 };
    expect(logged.mock.lastCall).toMatchObject([{ month: '2027-01', rows: [row] }, expect.any(String)]);
  });

  it('shows a caller its own allowances, and the operator all of them', async () => {
    const { call, quotas } = await quotasWith([
      { callers: 'acme/*', messages: '5/day' },
      { name: 'capacity', per: 'agent', streams: 3 },
    ]);
    await call();
    expect(await quotas.remaining('acme/prod', ['sales'])).toMatchObject([
      { limit: 'plan', kind: 'messages', period: 'day', used: 1, allowed: 5, remaining: 4, resetSeconds: 11_520 },
      { limit: 'capacity', subject: 'sales', remaining: 3 },
    ]);
    expect((await quotas.gauges()).map(({ subject, used }) => `${subject} ${used}`)).toEqual([
      'sales 0',
      'billing 0',
      'acme/prod 1',
      'acme/batch 0',
    ]);
  });
});
