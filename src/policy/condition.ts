import { isIP } from 'node:net';
import { type ASTNode, Environment } from '@marcbachmann/cel-js';
import { network } from '../config/schema/values.ts';
import { MINUTE } from '../core/clock.ts';
import { isObject, type JsonObject } from '../core/json.ts';
import { inRanges } from '../core/network.ts';
import { messageOf } from '../core/refusal.ts';

/** The variables of a condition. */
export interface ConditionInput {
  /** The claims of the caller's token. Empty for API keys and certificates. */
  readonly claims: JsonObject;
  readonly address: string;
  readonly now: number;
}

export interface Condition {
  readonly source: string;
  /** Returns the result, or an error message if the condition cannot be evaluated. */
  readonly test: (input: ConditionInput) => boolean | string;
}

const WEEKDAYS = ['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'];

type LocalClock = (time: Date) => { readonly hour: bigint; readonly weekday: string };

/** Gives a function that compiles one `when`, and throws an Error that says what is wrong with it. */
export function conditionCompiler(timeZone: string): (source: string) => Condition {
  // Filled at compile time, which is possible because ranges and time zones must be string literals.
  const ranges = new Map<string, (address: string) => boolean>();
  const clocks = new Map([[timeZone, localClock(timeZone)]]);

  const environment = new Environment()
    .registerVariable('claims', 'map')
    .registerVariable('address', 'string')
    .registerVariable('time', 'google.protobuf.Timestamp')
    .registerFunction('string.inRange(string): bool', (address: string, range: string) => {
      if (isIP(address) === 0) throw new Error('inRange needs an IP address');
      return ranges.get(range)?.(address);
    });
  for (const [field, type] of Object.entries({ hour: 'int', weekday: 'string' }) as ['hour' | 'weekday', string][]) {
    const read = (time: Date, zone = timeZone): unknown => clocks.get(zone)?.(time)[field];
    environment.registerFunction(`google.protobuf.Timestamp.${field}(): ${type}`, (time: Date) => read(time));
    environment.registerFunction(`google.protobuf.Timestamp.${field}(string): ${type}`, read);
  }

  const prepare = (method: string, argument: ASTNode | undefined): void => {
    if (method === 'matches') {
      throw new Error('matches() can take exponential time; use startsWith, endsWith, contains or `in`');
    }
    if (!argument || !['inRange', 'hour', 'weekday'].includes(method)) return;
    const text = argument.op === 'value' ? argument.args : undefined;
    if (typeof text !== 'string') throw new Error(`${method}() takes text written out in quotes`);
    if (method === 'inRange') ranges.set(text, rangeTest(text));
    else if (!clocks.has(text)) clocks.set(text, localClock(text));
  };

  return (source) => {
    const { valid, type, error } = environment.check(source);
    if (!valid) throw new Error(`${summaryOf(error)}; expected CEL over claims, address and time`);
    if (type !== 'bool' && type !== 'dyn') throw new Error(`this gives a ${type}; expected true or false`);
    const evaluate = environment.parse(source);
    for (const node of nodesOf(evaluate.ast)) {
      if (node.op === 'rcall') prepare(node.args[0], node.args[2][0]);
      else if (node.op === '==' || node.op === '!=' || node.op === 'in') checkWeekdays(node.args);
    }
    return {
      source,
      test({ claims, address, now }) {
        try {
          const result: unknown = evaluate({ claims, address, time: new Date(now) });
          return typeof result === 'boolean' ? result : 'its value is neither true nor false';
        } catch (failure) {
          return summaryOf(failure);
        }
      },
    };
  };
}

/** The library's error messages go on to quote the source, so only the first line is kept. */
function summaryOf(error: unknown): string {
  return messageOf(error).split('\n', 1).join('');
}

function nodesOf(tree: unknown): ASTNode[] {
  if (Array.isArray(tree)) return tree.flatMap(nodesOf);
  return isObject(tree) && 'op' in tree ? [tree as unknown as ASTNode, ...nodesOf(tree.args)] : [];
}

/** `weekday()` returns "Sat", so a deny rule that compares it with "Saturday" would never match. */
function checkWeekdays(sides: readonly ASTNode[]): void {
  if (!sides.some((side) => side.op === 'rcall' && side.args[0] === 'weekday')) return;
  for (const { op, args: day } of sides.flatMap((side) => (side.op === 'list' ? side.args : side))) {
    if (op === 'value' && typeof day === 'string' && !WEEKDAYS.includes(day)) {
      throw new Error(`weekday() never gives ${day}; expected one of ${WEEKDAYS.join(', ')}`);
    }
  }
}

function rangeTest(text: string): (address: string) => boolean {
  const { data: cidr } = network.safeParse(text);
  if (cidr === undefined) throw new Error(`${text} is not a range; expected one such as 10.0.0.0/8`);
  return inRanges([cidr]);
}

/** Formatting a time in a zone costs as much as the rest of a call, so it is done once a minute. */
function localClock(timeZone: string): LocalClock {
  let format: Intl.DateTimeFormat;
  try {
    format = new Intl.DateTimeFormat('en-US', { timeZone, hourCycle: 'h23', hour: 'numeric', weekday: 'short' });
  } catch {
    throw new Error(`${timeZone} is not a time zone; expected one such as UTC or Europe/Berlin`);
  }
  let last = { minute: Number.NaN, hour: 0n, weekday: '' };
  return (time) => {
    const minute = Math.floor(time.getTime() / MINUTE);
    if (minute !== last.minute) {
      const { hour = '', weekday = '' } = Object.fromEntries(
        format.formatToParts(time).map(({ type, value }) => [type, value]),
      );
      last = { minute, hour: BigInt(hour), weekday };
    }
    return last;
  };
}
