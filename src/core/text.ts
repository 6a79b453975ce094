/** Characters that can end a line, send a command to a terminal, or change the direction of text. */
const CONTROL = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const CONTROL_EXCEPT_LAYOUT = new RegExp(`(?![\\t\\n]|\\r(?:\\n|$))${CONTROL.source}`, 'gu');

/** Writes control characters as `\u` escapes, which are also valid in JSON. `multiline` keeps tabs and line ends. */
export function escapeControlChars(text: string, { multiline = false } = {}): string {
  return text.replace(
    multiline ? CONTROL_EXCEPT_LAYOUT : CONTROL,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

/** Aligns rows in columns, two spaces apart. Columns from the index `alignRightFrom` on are aligned to the right. */
export function formatTable(rows: readonly (readonly string[])[], { alignRightFrom = Infinity } = {}): string {
  const widths: number[] = [];
  for (const row of rows) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const pad = (cell: string, column: number): string =>
    column < alignRightFrom ? cell.padEnd(widths[column] ?? 0) : cell.padStart(widths[column] ?? 0);
  return rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n');
}

/** The 32-bit FNV-1a hash. It decides where Redis records are stored, so it must not change. */
export function fnv1a(text: string, seed = 0x811c9dc5): number {
  let hash = seed;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  return hash;
}
