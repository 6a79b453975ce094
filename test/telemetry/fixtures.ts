import type { MetricSources } from '../../src/telemetry/readings.ts';
import { CallRecord } from '../../src/telemetry/record.ts';

export function callWith(fields: Partial<CallRecord> = {}) {
  const usual = { agent: 'sales', caller: 'acme/prod', org: 'acme', credential: 'key', operation: 'SendMessage' };
  const record = new CallRecord('7f3a91c2', Date.parse('2027-01-02T03:04:05.678Z'));
  return Object.assign(record, usual, { rule: 'acme-asks', status: 200, seconds: 0.0125 }, fields);
}

export function sourcesWith(sources: Partial<MetricSources> = {}): MetricSources {
  return {
    quotas: async () => [],
    instances: () => [],
    cards: () => [{ agent: 'sales', loaded: true, held: false }],
    configFaults: () => 0,
    expiries: () => [],
    load: () => ({ connections: 0, inFlight: 0, bufferedBytes: 0 }),
    dropped: () => ({ audit: 0, log: 0 }),
    ...sources,
  };
}

/** A disk with `room` bytes left, which takes part of a write before it fails, as a real one does. */
export class Disk {
  room = Number.POSITIVE_INFINITY;
  /** Writes wait for this. */
  reader: Promise<unknown> = Promise.resolve();
  readonly writes: Buffer[] = [];

  constructor(readonly terminal = false) {}

  async write(bytes: Buffer) {
    await this.reader;
    const taken = Math.min(this.room, bytes.length);
    if (taken === 0) throw new Error('ENOSPC: no space left on device');
    this.room -= taken;
    this.writes.push(bytes.subarray(0, taken));
    return taken;
  }

  close() {}

  get text() {
    return Buffer.concat(this.writes).toString();
  }

  get entries() {
    return this.text
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  }
}
