import fc from 'fast-check';
import { beforeAll, expect, it } from 'vitest';
import { ACTIONS } from '../../src/a2a/operations.ts';
import { Problems } from '../../src/config/problems.ts';
import { policySchema } from '../../src/config/schema/policy.ts';
import { Refusal } from '../../src/core/refusal.ts';
import { taskScopeOf } from '../../src/policy/authorize.ts';
import { compilePolicy, type Policy } from '../../src/policy/compile.ts';
import { decide, decideAnySkill } from '../../src/policy/decide.ts';
import { explain } from '../../src/policy/explain.ts';
import { NOON, policyOf, SKILLS, send, subjectOf, text } from './fixture.ts';

const RUNS = { seed: 20_270_104, numRuns: 100 };
const SCOPE_ORDER = [undefined, 'own', 'org', 'any'];
const IDS = SKILLS.map(({ id }) => id);

/** What each condition gives for the callers below; `undefined` where it fails. */
const CONDITIONS = new Map([
  ['claims.tier == "gold"', true],
  ['claims.tier == "free"', false],
  ['claims.absent == 1', undefined],
]);

const someOf = <T>(items: readonly T[]) => fc.subarray([...items], { minLength: 1 });
const maybe = <T>(arbitrary: fc.Arbitrary<T>) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const common = {
  callers: someOf(['all', 'anonymous', 'acme/*', 'acme/prod', 'finance/*']),
  agents: maybe(someOf(['sales', 'hr'])),
  skills: maybe(someOf(IDS)),
  when: maybe(fc.constantFrom(...CONDITIONS.keys())),
  shadow: fc.constantFrom(false, false, false, true),
};
const allowRule = fc.record({
  ...common,
  allow: someOf(ACTIONS),
  tasks: maybe(fc.constantFrom('own', 'org', 'any')),
  require: maybe(fc.record({ scopes: fc.constantFrom(['books'], ['other']) })),
});
const denyRule = fc.record({ ...common, deny: someOf(ACTIONS) });
const ruleSet = fc
  .array(fc.oneof(allowRule, allowRule, allowRule, denyRule), { minLength: 2, maxLength: 10 })
  .map((rules) => rules.map((rule, index) => ({ ...rule, name: `r${index}` })));

const scenarios = ['acme/prod', 'acme/batch', 'finance/ledger', 'anonymous'].map((caller) => ({
  caller,
  claims: { tier: 'gold' },
  time: NOON,
}));
const questions = scenarios.flatMap((as) =>
  ['sales', 'hr'].flatMap((agent) =>
    ACTIONS.flatMap((action) => [undefined, ...IDS].map((skill) => ({ as, agent, action, skill }))),
  ),
);
const sendings = scenarios.flatMap((as) =>
  ['sales', 'hr'].flatMap((agent) =>
    ['a', 'ab', 'zzz'].flatMap((words) =>
      [[], ...IDS.map((id) => [id])].flatMap((labels) =>
        [undefined, { skill: 'price' }].map((task) => ({ as, agent, parts: [text(words)], labels, task })),
      ),
    ),
  ),
);

let base: Policy;
beforeAll(async () => {
  const contracts = { price: { text: 'ab?' }, order: { text: 'ab' } };
  const agents = {
    sales: { upstream: 'http://127.0.0.1:9001', skills: { enforce: 'contract', contracts } },
    hr: { upstream: 'http://127.0.0.1:9002', skills: { enforce: 'declared' } },
  };
  base = await policyOf({}, [], { agents });
});

async function withRules(rules: object[]) {
  const problems = new Problems();
  const located = policySchema.parse({ rules }).rules.map((rule) => ({ ...rule, at: base.config.at }));
  const policy = await compilePolicy({ ...base.config, rules: located }, problems);
  problems.throwIfAny();
  return policy;
}

const taskScopes = (policy: Policy) =>
  questions.map(({ as, agent, action, skill }) =>
    taskScopeOf(policy, subjectOf(policy, as), agent, action, skill, SKILLS),
  );

function outcome(policy: Policy, sending: Parameters<typeof send>[1]) {
  try {
    const { skill, rule } = send(policy, sending);
    return { allowed: true, skill, rule };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { allowed: false, reason: error.reason, rule: error.options.by };
  }
}
const outcomes = (policy: Policy) => sendings.map((sending) => outcome(policy, sending));

it('gives the same answers, naming the same rules, in any order of rules', async () => {
  const orders = ruleSet.chain((rules) =>
    fc.tuple(fc.constant(rules), fc.shuffledSubarray(rules, { minLength: rules.length })),
  );
  const property = fc.asyncProperty(orders, async ([rules, shuffled]) => {
    const [one, other] = [await withRules(rules), await withRules(shuffled)];
    expect(taskScopes(other)).toEqual(taskScopes(one));
    expect(outcomes(other)).toEqual(outcomes(one));
  });
  await fc.assert(property, RUNS);
});

it('never allows more for an added deny', async () => {
  let narrowed = 0;
  const property = fc.asyncProperty(ruleSet, denyRule, async (rules, deny) => {
    const [before, after] = [await withRules(rules), await withRules([...rules, { ...deny, name: 'added' }])];
    const was = taskScopes(before);
    const changes = taskScopes(after).map(
      (scope, index) => SCOPE_ORDER.indexOf(scope) - SCOPE_ORDER.indexOf(was[index]),
    );
    expect(Math.max(...changes)).toBeLessThanOrEqual(0);
    if (Math.min(...changes) < 0) narrowed++;

    // A deny can settle which of two contracts a message means. The caller could already say so with a label.
    const gained = sendings.filter((sending) => {
      const now = outcome(after, sending);
      if (!now.allowed || outcome(before, sending).allowed) return false;
      return !now.skill || !outcome(before, { ...sending, labels: [now.skill] }).allowed;
    });
    expect(gained).toEqual([]);
  });
  await fc.assert(property, RUNS);
  expect(narrowed).toBeGreaterThan(10);
});

it('is not changed by shadow rules', async () => {
  const property = fc.asyncProperty(ruleSet, async (rules) => {
    const [all, live] = [await withRules(rules), await withRules(rules.filter(({ shadow }) => !shadow))];
    expect(taskScopes(all)).toEqual(taskScopes(live));
    expect(outcomes(all)).toEqual(outcomes(live));
  });
  await fc.assert(property, RUNS);
});

it('agrees with a plain reading of every rule', async () => {
  const property = fc.asyncProperty(ruleSet, async (rules) => {
    const policy = await withRules(rules);
    const expected = questions.map(({ as: { caller }, agent, action, skill }) => {
      const patterns = caller === 'anonymous' ? [caller] : ['all', caller, caller.replace(/\/.*/, '/*')];
      const live = policy.config.rules.filter(
        (rule) =>
          !rule.shadow &&
          rule.callers.some((one) => patterns.includes(one)) &&
          (rule.agents ?? [agent]).includes(agent),
      );
      const denied = live.some(
        ({ deny, skills, when }) =>
          deny?.includes(action) && (!skills || !skill || skills.includes(skill)) && CONDITIONS.get(when!) !== false,
      );
      const allows = live.filter(
        ({ allow, skills, when, require }) =>
          allow?.includes(action) &&
          (!skills || skills.includes(skill!)) &&
          (!when || CONDITIONS.get(when)) &&
          (!require || (caller === 'finance/ledger' && require.scopes[0] === 'books')),
      );
      return denied
        ? undefined
        : SCOPE_ORDER[Math.max(0, ...allows.map(({ tasks }) => SCOPE_ORDER.indexOf(tasks ?? 'own')))];
    });
    expect(taskScopes(policy)).toEqual(expected);
  });
  await fc.assert(property, RUNS);
});

it('counts an action as allowed exactly when some skill is', async () => {
  const property = fc.asyncProperty(ruleSet, fc.constantFrom(...questions), async (rules, { as, agent, action }) => {
    const policy = await withRules(rules);
    const subject = subjectOf(policy, as);
    const open = [...IDS, 'unnamed'].some((skill) => decide(policy.index, subject, { agent, action, skill }).allowed);
    expect(decideAnySkill(policy.index, subject, agent, action).allowed).toBe(open);
  });
  await fc.assert(property, { ...RUNS, numRuns: 200 });
});

it('explains with a trace from which the verdict follows', async () => {
  const asked = fc.constantFrom(...questions.filter(({ action }) => action !== 'card'));
  const property = fc.asyncProperty(ruleSet, asked, async (rules, { as, ...question }) => {
    const { allowed, rules: traces } = explain(await withRules(rules), new Map(), { ...as, ...question });
    const effects = traces.filter(({ mismatch, shadow }) => !mismatch && !shadow).map(({ effect }) => effect);
    expect(effects.includes('allow') && !effects.includes('deny')).toBe(allowed);
  });
  await fc.assert(property, { ...RUNS, numRuns: 200 });
});
