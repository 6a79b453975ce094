import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import fc from 'fast-check';
import { describe, expect, it, vi } from 'vitest';
import { Refusal } from '../../src/core/refusal.ts';
import { Audit } from '../../src/telemetry/audit.ts';
import { configFrom } from '../support/config.ts';
import { callWith, Disk } from './fixtures.ts';

const configWith = (audit: object) => configFrom({ agents: { sales: { upstream: 'http://127.0.0.1:1' } }, audit });

function setUp(settings: object = {}, disk = new Disk()) {
  const { config, folder } = configWith(settings);
  const log = { info: vi.fn(), warn: vi.fn(), error: vi.fn() };
  return { audit: new Audit(config, { log, output: disk }), disk, log, config, folder };
}

const refused = (refusal: Refusal, fields = {}) => callWith({ outcome: 'refused', status: 403, refusal, ...fields });
const unwritable = expect.objectContaining({ reason: 'audit_unavailable' });

describe('the audit line', () => {
  it('says who called what, under which rule, and how it went', async () => {
    const { audit, disk } = setUp();
    audit.write(callWith({ tokens: 120, events: 3, firstEventSeconds: 0.002, shadowed: ['trial'] }));
    await audit.close();
    expect(disk.entries).toEqual([
      {
        id: '7f3a91c2',
        time: '2027-01-02T03:04:05.678Z',
        outcome: 'ok',
        status: 200,
        agent: 'sales',
        caller: 'acme/prod',
        org: 'acme',
        credential: 'key',
        operation: 'SendMessage',
        rule: 'acme-asks',
        shadowed: ['trial'],
        tokens: 120,
        tokensEstimated: false,
        events: 3,
        firstEventMs: 2,
        durationMs: 12.5,
      },
    ]);
  });

  it('keeps any text from a caller inside its own field of its own line', async () => {
    const nasty = fc.constantFrom('"', '\\', '\n', '\r', '\u001b', '\u0085', '\u2028', '\u202e', '\ud800', 'é', '}');
    const texts = fc.sample(fc.string({ unit: fc.oneof(nasty, fc.string({ maxLength: 3 })) }), {
      seed: 8,
      numRuns: 500,
    });
    const { audit, disk } = setUp();
    for (const taskId of texts) {
      audit.write(refused(new Refusal('task_not_found', taskId), { taskId, traceparent: taskId }));
    }
    await audit.close();
    expect(disk.entries.map((line) => [line.taskId, line.traceparent, line.message])).toEqual(
      texts.map((one) => [one, one, one]),
    );
    expect(disk.text.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u2028\u202e]/u);
  });

  it('marks a call that the gateway made itself, and keeps a long id whole', () => {
    const { audit } = setUp();
    const id = crypto.randomUUID();
    audit.write(callWith({ id, initiator: 'gateway' }));
    expect(audit.recent(id)).toMatchObject({ id, initiator: 'gateway' });
  });

  it('truncates long text', () => {
    const { audit } = setUp();
    audit.write(callWith({ taskId: 'x'.repeat(1e6) }));
    expect(audit.recent('7f3a91c2')?.taskId).toBe(`${'x'.repeat(200)}...`);
  });

  it('is plain text on a terminal, where a caller cannot move the cursor either', async () => {
    const { audit, disk } = setUp({}, new Disk(true));
    audit.write(refused(new Refusal('not_allowed', 'no\n\u001b[2J\u009b')));
    await audit.close();
    expect(disk.text.slice(9)).toBe(
      '403 not_allowed acme/prod -> sales SendMessage 13ms id=7f3a91c2 message="no\\n\\u001b[2J\\u009b"\n',
    );
  });
});

describe('writing', () => {
  it('puts many lines in one write, soon and in order', async () => {
    const { audit, disk } = setUp();
    const ids = Array.from({ length: 100 }, (_, index) => `call-${index}`);
    for (const id of ids) audit.write(callWith({ id }));
    await expect.poll(() => disk.writes).toHaveLength(1);
    expect(disk.entries.map(({ id }) => id)).toEqual(ids);
  });

  it('drops and counts what does not fit while the reader is stuck, and goes on serving', async () => {
    const { audit, disk } = setUp();
    let wake = () => {};
    disk.reader = new Promise<void>((resolve) => (wake = resolve));
    for (let count = 0; count < 100_000; count++) audit.write(callWith());
    expect(audit.dropped).toBeGreaterThan(0);
    expect(() => audit.assertWritable()).not.toThrow();
    wake();
    await audit.close();
    expect(disk.entries.length + audit.dropped).toBe(100_000);
  });

  it('refuses calls when lines are required and the disk is full, and recovers with no line torn', async () => {
    const { audit, disk, log } = setUp({ required: true });
    disk.room = 50;
    audit.write(callWith({ id: 'first' }));
    await vi.waitFor(() => expect(() => audit.assertWritable()).toThrow(unwritable));
    expect(log.error).toHaveBeenCalledExactlyOnceWith(
      { problem: expect.stringContaining('ENOSPC') },
      expect.anything(),
    );

    audit.write(callWith({ id: 'second' }));
    disk.room = 1e6;
    await expect.poll(() => disk.entries.map(({ id }) => id), { timeout: 10_000 }).toEqual(['first', 'second']);
    expect(() => audit.assertWritable()).not.toThrow();
  });

  it('keeps room for admitted calls when lines are required and the reader is stuck', async () => {
    const { audit, disk } = setUp({ required: true });
    let wake = () => {};
    disk.reader = new Promise<void>((resolve) => (wake = resolve));
    const flood = refused(new Refusal('no_credential', 'x'.repeat(900)));
    for (let count = 0; count < 20_000; count++) audit.write(flood);
    expect(() => audit.assertWritable()).toThrow(unwritable);
    audit.write(callWith({ id: 'admitted' }));
    wake();
    await audit.close();
    expect(disk.entries.at(-1).id).toBe('admitted');
  });

  it('appends to a file, and opens a new one after rotation', async () => {
    const { audit, config, folder } = setUp({ file: 'audit.log' });
    const idIn = (name: string) => JSON.parse(readFileSync(join(folder, name), 'utf8')).id;
    audit.write(callWith({ id: 'before' }));
    await vi.waitFor(() => idIn('audit.log'));
    renameSync(join(folder, 'audit.log'), join(folder, 'audit.log.1'));
    audit.configure(config);
    audit.write(callWith({ id: 'after' }));
    await audit.close();
    expect([idIn('audit.log.1'), idIn('audit.log')]).toEqual(['before', 'after']);
  });

  it('names the setting when the file cannot be opened', () => {
    expect(() => setUp({ file: 'missing/audit.log' })).toThrow(/gateway\.yaml:\d+:\d+: cannot append to .*missing/);
  });

  it.each(['never reads', 'has gone'])('lets the process carry on and exit when a real pipe %s', async (reader) => {
    const module = (path: string) => `await import(new URL('../${path}', 'file://${process.env.A2A_GATEWAY_BIN}'))`;
    const script = `
      const { Audit } = ${module('telemetry/audit.js')};
      const { CallRecord } = ${module('telemetry/record.js')};
      const audit = new Audit({ audit: {} }, { log: { info() {}, warn() {}, error() {} } });
      for (let count = 0; count < 20000; count++) audit.write(new CallRecord('id', 0));
      await audit.close();
      process.stderr.write(String(audit.dropped), () => process.exit());`;
    const child = spawn(process.execPath, ['--input-type=module', '-e', script]);
    if (reader === 'has gone') child.stdout.destroy();
    const [dropped, [code]] = await Promise.all([text(child.stderr), once(child, 'exit')]);
    child.stdout.destroy();
    expect(code).toBe(0);
    expect(Number(dropped)).toBeGreaterThan(0);
  });
});

describe('recent calls', () => {
  it('give the credential, rule, limit and fix', () => {
    const { audit } = setUp();
    audit.write(refused(new Refusal('quota_exceeded', 'spent', { by: 'acme-plan', fix: 'raise it' }), { id: 'a' }));
    audit.write(refused(new Refusal('not_allowed', 'no', { by: 'no-acme' }), { id: 'b' }));
    expect(audit.recent('a')).toMatchObject({
      credential: 'key',
      rule: 'acme-asks',
      limit: 'acme-plan',
      fix: 'raise it',
    });
    expect(audit.recent('b')).toMatchObject({ rule: 'no-acme', fix: expect.stringContaining('explain') });
  });

  it('are found by their whole id, and never by text that a caller sent', () => {
    const { audit } = setUp();
    audit.write(callWith({ id: 'abcd', taskId: '\n{"id":"forged","outcome":"ok"}\n' }));
    expect(['abc', '', 'forged', 'abcd'].map((id) => audit.recent(id)?.id)).toEqual([
      undefined,
      undefined,
      undefined,
      'abcd',
    ]);
  });

  it("keep a caller's refusal after many successful and anonymous calls", () => {
    const { audit } = setUp();
    audit.write(refused(new Refusal('not_allowed', 'no'), { id: 'kept' }));
    const refusal = new Refusal('no_credential', 'who?');
    for (let count = 0; count < 50_000; count++) {
      audit.write(callWith({ id: `ok-${count}`, taskId: 'é'.repeat(count % 7) }));
      audit.write(refused(refusal, { id: `anonymous-${count}`, caller: undefined }));
    }
    const ids = ['kept', 'ok-0', 'anonymous-0', 'ok-45000', 'ok-49999', 'anonymous-49999'];
    expect(ids.filter((id) => audit.recent(id))).toEqual(['kept', 'ok-45000', 'ok-49999', 'anonymous-49999']);
  });
});
