import type { Part } from '../../src/a2a/call.ts';
import type { Skill } from '../../src/a2a/card.ts';
import { OPERATIONS, type OperationName } from '../../src/a2a/operations.ts';
import { Refusal } from '../../src/core/refusal.ts';
import { type AuthorizationRequest, authorize } from '../../src/policy/authorize.ts';
import { compilePolicy, type Policy } from '../../src/policy/compile.ts';
import { offlineSubject, type Scenario } from '../../src/policy/offline.ts';
import type { PolicyCall } from '../../src/policy/send.ts';
import { configFrom } from '../support/config.ts';

export const skill = (id: string, ...scopes: string[]): Skill => ({
  id,
  name: id,
  tags: [],
  requirements: scopes.length > 0 ? [[{ name: 'oauth', scheme: { kind: 'oauth2' }, scopes }]] : [],
});

export const SKILLS = [skill('price'), skill('order'), skill('payroll')];

/** A Monday. */
export const NOON = Date.parse('2027-01-04T12:00:00Z');

/** Rules for acme's callers on sales, unless they say otherwise, and named r0, r1 and so on. */
export const rulesOf = (rules: object[]) =>
  rules.map((rule, index) => ({ name: `r${index}`, callers: ['acme/*'], agents: ['sales'], ...rule }));

/** `skills` are the settings of the agent sales. The agent hr is all or nothing. */
export async function compiled(skills: object, rules: object[], gateway: object = {}) {
  const { config, problems, folder } = configFrom(
    {
      agents: { sales: { upstream: 'http://127.0.0.1:9001', skills }, hr: { upstream: 'http://127.0.0.1:9002' } },
      orgs: { acme: { callers: { prod: {}, batch: {} } }, finance: { callers: { ledger: { scopes: ['books'] } } } },
      ...gateway,
    },
    { rules: rulesOf(rules) },
  );
  const policy = await compilePolicy(config, problems);
  const messages = (list: readonly { message: string }[]) => list.map(({ message }) => message);
  return { policy, problems, folder, errors: messages(problems.errors), warnings: messages(problems.warnings) };
}

export async function policyOf(...args: Parameters<typeof compiled>) {
  const { policy, problems } = await compiled(...args);
  problems.throwIfAny();
  return policy;
}

export const subjectOf = (policy: Policy, scenario: Partial<Scenario> = {}) =>
  offlineSubject(policy.config, { caller: 'acme/prod', time: NOON, ...scenario });

export const text = (value: string): Part => ({ kind: 'text', text: value, extras: [] });
export const data = (value: unknown): Part => ({ kind: 'data', data: value, extras: [] });

export function callTo(name: OperationName, rest: Partial<PolicyCall> = {}): PolicyCall {
  return {
    operation: OPERATIONS.find((operation) => operation.name === name)!,
    isTaskIdPortable: true,
    labels: [],
    content: undefined,
    webhooks: [],
    ...rest,
  };
}

export interface Sending extends Partial<PolicyCall>, Partial<Pick<AuthorizationRequest, 'agent' | 'skills' | 'task'>> {
  parts?: Part[];
  metadata?: Record<string, unknown>;
  extras?: string[];
  as?: Partial<Scenario>;
}

export function send(policy: Policy, sending: Sending = {}) {
  const { parts = [text('hello')], metadata = {}, extras = [], agent = 'sales', skills = SKILLS, ...rest } = sending;
  const { as, task, ...fields } = rest;
  const call = callTo('SendMessage', {
    content: { parts, metadata: [metadata], unknownFields: extras, messagePath: [] },
    ...fields,
  });
  return authorize(policy, subjectOf(policy, as), { agent, skills, action: 'send', call, task });
}

export function refusalOf(attempt: () => unknown) {
  try {
    attempt();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { reason: error.reason, message: error.message, ...error.options };
  }
  return undefined;
}

export const refusedSend = (policy: Policy, sending?: Sending) => refusalOf(() => send(policy, sending));
