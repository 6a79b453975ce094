import type { Dice } from './dice.ts';
import type { Caller, Stage } from './stage.ts';
import { type Plan, ROUTES, type Traffic } from './traffic.ts';
import { latch, patiently } from './waiting.ts';
import type { Pause } from './wire.ts';

const BROKEN_POLICY = { rules: [{ name: 'typo', alow: ['send'], callers: ['all'] }] };

interface Round {
  readonly guest: Caller;
  /** Whether the policy file breaks in the reload that revokes the guest. It stays broken until the next round. */
  readonly isBroken: boolean;
}

export type Revocation = Awaited<ReturnType<typeof revoke>>;

/** Brings an upload, a list and a stream to halfway on every route, and leaves them there. */
async function beginCalls(traffic: Traffic, caller: Plan['caller'], reason?: 'bad_credential') {
  const [uploading, listing, leaving] = [latch(), latch(), latch()];
  const begin = async (resume: Promise<void>, plan: (pause: Pause) => Pick<Plan, 'operation'> & Partial<Plan>) => {
    const begun = ROUTES.map((route) => {
      const halfway = latch();
      const call = traffic.call({ ...route, agent: 'steady', caller, ...plan(() => (halfway.open(), resume)) });
      return { call, halfway: Promise.race([call, halfway.opened]) };
    });
    await patiently(Promise.all(begun.map(({ halfway }) => halfway)));
    return begun.map(({ call }) => call);
  };

  const uploads = await begin(uploading.opened, (midUpload) => ({
    operation: 'SendMessage',
    midUpload,
    refusal: reason,
  }));
  const streams = await begin(Promise.resolve(), (onEvent) => ({
    operation: 'SendStreamingMessage',
    events: 10_000,
    gapMs: 200,
    onEvent,
    abortOn: leaving.opened,
    cutBy: reason,
  }));
  const lists = await begin(listing.opened, (midList) => ({ operation: 'ListTasks', midList, cutBy: reason }));

  const finishUploads = () => (uploading.open(), Promise.all(uploads));
  return {
    finishUploads,
    listsAndStreamsEnded: Promise.all([...lists, ...streams]),
    async finish() {
      listing.open();
      const ended = { uploads: await finishUploads(), lists: await Promise.all(lists) };
      leaving.open();
      return { ...ended, streams: await Promise.all(streams) };
    },
  };
}

/** Adds the guest, and revokes it while its calls and another caller's are half done. */
export async function revoke(
  { gateway, users, filesWith }: Stage,
  traffic: Traffic,
  { guest, isBroken }: Round,
  dice: Dice,
) {
  await gateway.reload(filesWith([guest]));
  const [revoked, kept] = await Promise.all([
    beginCalls(traffic, guest, 'bad_credential'),
    beginCalls(traffic, dice.pick(users)),
  ]);

  const from = Date.now();
  await gateway.reload({ ...filesWith([]), ...(isBroken && { policy: BROKEN_POLICY }) }).catch((error: Error) => {
    if (!isBroken || !error.message.includes('alow')) throw error;
  });
  const until = Date.now();
  await patiently(Promise.all([revoked.finishUploads(), revoked.listsAndStreamsEnded]));
  return { isBroken, from, until, revoked: await revoked.finish(), kept: await kept.finish() };
}
