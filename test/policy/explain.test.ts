import { expect, it } from 'vitest';
import type { Policy } from '../../src/policy/compile.ts';
import { type ExplainQuery, explain, formatExplanation } from '../../src/policy/explain.ts';
import { NOON, policyOf, SKILLS, skill } from './fixture.ts';

const declared = { enforce: 'declared' };
const ask = (policy: Policy, query: Partial<ExplainQuery> = {}, skills = SKILLS) =>
  explain(policy, new Map([['sales', skills]]), {
    caller: 'acme/prod',
    agent: 'sales',
    action: 'send',
    time: NOON,
    ...query,
  });

it('names the deciding rule and its file and line', async () => {
  const policy = await policyOf(declared, [{ allow: ['send'] }, { deny: ['send'], skills: ['payroll'] }]);
  expect(formatExplanation(ask(policy, { skill: 'price' }))).toMatch(
    /^allowed: send by acme\/prod on price of sales\n {2}rule {3}r0 \(.*main\.yaml:2\)/,
  );
  expect(ask(policy, { skill: 'payroll' })).toMatchObject({ allowed: false, rule: { name: 'r1' } });
  expect(ask(policy)).toMatchObject({ allowed: false, openSkills: ['price', 'order'] });
});

it('gives the first field of each rule that does not match, nearest first', async () => {
  const allow = ['send'];
  const policy = await policyOf(declared, [
    { allow, callers: ['finance/*'], skills: ['order'] },
    { allow, agents: ['hr'] },
    { allow: ['read'] },
    { allow, skills: ['order'] },
    { allow, require: { scopes: ['quotes'] }, when: 'false' },
    { allow, when: 'address.inRange("10.0.0.0/8")' },
  ]);
  const lines = formatExplanation(ask(policy, { skill: 'price' })).split('\n');
  expect(lines.slice(-6)).toEqual([
    '  allow r5  when: `address.inRange("10.0.0.0/8")` is false',
    '  allow r4  require: the scope quotes is missing',
    '  allow r3  skills: [order] does not cover price',
    '  allow r2  allow: [read] does not cover send',
    '  allow r1  agents: [hr] does not cover sales',
    '  allow r0  callers: [finance/*] does not cover acme/prod',
  ]);
  expect(ask(policy, { skill: 'price', address: '10.0.0.1' }).rule?.name).toBe('r5');
});

it('shows when the card, or a missing contract, causes the denial', async () => {
  const open = await policyOf(declared, [{ allow: ['send'] }]);
  expect(ask(open, { skill: 'payroll' }, [skill('payroll', 'hr')]).fix).toBe('give acme/prod the scope hr');
  const named = await policyOf({ enforce: 'contract' }, [{ allow: ['send'], skills: ['price'] }]);
  expect(ask(named, { skill: 'price' }).fix).toContain('add price to agents.sales.skills.contracts');
});

it('says what a shadow rule would do', async () => {
  const policy = await policyOf({}, [{ allow: ['send'] }, { deny: ['send'], shadow: true }]);
  expect(formatExplanation(ask(policy))).toContain('r1 would deny this');
});

it.each([
  [{ caller: 'acme/prd' }, 'unknown caller acme/prd; did you mean acme/prod?'],
  [{ agent: 'sale' }, 'unknown agent sale; did you mean sales?'],
  [{ skill: 'prices' }, 'the card of sales has no skill prices; did you mean price?'],
])('refuses to explain %j', async (query, message) => {
  const policy = await policyOf({}, []);
  expect(() => ask(policy, query)).toThrow(message);
});
