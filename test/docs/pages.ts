import { readdirSync, readFileSync } from 'node:fs';

const FENCE = /^```(\w*)\n([\s\S]*?)^```$/gm;

export const PAGES = ['.', 'docs', 'docs/guides', 'certs', 'policies'].flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => name.endsWith('.md'))
    .map((name) => (folder === '.' ? name : `${folder}/${name}`)),
);

/** A page's fenced blocks in these languages. */
export function blocksOf(page: string, ...languages: string[]) {
  const whole = readFileSync(page, 'utf8');
  return [...whole.matchAll(FENCE)]
    .filter(([, language]) => languages.includes(language!))
    .map(({ 1: language, 2: text, index }) => ({
      where: `${page}:${whole.slice(0, index).split('\n').length}`,
      language: language!,
      text: text!,
    }));
}

/** A page without its fenced blocks. */
export function proseOf(page: string) {
  return readFileSync(page, 'utf8').replace(FENCE, '');
}

/** The blocks that a page tells its reader to save, each introduced by "Save ... as `name`:". */
export function filesOf(page: string) {
  const saved = readFileSync(page, 'utf8').matchAll(/^Save .* as `(.+)`:\n\n```\w*\n([\s\S]*?)^```$/gm);
  return [...saved].map(([, name, text]) => ({ name: name!, text: text! }));
}

export type Command = ReturnType<typeof commandsOf>[number];

/** The commands in a page's shell blocks, each with the lines of output that the page shows for it. */
export function commandsOf(page: string, languages = ['sh', 'console']) {
  return blocksOf(page, ...languages).flatMap(({ language, text }) => {
    const steps = language === 'console' ? text.split(/^\$ /m) : text.split(/(?<!\\)\n/);
    return steps.filter(Boolean).map((step) => {
      const [line, ...shown] = step.trimEnd().split(/(?<!\\)\n/);
      return { line: line!.replace(/\s+# .*/, ''), shown };
    });
  });
}

/** What a line passes to `a2a-gateway`, or undefined if it runs something else. */
export function argumentsOf(line: string) {
  const [, rest] = /^(?:\w+=\S* |npx |docker compose exec \S+ )*a2a-gateway (.*)/s.exec(line) ?? [];
  return rest?.match(/'[^']*'|"[^"]*"|[^\s\\]+/g)?.map((word) => word.replace(/^(['"])(.*)\1$/s, '$2'));
}

/** Matches output that has these lines in this order. `...` stands for anything, and columns may be of any width. */
export function patternOf(shown: string[]) {
  const lines = shown.map((line) =>
    line
      .split('...')
      .map((part) => part.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&').replace(/ +/g, ' +'))
      .join('.*'),
  );
  return new RegExp(lines.map((line) => `^${line}$`).join('[\\s\\S]*'), 'm');
}
