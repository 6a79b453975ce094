// The ways in which one caller could hurt another, and the calls that each would cost the other caller.
import { range } from '../load/callers.ts';
import type { Headers } from '../load/http1.ts';
import {
  type Call,
  cancel,
  cue,
  grpcSend,
  prose,
  rows,
  send,
  sendForReply,
  sendPart,
  streamingSend,
  toAgent,
} from '../load/messages.ts';
import type { Flood } from '../load/noise.ts';

export const HUNG_AGENT = 'hung';
const KIB = 1024;
const MIB = 1024 * KIB;

/** The credentials of callers in three orgs. */
export interface Cast {
  readonly good: Headers;
  /** A caller that a rule allows, and all the callers of its org. */
  readonly granted: Headers;
  readonly grantedOrg: readonly Headers[];
  /** A caller that no rule allows. */
  readonly ungranted: Headers;
}

export interface Neighbour {
  readonly does: string;
  /** Both callers use it. */
  readonly transport: 'HTTP/1.1' | 'HTTP/1.1, TLS' | 'HTTP/2' | 'HTTP/2, TLS' | 'gRPC';
  readonly floods: (cast: Cast) => Flood[];
  /** The good caller's calls, made in turn. It owns the task. */
  readonly calls: (good: Headers, taskId: string) => Call[];
}

const sendsAndCancels: Neighbour['calls'] = (good, taskId) => [send(good), cancel(good, taskId)];
const withLargeSends: Neighbour['calls'] = (good, taskId) => [...sendsAndCancels(good, taskId), send(good, prose(1e5))];

function stalledUploads(caller: Headers): Flood[] {
  return [
    { call: send(caller, prose(8 * MIB)), atOnce: 24, stall: 'upload' },
    { call: send(caller, prose(64 * KIB)), atOnce: 1024, stall: 'upload' },
  ];
}

function emptyObjects(caller: Headers): Flood[] {
  const call = sendPart(caller, { data: { rows: [] } });
  const body = call.body.replace('"id":1,', '"id":1.5,').replace('[]', `[${'{},'.repeat(10e6 / 3)}{}]`);
  return [{ call: { ...call, body }, atOnce: 8, pauseMs: 100 }];
}

export const NEIGHBOURS: Readonly<Record<string, Neighbour>> = {
  'stalled-uploads': {
    does: 'Stalls 24 uploads of 8 MiB and 1,024 of 64 KiB',
    transport: 'HTTP/1.1',
    floods: ({ granted }) => stalledUploads(granted),
    calls: withLargeSends,
  },
  'stalled-uploads-no-rule': {
    does: 'Stalls the same uploads, with no rule that allows it',
    transport: 'HTTP/1.1',
    floods: ({ ungranted }) => stalledUploads(ungranted),
    calls: withLargeSends,
  },
  'unfinished-requests': {
    does: 'Opens 100 connections with 100 unfinished requests each',
    transport: 'HTTP/2, TLS',
    floods: ({ granted }) => [{ call: send(granted), atOnce: 10_000, stall: 'upload' }],
    calls: sendsAndCancels,
  },
  'unread-replies': {
    does: 'Leaves 15 replies of 16 MB unread',
    transport: 'HTTP/1.1, TLS',
    floods: ({ granted }) => [{ call: sendForReply(granted, 'text', 16e6), atOnce: 15, stall: 'download' }],
    calls: (good) => [sendForReply(good, 'text', 2e6), ...range(19).map(() => send(good))],
  },
  'small-rows': {
    does: 'Sends 10 MB of small data rows with its own context id, back to back',
    transport: 'HTTP/1.1',
    floods: ({ granted }) => [{ call: sendPart(granted, rows(10e6), 'chat-1'), atOnce: 1, pauseMs: 0 }],
    calls: withLargeSends,
  },
  'empty-objects': {
    does: 'Sends eight 10 MB bodies of empty objects, whose JSON-RPC id is 1.5',
    transport: 'HTTP/1.1',
    floods: ({ granted }) => emptyObjects(granted),
    calls: withLargeSends,
  },
  'empty-objects-no-rule': {
    does: 'Sends the same bodies, with no rule that allows it',
    transport: 'HTTP/1.1',
    floods: ({ ungranted }) => emptyObjects(ungranted),
    calls: withLargeSends,
  },
  'failing-sends': {
    does: 'Makes five sends at a time that the agent answers with 503',
    transport: 'gRPC',
    floods: ({ granted }) => [{ call: grpcSend(granted, cue('fail')), atOnce: 5, pauseMs: 100 }],
    calls: (good) => [grpcSend(good)],
  },
  'idle-streams': {
    does: 'Holds 100 idle streams for each of eleven callers',
    transport: 'HTTP/1.1',
    floods: ({ grantedOrg }) => grantedOrg.map((caller) => ({ call: streamingSend(caller, cue('idle')), atOnce: 100 })),
    calls: (good, taskId) => [...sendsAndCancels(good, taskId), streamingSend(good)],
  },
  'hung-agent': {
    does: "Has 100 of the good caller's own calls stuck at another agent",
    transport: 'HTTP/2',
    floods: ({ good }) => [{ call: toAgent(HUNG_AGENT, send(good, cue('hang'))), atOnce: 100 }],
    calls: sendsAndCancels,
  },
};
