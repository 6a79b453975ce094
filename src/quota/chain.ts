import { Refusal } from '../core/refusal.ts';

const CHAIN = 'x-a2a-chain';
const BAGGAGE = 'baggage';
const MEMBER = /^a2a\.chain\s*=\s*([^;]*)/;

/** The headers that `extendChain` replaces. */
export const CHAIN_HEADERS: readonly string[] = [CHAIN, BAGGAGE];

/**
 * Adds `agent` to the chain of agents that a call has come through, and returns the headers that carry it on, flat.
 * The chain is in a header and in baggage, since some agents pass on only what OpenTelemetry propagates.
 */
export function extendChain(
  header: (name: string) => string | undefined,
  agent: string,
  maxDepth: number,
): readonly string[] {
  const chain = header(CHAIN);
  const baggage = header(BAGGAGE);
  if (chain === undefined && baggage === undefined) return [CHAIN, agent, BAGGAGE, `a2a.chain=${agent}`];

  const members = (baggage ?? '').split(',').map((member) => member.trim());
  const hops = [chain, ...members.map((member) => MEMBER.exec(member)?.[1])]
    .map((text) => parseHops(text ?? ''))
    .reduce((longest, next) => (next.length > longest.length ? next : longest));
  if (hops.length >= maxDepth) {
    throw new Refusal(
      'loop',
      `this call has already passed through ${hops.length} agents, and ${agent} allows a chain of ${maxDepth}; ` +
        'the agents may be calling each other in a circle',
      { by: 'maxDepth', detail: `chain: ${hops.slice(-32).join(' > ')}`, fix: `raise agents.${agent}.maxDepth` },
    );
  }
  hops.push(agent);
  const others = members.filter((member) => member !== '' && !MEMBER.test(member));
  // Ours goes first, since propagators cut long baggage from the end. None of them escapes a tilde.
  return [CHAIN, hops.join(','), BAGGAGE, [`a2a.chain=${hops.join('~')}`, ...others].join(',')];
}

/** The text is the caller's, so an item that is not a valid name counts as a hop but is replaced by `_`. */
function parseHops(text: string): string[] {
  return text
    .split(/[,~]|%7e/i)
    .map((hop) => hop.trim())
    .filter((hop) => hop !== '')
    .map((hop) => (/^[\w.-]{1,64}$/.test(hop) ? hop : '_'));
}
