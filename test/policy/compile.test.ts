import { describe, expect, it } from 'vitest';
import { Problems } from '../../src/config/problems.ts';
import { checkAgainstCard, compilePolicy } from '../../src/policy/compile.ts';
import { decide } from '../../src/policy/decide.ts';
import { describeMode } from '../../src/policy/modes.ts';
import { configFrom } from '../support/config.ts';
import { compiled, policyOf, SKILLS, subjectOf } from './fixture.ts';

const allow = ['send'];

describe('compiling', () => {
  it.each([
    [{ allow, agents: ['sale'] }, 'unknown agent sale; did you mean sales?'],
    [{ allow, agents: ['constructor'] }, 'unknown agent constructor'],
    [{ allow, callers: ['acne/*'] }, 'unknown org acne; did you mean acme?'],
    [{ deny: allow, tasks: 'any' }, 'tasks belongs to an allow'],
    [{ deny: allow, require: { scopes: ['a'] } }, 'require belongs to an allow'],
    [{ allow, skills: ['price'], agents: undefined }, 'list the `agents` that this rule is for'],
  ])('reports the rule %j', async (rule, words) => {
    expect((await compiled({ enforce: 'declared' }, [rule])).errors).toEqual([expect.stringContaining(words)]);
  });

  it.each(['allow', 'deny'])('lists the modes when a rule to %s names skills that nothing enforces', async (effect) => {
    const { errors } = await compiled({}, [{ [effect]: allow, skills: ['price'] }]);
    expect(errors).toEqual([expect.stringMatching(/sales.skills.enforce to contract .* route .* agent .* declared /)]);
  });

  it('only warns of a caller that is gone', async () => {
    expect(await compiled({}, [{ allow, callers: ['acme/gone'] }])).toMatchObject({
      errors: [],
      warnings: [expect.stringContaining('there is no caller acme/gone')],
    });
  });

  it('points at both of two rules with one name', async () => {
    const rule = '  - { name: twin, allow: send, callers: all }\n';
    const { config, problems } = configFrom({ agents: {} }, `rules:\n${rule}`, {
      'policies/other.yaml': `\nrules:\n${rule}`,
    });
    await compilePolicy(config, problems);
    expect(problems.errors).toMatchObject([
      { file: expect.stringContaining('other.yaml'), line: 3, message: expect.stringContaining('main.yaml:2') },
    ]);
  });

  it.each([
    [{ contracts: { price: { text: 'a' } } }, 'set `enforce: contract`'],
    [{ enforce: 'contract', upstreams: { price: 'http://127.0.0.1:9003' } }, 'set `enforce: route`'],
    [{ enforce: 'declared', key: 'intent' }, 'set `enforce: agent`'],
    [{ enforce: 'agent', key: 'intent', header: 'X-Intent' }, 'either key or header'],
  ])('reports the settings %j', async (settings, words) => {
    expect((await compiled(settings, [])).errors).toEqual([expect.stringContaining(words)]);
  });

  it('warns of a skill whose upstream is that of the agent', async () => {
    const { warnings } = await compiled({ enforce: 'route', upstreams: { price: 'http://127.0.0.1:9001' } }, []);
    expect(warnings).toEqual([expect.stringContaining('price has the upstream of the agent as a whole')]);
  });
});

it('warns of skills that the card lacks, and of grants that cannot be used', async () => {
  const settings = { enforce: 'contract', contracts: { prise: { text: 'a' } } };
  const policy = await policyOf(settings, [
    { allow, skills: ['order'] },
    { deny: allow, skills: ['payrol'] },
  ]);
  const problems = new Problems();
  checkAgainstCard(policy, 'sales', { skills: SKILLS }, problems);
  expect(problems.errors).toEqual([]);
  expect(problems.warnings.map(({ message }) => message)).toEqual([
    'the card of sales has no skill prise; did you mean price?',
    'this rule lets nobody send to order; add order to agents.sales.skills.contracts',
    'the card of sales has no skill payrol; did you mean payroll?',
  ]);
});

it.each([
  [{}, 'all or nothing'],
  [{ enforce: 'contract', contracts: { price: { text: 'a' } } }, 'fits its contract (price)'],
  [{ enforce: 'route' }, 'upstream (none yet)'],
  [{ enforce: 'agent' }, 'metadata key skillId'],
  [{ enforce: 'agent', header: 'X-Intent' }, 'header X-Intent'],
  [{ enforce: 'declared' }, 'can name one skill and ask for another'],
])('describes the mode %j', async (settings, words) => {
  expect(describeMode((await policyOf(settings, [])).config.agents.sales!)).toContain(words);
});

it('looks at no rule for another caller, agent, action or skill', async () => {
  const others = [{ callers: ['finance/*'] }, { agents: ['hr'] }, { deny: ['read'] }, { skills: ['order'] }];
  const rules = Array.from({ length: 200 }, (_, index) => ({ deny: allow, ...others[index % others.length] }));
  const policy = await policyOf({ enforce: 'declared' }, [...rules, { allow }]);
  const subject = subjectOf(policy);
  const ask = () => decide(policy.index, subject, { agent: 'sales', action: 'send', skill: 'price' });
  ask();
  const touched = new Set();
  for (const rule of policy.rules) {
    const { effect } = rule;
    Object.defineProperty(rule, 'effect', { get: () => touched.add(rule.name) && effect });
  }
  expect(ask().allowed).toBe(true);
  expect([...touched]).toEqual(['r200']);
});
