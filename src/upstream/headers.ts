/** The gateway's entry in the `Via` header (RFC 9110, section 7.6.3). */
export const VIA = '1.1 a2a-gateway';

/** Converts a flat list of names and values to the object that node:http and node:http2 take. */
export function groupHeaders(flat: readonly string[]): Record<string, string | string[]> {
  const grouped: Record<string, string | string[]> = Object.create(null);
  for (let at = 0; at < flat.length; at += 2) {
    const name = flat[at] ?? '';
    const value = flat[at + 1] ?? '';
    const earlier = grouped[name];
    grouped[name] = earlier === undefined ? value : [earlier, value].flat();
  }
  return grouped;
}

/** Returns a copy in which `name` has only this value. Some servers read `_` as `-`, so both spellings are removed. */
export function replaceHeader(flat: readonly string[], name: string, value: string): string[] {
  const replaced = [name, value];
  for (let at = 0; at < flat.length; at += 2) {
    const other = flat[at] ?? '';
    if (other.length === name.length && other.replaceAll('_', '-') === name.replaceAll('_', '-')) continue;
    replaced.push(other, flat[at + 1] ?? '');
  }
  return replaced;
}
