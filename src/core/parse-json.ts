import { getNodeValue, parseTree } from 'jsonc-parser';

/** Matches the end of every key that has an escape, and rarely other text. */
const ESCAPED_KEY = /\\.[^"\\]*"\s*:/;

/**
 * `JSON.parse` for text from a caller or an agent. On Node 24, `JSON.parse` can take a key that has an escape for a key
 * of an earlier document. A caller could use that to hide a field from the gateway, while the agent reads it.
 */
export function parseUntrustedJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  const tree = typeof value === 'object' && ESCAPED_KEY.test(text) ? parseTree(text) : undefined;
  // The copy gives the objects their usual prototype.
  return tree ? structuredClone(getNodeValue(tree)) : value;
}
