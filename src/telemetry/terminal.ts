import { isObject, type JsonObject } from '../core/json.ts';
import { escapeControlChars } from '../core/text.ts';

/** A line for a person at a terminal: the local time, a heading, then the facts as `name=value`. */
export function terminalLine(time: string, heading: string, facts: JsonObject): string {
  const clock = new Date(time).toTimeString().slice(0, 8);
  return `${escapeControlChars([clock, heading, ...pairs(facts, '')].join(' '))}\n`;
}

function pairs(facts: JsonObject, prefix: string): string[] {
  return Object.entries(facts).flatMap(([name, value]) => {
    if (isObject(value)) return pairs(value, `${prefix}${name}.`);
    const plain = typeof value === 'string' && /^[\w./:+@-]+$/.test(value);
    return `${prefix}${name}=${plain ? value : JSON.stringify(value)}`;
  });
}
