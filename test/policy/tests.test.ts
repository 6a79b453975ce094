import { join } from 'node:path';
import { expect, it } from 'vitest';
import { Problems } from '../../src/config/problems.ts';
import { formatTestResults, loadPolicyTests, runPolicyTest } from '../../src/policy/tests.ts';
import { folderWith } from '../support/config.ts';
import { NOON, policyOf, SKILLS } from './fixture.ts';

const priceOnly = { allow: ['send'], skills: ['price'] };
const listed = { agents: ['sales'], actions: ['send'], skills: ['price'] };

async function run(rules: object[], test: object, cards = new Map([['sales', SKILLS]])) {
  const policy = await policyOf({ enforce: 'contract', contracts: { price: { text: 'price' } } }, rules);
  const folder = folderWith({ 'a.test.yaml': { tests: [{ name: 'acme', caller: 'acme/prod', ...test }] } });
  const problems = new Problems();
  const [loaded] = loadPolicyTests([folder], problems);
  problems.throwIfAny();
  return runPolicyTest(policy, cards, loaded!, NOON);
}

it('passes when the list is all that is allowed', async () => {
  const result = await run([priceOnly], { allowed: [listed] });
  expect(formatTestResults([result])).toBe('ok    acme\n\n1 passed, 0 failed (22 decisions)');
});

it('fails for anything allowed that is not listed, on any agent', async () => {
  const result = await run([priceOnly, { allow: ['cancel'], agents: ['hr'] }], { allowed: [listed] });
  expect(result.failures).toEqual(['cancel on every skill of hr is not listed, but the rule r1 allows it']);
  expect(formatTestResults([result])).toMatch(/^FAIL {2}acme \(.*a\.test\.yaml:2\)/);
});

it('fails for what is listed but denied, or has another task scope than listed', async () => {
  expect((await run([], { allowed: [listed] })).failures).toEqual([expect.stringContaining('listed, but denied')]);
  expect((await run([{ ...priceOnly, tasks: 'any' }], { allowed: [listed] })).failures).toEqual([
    expect.stringContaining('gives `tasks: any`'),
  ]);
});

it('uses the scopes, claims, address and time of the test', async () => {
  const when = 'claims.a == 1 && address.inRange("10.0.0.0/8") && time.weekday() == "Sat"';
  const facts = { scopes: ['s'], claims: { a: 1 }, address: '10.0.0.1', time: '2027-01-02' };
  const result = await run([{ ...priceOnly, when, require: { scopes: ['s'] } }], { ...facts, allowed: [listed] });
  expect(result.failures).toEqual([]);
});

it('tries messages against contracts', async () => {
  const messages = [
    { text: 'price', expect: 'allowed', skill: 'price' },
    { text: 'payroll', label: 'price', expect: 'refused' },
    { text: 'price', expect: 'refused' },
    { text: 'payroll', expect: 'allowed' },
    { text: 'price', expect: 'allowed', skill: 'order' },
  ].map((message) => ({ agent: 'sales', ...message }));
  expect((await run([priceOnly], { allowed: [listed], messages })).failures).toEqual([
    expect.stringMatching(/line \d+ should be refused, but is allowed as price/),
    expect.stringContaining('should be allowed, but is refused: the message does not fit'),
    expect.stringContaining('should count as order'),
  ]);
});

it('takes skills from the config when there is no card', async () => {
  expect((await run([priceOnly], {}, new Map())).failures).toEqual([expect.stringContaining('send on price of sales')]);
});

it.each([
  [{ caller: 'acme/nobody' }, 'unknown caller acme/nobody'],
  [{ allowed: [{ ...listed, agents: ['sale'] }] }, 'unknown agent sale'],
  [{ allowed: [{ ...listed, skills: ['prise'] }] }, 'unknown skill prise'],
  [{ messages: [{ agent: 'sale', text: 'a', expect: 'refused' }] }, 'unknown agent sale'],
  [{ messages: [{ agent: 'sales', text: 'a', label: 'prise', expect: 'refused' }] }, 'unknown skill prise'],
  [{ messages: [{ agent: 'sales', text: 'a', continues: 'prise', expect: 'refused' }] }, 'unknown skill prise'],
])('fails for the misspelt %j', async (test, words) => {
  expect((await run([], test)).failures).toEqual([expect.stringContaining(words)]);
});

it('reports a test file of the wrong shape, and a path that does not exist', async () => {
  await expect(run([], { alowed: [] })).rejects.toThrow(
    /a\.test\.yaml:4:\d+: unknown key alowed; did you mean allowed/,
  );
  expect(() => loadPolicyTests([join(folderWith(), 'gone')], new Problems())).toThrow('does not exist');
});
