import type { Limits } from '../../config/schema/limits.ts';
import type { Refusal } from '../../core/refusal.ts';
import type { Capacity } from './capacity.ts';
import type { FairShare } from './fair-share.ts';
import { capByOpenFiles } from './open-files.ts';
import type { Party } from './party.ts';
import { memoryFull, replyDropped, shareUsed, tooManyInFlight } from './refusals.ts';

/** A body of this size is always read. The number of requests is limited, and so is the sum of these. */
export const SMALL_REQUEST_BYTES = 16 * 1024;
/** A reply of this size never waits for memory. */
const SMALL_REPLY_BYTES = 64 * 1024;
/** The part of `limits.bufferedBytes` for all the requests that have not been admitted. */
const UNADMITTED_SHARE = 1 / 16;
/** How many replies may have an overdraft at once, and its size as a part of `limits.bufferedBytes`. */
const OVERDRAFTS = { count: 4, size: 1 / 8 };
/** With this many complete responses unread, a party whose share of memory is full can make no new call. */
const UNREAD_RESPONSES = 10;
/** How many cancellations one caller may have in flight to one agent, above every other limit. */
const CANCELS = 10;

/** What one request holds of the capacity. */
export class Holdings {
  isAdmitted = false;
  #bytes = 0;
  /** The part of `#bytes` that stays until the request closes. */
  #retained = 0;
  /** The part of `#bytes` that is counted in the party's share. */
  #inShare = 0;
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
    if (capacity.inFlight.get(party.callerAtAgent) >= maxInFlight) return tooManyInFlight(party, maxInFlight);
    const { max, by } = capByOpenFiles(limits, 'totalInFlight');
    if (!capacity.calls.fits(party, 1, max)) return shareUsed(party, `the gateway's ${max} calls`, by);
    // A caller that reads its replies is not refused for them. They wait, and `maxInFlight` limits how many.
    if (capacity.calls.heldBy(party) - capacity.inFlight.get(party.callerAtAgent) < UNREAD_RESPONSES) return undefined;
    const smallReply = Math.min(SMALL_REPLY_BYTES, limits.bufferedBytes / 2);
    return capacity.memory.fits(party, smallReply, limits.bufferedBytes) ? undefined : memoryFull(party);
  }

  /** From now on the request counts as its party's. It checks no limit. */
  admit(): void {
    if (this.isAdmitted || this.#isClosed) return;
    const { party, capacity } = this;
    this.isAdmitted = true;
    capacity.unadmittedBytes -= this.#bytes;
    capacity.excessBytes += this.#bytes;
    capacity.calls.add(party, 1);
    capacity.inFlight.add(party.callerAtAgent, 1);
  }

  /** Takes one of the places that are kept for cancellations. Returns false if the party has used them all. */
  takeCancelRoom(): boolean {
    const { cancels } = this.capacity;
    if (this.#usesCancelRoom) return true;
    if (this.#isClosed || cancels.get(this.party.callerAtAgent) >= CANCELS) return false;
    cancels.add(this.party.callerAtAgent, 1);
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
    this.#resize(bytes + this.#retained);
    const fits = this.isAdmitted
      ? this.#moveToShare(bufferedBytes)
      : this.capacity.unadmittedBytes <= bufferedBytes * UNADMITTED_SHARE;
    if (!fits && bytes > SMALL_REQUEST_BYTES) throw memoryFull(this.party);
  }

  /** Sets the size of the reply or event that is in memory now, in place of the request's body. */
  holdReply(bytes: number, { bufferedBytes }: Limits): void {
    this.#resize(bytes + this.#retained);
    this.#moveToShare(bufferedBytes);
  }

  /**
   * Whether more of the reply may be read now. Partly read replies could fill a share and wait for each other for
   * ever, so one at a time gets an overdraft. Throws a refusal if the reply does not fit even with that.
   */
  mayReadReply({ bufferedBytes }: Limits): boolean {
    if (this.#moveToShare(bufferedBytes) || this.#bytes <= SMALL_REPLY_BYTES) return true;
    const { overdrafts } = this.capacity;
    const { org } = this.party;
    if (!overdrafts.has(org) && overdrafts.size < OVERDRAFTS.count) overdrafts.set(org, this);
    if (overdrafts.get(org) !== this) return false;
    if (this.#bytes - this.#inShare > bufferedBytes * OVERDRAFTS.size) throw replyDropped(this.party);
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
    if (this.isAdmitted) capacity.inFlight.add(party.callerAtAgent, -1);
  }

  close(): void {
    if (this.#isClosed) return;
    const { party, capacity } = this;
    this.#resize(0);
    if (this.isAdmitted) capacity.calls.add(party, -1);
    if (this.#usesCancelRoom) capacity.cancels.add(party.callerAtAgent, -1);
    this.#isClosed = true;
  }

  /** New bytes are outside the party's share until `#moveToShare`. */
  #resize(bytes: number): void {
    if (this.#isClosed) return;
    const { party, capacity } = this;
    const leavingShare = Math.max(0, this.#inShare - bytes);
    capacity.memory.add(party, -leavingShare);
    capacity[this.isAdmitted ? 'excessBytes' : 'unadmittedBytes'] += bytes - this.#bytes + leavingShare;
    this.#inShare -= leavingShare;
    if (bytes < this.#bytes && capacity.overdrafts.get(party.org) === this) capacity.overdrafts.delete(party.org);
    this.#bytes = bytes;
  }

  /** Returns whether all the bytes are now in the party's share. */
  #moveToShare(bufferedBytes: number): boolean {
    const { party, capacity } = this;
    const excess = this.#bytes - this.#inShare;
    if (excess === 0) return true;
    if (!capacity.memory.fits(party, excess, bufferedBytes)) return false;
    capacity.memory.add(party, excess);
    capacity.excessBytes -= excess;
    this.#inShare = this.#bytes;
    return true;
  }
}
