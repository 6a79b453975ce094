import type { Limits } from '../../config/schema/limits.ts';
import type { Refusal } from '../../core/refusal.ts';
import { FairShare, Tally } from './fair-share.ts';
import { capByOpenFiles } from './open-files.ts';
import type { Party } from './party.ts';
import { memoryFull, replyDropped, shareUsed, tooManyInFlight } from './refusals.ts';

/** A body of this size is always read. The number of requests is limited, and so is the sum of these. */
export const SMALL_REQUEST_BYTES = 16 * 1024;
/** A reply of this size never waits for memory. */
const SMALL_REPLY_BYTES = 64 * 1024;
/** The part of `limits.bufferedBytes` for all the requests that have not been admitted. */
const UNADMITTED_SHARE = 1 / 16;
/** How many cancellations one caller may have in flight to one agent, above every other limit. */
const CANCELS = 10;

/** What the requests on this replica share, and how much of it each party holds. */
export class Capacity {
  readonly memory = new FairShare();
  unadmittedBytes = 0;
  /** Counted until the response has closed. */
  readonly calls = new FairShare();
  /** By `Party.own`. Counted until the response has been written. */
  readonly inFlight = new Tally();
  readonly cancels = new Tally();
  /** By `Party.own`: the reply that may go over the party's share of memory. */
  readonly finishing = new Map<string, Holdings>();
  readonly #slots = new Map<string, FairShare>();

  get bufferedBytes(): number {
    return this.memory.used + this.unadmittedBytes;
  }

  /** The calls in flight to one agent. */
  slotsOf(agent: string): FairShare {
    const slots = this.#slots.get(agent) ?? new FairShare(['org']);
    this.#slots.set(agent, slots);
    return slots;
  }
}

/** What one request holds of the capacity. */
export class Holdings {
  isAdmitted = false;
  #bytes = 0;
  /** The part of `#bytes` that stays until the request closes. */
  #retained = 0;
  #slots: FairShare | undefined;
  #usesCancelRoom = false;
  #isClosed = false;

  constructor(
    private readonly capacity: Capacity,
    /** It may change until the request is admitted. */
    public party: Party,
  ) {}

  /** Returns the reason why there is no room for one more call of this party. */
  checkRoom(limits: Limits, maxInFlight: number): Refusal | undefined {
    const { party, capacity } = this;
    if (capacity.inFlight.get(party.own) >= maxInFlight) return tooManyInFlight(party, maxInFlight);
    const { max, by } = capByOpenFiles(limits, 'totalInFlight');
    if (!capacity.calls.fits(party, 1, max)) return shareUsed(party, `the gateway's ${max} calls`, by);
    return capacity.memory.fits(party, 0, limits.bufferedBytes) ? undefined : memoryFull(party);
  }

  /** From now on the request counts as its party's. It checks no limit. */
  admit(): void {
    if (this.isAdmitted || this.#isClosed) return;
    const { party, capacity } = this;
    this.isAdmitted = true;
    capacity.unadmittedBytes -= this.#bytes;
    capacity.memory.add(party, this.#bytes);
    capacity.calls.add(party, 1);
    capacity.inFlight.add(party.own, 1);
  }

  /** Takes one of the places that are kept for cancellations. Returns false if the party has used them all. */
  takeCancelRoom(): boolean {
    const { cancels } = this.capacity;
    if (this.#usesCancelRoom) return true;
    if (cancels.get(this.party.own) >= CANCELS) return false;
    cancels.add(this.party.own, 1);
    return (this.#usesCancelRoom = true);
  }

  /** Takes a place among the agent's calls in flight, or throws a refusal. */
  takeSlot({ agentInFlight }: Limits, isCancel: boolean): void {
    if (this.#slots) return;
    const { party } = this;
    const slots = this.capacity.slotsOf(party.agent);
    if (!slots.fits(party, 1, agentInFlight) && !(isCancel && this.takeCancelRoom())) {
      throw shareUsed(party, `${party.agent}'s ${agentInFlight} calls in flight`, 'limits.agentInFlight');
    }
    slots.add(party, 1);
    this.#slots = slots;
  }

  /** Sets the size of the request's body so far. Throws a refusal if there is no room for it. */
  holdRequest(bytes: number, { bufferedBytes }: Limits): void {
    const { party, capacity } = this;
    const more = bytes + this.#retained - this.#bytes;
    if (bytes > SMALL_REQUEST_BYTES) {
      const fits = this.isAdmitted
        ? capacity.memory.fits(party, more, bufferedBytes)
        : capacity.unadmittedBytes + more <= bufferedBytes * UNADMITTED_SHARE;
      if (!fits) throw memoryFull(party);
    }
    this.#add(more);
  }

  /** Sets the size of the reply or event that is in memory now, in place of the request's body. */
  holdReply(bytes: number): void {
    this.#add(bytes + this.#retained - this.#bytes);
    if (bytes <= SMALL_REPLY_BYTES) this.#stopFinishing();
  }

  /**
   * Whether more of the reply may be read now. A party's partly read replies could fill its share and wait for each
   * other for ever, so one at a time may go over it. Throws a refusal if even that one has no room.
   */
  mayReadReply({ bufferedBytes }: Limits): boolean {
    const { party } = this;
    const { memory, finishing } = this.capacity;
    if (this.#bytes <= SMALL_REPLY_BYTES || memory.fits(party, 0, bufferedBytes)) return true;
    if ((finishing.get(party.own) ?? this) !== this) return false;
    if (memory.room(party, bufferedBytes) < 0) throw replyDropped(party);
    finishing.set(party.own, this);
    return true;
  }

  /** Keeps this much of what is held counted until the request closes. */
  retain(bytes: number): void {
    this.#retained = Math.min(this.#bytes, this.#retained + bytes);
  }

  /** The call has ended. Its response may still be in memory, waiting for the caller to read it. */
  finish(): void {
    const { party, capacity } = this;
    this.#slots?.add(party, -1);
    if (this.#usesCancelRoom) capacity.cancels.add(party.own, -1);
    if (this.isAdmitted) capacity.inFlight.add(party.own, -1);
  }

  close(): void {
    if (this.#isClosed) return;
    this.#add(-this.#bytes);
    this.#stopFinishing();
    if (this.isAdmitted) this.capacity.calls.add(this.party, -1);
    this.#isClosed = true;
  }

  #add(bytes: number): void {
    if (this.#isClosed) return;
    this.#bytes += bytes;
    if (this.isAdmitted) this.capacity.memory.add(this.party, bytes);
    else this.capacity.unadmittedBytes += bytes;
  }

  #stopFinishing(): void {
    const { finishing } = this.capacity;
    if (finishing.size > 0 && finishing.get(this.party.own) === this) finishing.delete(this.party.own);
  }
}
