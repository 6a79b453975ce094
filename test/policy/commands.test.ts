import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { explainCommand as explain } from '../../src/cli/explain.ts';
import { policyTestCommand as policyTest } from '../../src/cli/policy-test.ts';
import { folderWith } from '../support/config.ts';

const EXAMPLES = join(import.meta.dirname, '../../policies/examples');
const example = { configFile: join(EXAMPLES, 'gateway.yaml'), options: {} };

/** A config whose card cannot be read. */
function withoutCard(files: object, settings: object = {}) {
  const folder = folderWith({
    'gateway.yaml': {
      agents: { sales: { upstream: 'http://127.0.0.1:9001', card: 'gone.json', skills: { enforce: 'declared' } } },
      orgs: { acme: { callers: { prod: {} } } },
      ...settings,
    },
    'policies/main.yaml': { rules: [{ name: 'prices', allow: 'send', callers: 'acme/*', skills: 'price' }] },
    ...files,
  });
  return { configFile: join(folder, 'gateway.yaml'), args: [], options: {} };
}

describe('policy test', () => {
  it.each(['internal-team', 'outside-partner', 'auditor'])('passes the example %s', async (name) => {
    const report = await policyTest({ ...example, args: [join(EXAMPLES, 'policies', `${name}.test.yaml`)] });
    expect(report.text).not.toContain('FAIL');
    expect(report).toMatchObject({ failed: false, warnings: [], json: { cardsRead: ['sales'] } });
  });

  it.each([{}, { policies: 'policies/main.yaml' }])('finds tests beside the policies of %j', async (settings) => {
    const tests = [{ name: 'nothing', caller: 'acme/prod' }];
    const report = await policyTest(withoutCard({ 'policies/main.test.yaml': { tests } }, settings));
    expect(report.failed).toBe(true);
    expect(report.text).toContain('send on price of sales is not listed');
    expect(report.warnings).toEqual([expect.stringContaining('using the skills named in rules and contracts')]);
  });

  it("needs none of the gateway's secrets, but every variable that affects a decision", async () => {
    const files = { 'policies/main.test.yaml': { tests: [{ name: 'nothing', caller: 'anonymous' }] } };
    expect((await policyTest(withoutCard(files, { redis: '${A2A_TEST_UNSET}' }))).failed).toBe(false);
    await expect(policyTest(withoutCard(files, { timeZone: '${A2A_TEST_UNSET}' }))).rejects.toThrow('A2A_TEST_UNSET');
  });

  it('fails when there are no tests', async () => {
    await expect(policyTest(withoutCard({}))).rejects.toThrow('there are no policy tests');
  });
});

describe('explain', () => {
  const ask = (args: string[], options = {}) => explain({ ...example, args, options: { action: 'send', ...options } });

  it("uses the caller's scopes unless others are given", async () => {
    const args = ['acme/prod', 'sales', 'place-order'];
    expect((await ask(args)).json).toMatchObject({ allowed: true, rule: { name: 'acme-orders' }, cardRead: true });
    expect((await ask(args, { scope: ['sales.read'] })).text).toContain('the scope sales.order is missing');
  });

  it('works without the card, and says so', async () => {
    const args = ['acme/prod', 'sales', 'price'];
    const report = await explain({ ...withoutCard({}), args, options: { action: 'send' } });
    expect(report).toMatchObject({
      json: { allowed: true, cardRead: false },
      warnings: [expect.stringMatching(/gone/)],
    });
  });

  it('names what is wrong with its arguments', async () => {
    await expect(ask(['acme/prod', 'sale'])).rejects.toThrow('unknown agent sale; did you mean sales?');
    await expect(ask(['acme/prod', 'sales'], { action: 'sent' })).rejects.toThrow('did you mean send?');
    await expect(ask(['acme/prod', 'sales'], { address: 'office' })).rejects.toThrow('not an IP address');
  });
});
