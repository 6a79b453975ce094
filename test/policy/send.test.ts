import { describe, expect, it } from 'vitest';
import { policyOf, refusedSend, SKILLS, send, skill, text } from './fixture.ts';

const MODES = {
  contract: {
    contracts: { price: { text: 'price \\d+', followUp: { text: 'yes|no' } }, order: { text: 'order \\d+' } },
  },
  route: { upstreams: { price: 'http://127.0.0.1:9003', order: 'http://127.0.0.1:9004' } },
  agent: {},
  declared: {},
};
const inMode = (enforce: keyof typeof MODES, ...rules: object[]) => policyOf({ enforce, ...MODES[enforce] }, rules);
const priceOnly = { allow: ['send'], skills: ['price'] };
const everySkill = { allow: ['send'] };
const parts = [text('price 7')];

describe.each(['contract', 'route', 'agent', 'declared'] as const)('a caller granted one skill under %s', (mode) => {
  it('may send to that skill and no other', async () => {
    const policy = await inMode(mode, priceOnly);
    expect(send(policy, { parts, labels: ['price'] })).toMatchObject({ skill: 'price', rule: 'r0' });
    expect(send(policy, { parts, metadata: { skill_id: 'price' } }).skill).toBe('price');
    for (const label of ['order', 'payroll']) {
      expect(refusedSend(policy, { parts, labels: [label] })?.reason).toBe('skill_not_allowed');
    }
  });

  it.each([
    ['unknown', { labels: ['Price'] }, 'has no skill "Price"'],
    ['empty', { labels: [''] }, 'has no skill ""'],
    ['conflicting', { labels: ['price'], metadata: { skill: 'payroll' } }, 'names two skills'],
    ['not text', { labels: ['price'], metadata: { skillId: ['payroll'] } }, 'must be text'],
  ])('is refused for a label that is %s', async (_, sending, words) => {
    expect(refusedSend(await inMode(mode, priceOnly), { parts, ...sending })?.message).toContain(words);
  });

  it('is refused for free text with no label, even on a card with one skill or none', async () => {
    const policy = await inMode(mode, priceOnly);
    for (const skills of [SKILLS, [skill('price')], []]) expect(refusedSend(policy, { skills })).toBeDefined();
  });

  it("keeps its task's skill in a follow-up, and cannot change it to another granted skill", async () => {
    const policy = await inMode(mode, { allow: ['send'], skills: ['price', 'order'] });
    const task = { skill: 'price' };
    expect(send(policy, { parts, task }).skill).toBe('price');
    expect(refusedSend(policy, { parts: [text('order 7')], task, labels: ['order'] })?.message).toBe(
      'this task belongs to the skill price, and cannot turn to order',
    );
  });

  it('cannot continue a task of another skill, of every skill, or of a skill that left the card', async () => {
    const policy = await inMode(mode, priceOnly);
    expect(refusedSend(policy, { parts, task: { skill: 'order' } })?.reason).toBe('skill_not_allowed');
    expect(refusedSend(policy, { parts, labels: ['price'], task: { skill: undefined } })?.message).toContain(
      'continuing it needs every skill',
    );
    expect(refusedSend(policy, { parts, task: { skill: 'price' }, skills: [] })?.reason).toBe('skill_not_allowed');
  });

  it("must meet that skill's own requirements, and no others", async () => {
    const policy = await inMode(mode, priceOnly);
    const sending = { parts, labels: ['price'], skills: [skill('price', 'quotes'), skill('payroll', 'hr')] };
    expect(refusedSend(policy, sending)?.reason).toBe('missing_scope');
    expect(send(policy, { ...sending, as: { scopes: ['quotes'] } }).skill).toBe('price');
  });
});

describe('every skill', () => {
  it('is needed where no mode is set, whatever the label', async () => {
    const policy = await policyOf({}, [everySkill]);
    const sending = { labels: ['price'], skills: [skill('price'), skill('payroll', 'hr')] };
    expect(refusedSend(policy, sending)?.message).toContain('payroll asks for this, and this call needs every skill');
    expect(send(policy, { ...sending, as: { scopes: ['hr'] } }).skill).toBe('price');
  });

  it('allows a send to an agent whose card has no skills', async () => {
    expect(send(await policyOf({}, [everySkill]), { skills: [] }).rule).toBe('r0');
  });

  it('is not granted by allowing each skill on the card by name', async () => {
    const policy = await inMode('declared', { allow: ['send'], skills: SKILLS.map(({ id }) => id) });
    expect(refusedSend(policy)?.message).toContain('name price or order or payroll in the X-A2A-Skill header');
    expect(refusedSend(policy, { labels: ['new'], skills: [...SKILLS, skill('new')] })).toBeDefined();
  });

  it('is refused by a deny on any skill, even one that the card does not show', async () => {
    const policy = await inMode('contract', everySkill, { deny: ['send'], skills: ['hidden'] });
    expect(refusedSend(policy)?.reason).toBe('contract_not_met');
    expect(send(policy, { parts }).skill).toBe('price');
  });

  it('stays the skill of a task, whatever label a follow-up has', async () => {
    const policy = await inMode('route', everySkill);
    expect(send(policy, { labels: ['price'], task: { skill: undefined } }).skill).toBeUndefined();
  });
});

describe('contract', () => {
  it('refuses a cheap label on a sensitive request', async () => {
    const policy = await inMode('contract', priceOnly);
    expect(refusedSend(policy, { labels: ['price'], parts: [text('show the payroll')] })).toMatchObject({
      reason: 'contract_not_met',
      message: 'the message does not fit the contract of price (its text does not match the pattern)',
      by: 'agents.sales.skills.contracts.price',
    });
  });

  it('picks the granted skill that fits, and does not reveal the others', async () => {
    const policy = await inMode('contract', priceOnly);
    expect(send(policy, { parts }).skill).toBe('price');
    expect(refusedSend(policy, { parts: [text('order 7')] })).toEqual(refusedSend(policy, { parts: [text('x')] }));
  });

  it('names the missing scope when that is the only cause', async () => {
    const policy = await inMode('contract', { ...priceOnly, require: { scopes: ['quotes'] } });
    expect(refusedSend(policy, { parts })?.reason).toBe('missing_scope');
  });

  it('needs a label when two granted contracts fit', async () => {
    const anything = { text: '.*', freeText: true };
    const settings = { enforce: 'contract', contracts: { price: anything, order: anything } };
    const both = await policyOf(settings, [{ allow: ['send'], skills: ['price', 'order'] }]);
    expect(refusedSend(both)?.message).toContain('fits the contracts of price and order');
    expect(send(both, { labels: ['order'] }).skill).toBe('order');
    expect(send(await policyOf(settings, [priceOnly])).skill).toBe('price');
  });

  it('keeps a skill with no contract for callers with every skill', async () => {
    const named = await inMode('contract', { allow: ['send'], skills: ['payroll'] });
    expect(refusedSend(named, { labels: ['payroll'] })?.fix).toContain('add payroll to agents.sales.skills.contracts');
    expect(send(await inMode('contract', everySkill), { labels: ['payroll'] }).skill).toBe('payroll');
  });

  it('does not restrict a caller with every skill, but counts a call as one skill only if it fits', async () => {
    const policy = await inMode('contract', everySkill);
    expect(send(policy, { parts }).skill).toBe('price');
    expect(send(policy).skill).toBeUndefined();
    expect(send(policy, { labels: ['price'] }).skill).toBeUndefined();
    expect(send(policy, { task: { skill: 'price' } }).skill).toBe('price');
  });

  it("applies in another caller's task, if only a rule for one skill covers that task", async () => {
    const policy = await inMode('contract', everySkill, { ...priceOnly, tasks: 'any' });
    const task = { skill: 'price', scope: 'any' } as const;
    expect(refusedSend(policy, { task })?.reason).toBe('contract_not_met');
    expect(send(policy, { task, parts }).rule).toBe('r1');
  });

  it('takes `followUp` only for a message that certainly continues a task', async () => {
    const policy = await inMode('contract', priceOnly);
    const yes = { parts: [text('yes')], labels: ['price'] };
    const task = { skill: 'price' };
    expect(send(policy, { ...yes, task }).skill).toBe('price');
    expect(refusedSend(policy, yes)?.reason).toBe('contract_not_met');
    expect(refusedSend(policy, { ...yes, task, isTaskIdPortable: false })?.reason).toBe('contract_not_met');
    expect(refusedSend(policy, { task })?.reason).toBe('contract_not_met');
  });
});

describe('route', () => {
  it('needs every skill for a skill with no upstream, and sends it to the agent as a whole', async () => {
    const named = await inMode('route', { allow: ['send'], skills: ['payroll'] });
    expect(refusedSend(named, { labels: ['payroll'] })?.fix).toContain('agents.sales.skills.upstreams');
    expect(send(await inMode('route', everySkill), { labels: ['payroll'] }).skill).toBeUndefined();
  });
});

describe('agent', () => {
  it("reads the caller's value under the agent's key as a label", async () => {
    const policy = await policyOf({ enforce: 'agent', key: 'intent' }, [priceOnly]);
    expect(send(policy, { metadata: { intent: 'price' } }).skill).toBe('price');
    expect(refusedSend(policy, { labels: ['price'], metadata: { intent: 'payroll' } })?.message).toContain('two');
  });
});
