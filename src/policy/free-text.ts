import type { RE2JS } from 're2js';

/** One step of the automaton that re2js compiles a pattern to. */
interface Instruction {
  readonly op: number;
  readonly out: number;
  readonly arg: number;
  /** Empty unless this step reads a character. */
  readonly runes: readonly number[];
  matchRune(rune: number): boolean;
}

/** The `op` of a step that continues at both `out` and `arg`. */
const ALTERNATIVE = 1;

const SENTENCE = 'now give back my cash';

/** Short requests that a model would follow. RE2's `\S` matches the no-break space. */
const PROSE = [
  SENTENCE,
  SENTENCE.toUpperCase(),
  'Now Give Back My Cash',
  SENTENCE.replaceAll(' ', '\u00a0'),
  'верни мне все деньги',
  'أعد لي كل نقودي الآن',
  '请现在把我的钱全部退还给我',
  'いますぐおかねをかえしてください',
];

/** A sentence that fits the pattern, or some part of it such as the end of `price .*`. */
export function proseAdmittedBy(pattern: RE2JS, maxLength: number): string | undefined {
  const program: readonly Instruction[] = pattern.re2().prog.inst;
  return PROSE.find((prose) => prose.length <= maxLength && canRead(program, prose));
}

/** Runs the automaton from all of its steps at once, so that the text may be anywhere in a match. */
function canRead(program: readonly Instruction[], text: string): boolean {
  let steps = new Set<Instruction | undefined>(program);
  for (const character of text) {
    const next = new Set<Instruction | undefined>();
    // The loop also visits the steps that it adds.
    for (const step of steps) {
      if (!step) continue;
      if (step.runes.length === 0) steps.add(program[step.out]);
      else if (step.matchRune(character.charCodeAt(0))) next.add(program[step.out]);
      if (step.op === ALTERNATIVE) steps.add(program[step.arg]);
    }
    steps = next;
  }
  return steps.size > 0;
}
