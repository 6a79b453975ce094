import { describe, expect, it } from 'vitest';
import type { Action } from '../../src/a2a/operations.ts';
import { authorize, requireAnyGrant, taskScopeOf, usableSkills } from '../../src/policy/authorize.ts';
import type { Policy } from '../../src/policy/compile.ts';
import { callTo, policyOf, refusalOf, refusedSend, SKILLS, send, skill, subjectOf } from './fixture.ts';

const declared = { enforce: 'declared' };
const anyGrant = (policy: Policy, action: Action, caller = 'acme/prod', agent = 'sales') =>
  refusalOf(() => requireAnyGrant(policy, subjectOf(policy, { caller }), agent, action));
const taskScope = (policy: Policy, taskSkill: string | undefined, skills = SKILLS) =>
  taskScopeOf(policy, subjectOf(policy), 'sales', 'read', taskSkill, skills);

describe('rules', () => {
  it('allow nothing by default, and say which rule to add', async () => {
    expect(anyGrant(await policyOf({}, []), 'send')).toMatchObject({
      reason: 'not_allowed',
      message: 'acme/prod may not send to sales',
      fix: 'add a rule with allow: [send], callers: [acme/prod], agents: [sales]',
    });
  });

  it('apply only to their callers, agents and actions', async () => {
    const policy = await policyOf({}, [{ allow: ['send'], callers: ['acme/prod'] }]);
    expect(send(policy)).toEqual({ skill: undefined, rule: 'r0', shadowed: [] });
    expect(anyGrant(policy, 'send', 'acme/batch')?.reason).toBe('not_allowed');
    expect(anyGrant(policy, 'send', 'acme/prod', 'hr')?.reason).toBe('not_allowed');
    expect(anyGrant(policy, 'cancel')?.reason).toBe('not_allowed');
  });

  it('cover every agent when they name none, beside rules that name one', async () => {
    const policy = await policyOf({}, [{ allow: ['send'], agents: undefined }, { deny: ['send'] }]);
    expect(anyGrant(policy, 'send', 'acme/prod', 'hr')).toBeUndefined();
    expect(anyGrant(policy, 'send')?.by).toBe('r1');
  });

  it('let a deny for everyone beat an allow for one caller', async () => {
    const policy = await policyOf({}, [
      { allow: ['send'], callers: ['acme/prod'] },
      { deny: ['send'], callers: ['all'] },
    ]);
    expect(refusedSend(policy)).toMatchObject({ by: 'r1', message: expect.stringContaining('denied by the rule r1') });
  });

  it('keep anonymous out of `all`, and out of an org of that name', async () => {
    const rules = [{ allow: ['send'], callers: ['all', 'anonymous/*'] }];
    const policy = await policyOf({}, rules, { orgs: { anonymous: { callers: {} } } });
    expect(anyGrant(policy, 'send', 'anonymous')?.reason).toBe('not_allowed');
  });

  it('never let anonymous list tasks', async () => {
    const policy = await policyOf({}, [{ allow: ['read'], callers: ['anonymous', 'all'] }]);
    const request = { agent: 'sales', skills: SKILLS, action: 'read', call: callTo('ListTasks') } as const;
    const list = (caller: string) => refusalOf(() => authorize(policy, subjectOf(policy, { caller }), request));
    expect(anyGrant(policy, 'read', 'anonymous')).toBeUndefined();
    expect(list('anonymous')?.message).toBe('listing tasks needs a credential');
    expect(list('acme/prod')).toBeUndefined();
  });

  it('name the scope that is missing', async () => {
    const policy = await policyOf({}, [{ allow: ['send'], require: { scopes: ['a', 'b'] } }]);
    expect(refusedSend(policy, { as: { scopes: ['a'] } })).toMatchObject({
      reason: 'missing_scope',
      message: 'acme/prod may not send to sales without the scope b',
      headers: { 'www-authenticate': 'Bearer error="insufficient_scope", scope="a b"' },
    });
    expect(send(policy, { as: { scopes: ['a', 'b'] } }).rule).toBe('r0');
  });

  it('allow an action if at least one named skill is allowed', async () => {
    const allow = { allow: ['send'], skills: ['price', 'order'] };
    const denying = async (skills: string[]) =>
      anyGrant(await policyOf(declared, [allow, { deny: ['send'], skills }]), 'send');
    expect(await denying(['price'])).toBeUndefined();
    expect(await denying(['price', 'order'])).toMatchObject({ by: 'r1' });
  });
});

describe('shadow rules', () => {
  it('report a deny without applying it, for the skill it names alone', async () => {
    const policy = await policyOf(declared, [{ allow: ['send'] }, { deny: ['send'], skills: ['order'], shadow: true }]);
    expect(send(policy, { labels: ['order'] }).shadowed).toEqual(['r1']);
    expect(send(policy).shadowed).toEqual(['r1']);
    expect(send(policy, { labels: ['price'] }).shadowed).toEqual([]);
  });

  it('report an allow without applying it', async () => {
    const policy = await policyOf(declared, [{ allow: ['send'], skills: ['price'], shadow: true }]);
    expect(anyGrant(policy, 'send')?.detail).toContain('the shadow rule r0 would allow it');
  });
});

describe('task scope', () => {
  it('is the widest of the rules that match the skill of the task', async () => {
    const policy = await policyOf(declared, [
      { allow: ['read'] },
      { allow: ['read'], skills: ['price'], tasks: 'org' },
      { allow: ['read'], tasks: 'any', require: { scopes: ['audit'] } },
    ]);
    expect([taskScope(policy, 'price'), taskScope(policy, 'order'), taskScope(policy, undefined)]).toEqual([
      'org',
      'own',
      'own',
    ]);
  });

  it('leaves out tasks made with every skill once any skill is denied', async () => {
    const policy = await policyOf(declared, [
      { allow: ['read'], tasks: 'any' },
      { deny: ['read'], skills: ['payroll'] },
    ]);
    expect(['price', 'payroll', undefined].map((id) => taskScope(policy, id))).toEqual(['any', undefined, undefined]);
  });

  it("needs the skill's own requirements, and all of them where labels are not enforced", async () => {
    const skills = [skill('price'), skill('payroll', 'hr')];
    const enforced = await policyOf(declared, [{ allow: ['read'] }]);
    expect(['price', 'payroll'].map((id) => taskScope(enforced, id, skills))).toEqual(['own', undefined]);
    expect(taskScope(await policyOf({}, [{ allow: ['read'] }]), 'price', skills)).toBeUndefined();
  });
});

describe('webhooks in a send', () => {
  const webhooks = [{ value: 'https://hooks.example/', path: [] }];

  it('need push for the skill of the send', async () => {
    const policy = await policyOf(declared, [{ allow: ['send'] }, { allow: ['push'], skills: ['price'] }]);
    expect(send(policy, { webhooks, labels: ['price'] }).skill).toBe('price');
    expect(refusedSend(policy, { webhooks, labels: ['order'] })?.message).toContain('push notifications');
    expect(refusedSend(policy, { webhooks })?.reason).toBe('not_allowed');
  });

  it("need push with a task scope that covers another caller's task", async () => {
    const policy = await policyOf({}, [{ allow: ['send'], tasks: 'org' }, { allow: ['push'] }]);
    const task = { skill: undefined, scope: 'org' } as const;
    expect(send(policy, { task }).rule).toBe('r0');
    expect(refusedSend(policy, { task, webhooks })?.fix).toBe('set `tasks: org` on r1');
  });
});

describe('declared routes and extension methods', () => {
  it('need every skill to send, and any skill otherwise', async () => {
    const policy = await policyOf(declared, [{ allow: ['send', 'read'], skills: ['price'] }]);
    const operation = { name: 'x/run', action: 'send', streams: false, subject: 'extension', reply: 'opaque' } as const;
    const call = callTo('SendMessage', { operation, labels: ['price'] });
    const attempt = (request: { action: Action; call?: typeof call }) =>
      refusalOf(() => authorize(policy, subjectOf(policy), { agent: 'sales', skills: SKILLS, ...request }));
    expect(attempt({ action: 'send' })?.message).toContain('needs every skill');
    expect(attempt({ action: 'send', call })?.message).toContain('needs every skill');
    expect(attempt({ action: 'read' })).toBeUndefined();
  });
});

describe('usable skills', () => {
  const usable = async (settings: object, rules: object[]) => {
    const policy = await policyOf(settings, rules);
    return usableSkills(policy, subjectOf(policy), 'sales', SKILLS)?.map(({ id }) => id);
  };

  it('are undefined with no access, and empty with access but no send', async () => {
    expect(await usable({}, [])).toBeUndefined();
    expect(await usable({}, [{ allow: ['read'] }])).toEqual([]);
  });

  it('leave out a granted skill that has no contract', async () => {
    const settings = { enforce: 'contract', contracts: { price: { text: 'p' } } };
    expect(await usable(settings, [{ allow: ['send'], skills: ['price', 'order'] }])).toEqual(['price']);
  });

  it('leave out a skill whose card is denied', async () => {
    const rules = [{ allow: ['send', 'card'] }, { deny: ['card'], skills: ['payroll'] }];
    expect(await usable(declared, rules)).toEqual(['price', 'order']);
  });
});
