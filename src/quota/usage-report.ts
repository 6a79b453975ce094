import { escapeControlChars, formatTable } from '../core/text.ts';
import { type Dimension, MEASURES, type UsageRow } from './usage.ts';

const EVERY_SKILL = '(every skill)';
const HEADINGS = ['requests', 'messages', 'tokens (reported)', 'tokens (estimated)'];

export function usageTable(rows: readonly UsageRow[], by: readonly Dimension[]): string {
  // A skill's id comes from an agent's card, so it may contain any character.
  return `${formatTable(cellsOf(rows, by, escapeControlChars), { alignRightFrom: by.length })}\n`;
}

/** RFC 4180. */
export function usageCsv(rows: readonly UsageRow[], by: readonly Dimension[]): string {
  return cellsOf(rows, by, csvText)
    .map((cells) => `${cells.join(',')}\r\n`)
    .join('');
}

function cellsOf(
  rows: readonly UsageRow[],
  by: readonly Dimension[],
  escapeName: (name: string) => string,
): string[][] {
  const body = rows.map((row) => [
    ...by.map((dimension) => escapeName(row[dimension] ?? EVERY_SKILL)),
    ...MEASURES.map((measure) => String(row[measure])),
  ]);
  return [[...by, ...HEADINGS], ...body];
}

const MONTH_AND_NUMBER =
  /^(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)[ ./-]*\d[\d ,./-]*$/i;

/** Even in quotes, a spreadsheet reads `=A1` as a formula, `007` as a number and `mar-1` as a date. */
function csvText(text: string): string {
  const isPlain = /^\(?\p{L}/u.test(text) && !/^(true|false)$/i.test(text);
  const cell = isPlain && !MONTH_AND_NUMBER.test(text) ? text : `'${text}`;
  return /[",;\t\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}
