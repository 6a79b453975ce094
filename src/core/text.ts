/** Controls, line separators and direction marks: what could end a line, drive a terminal or disguise text. */
const ACTIVE = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;

/** Writes such characters as `\u` escapes, which leaves a JSON text meaning the same. */
export function escapeControlChars(text: string): string {
  return text.replace(ACTIVE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
