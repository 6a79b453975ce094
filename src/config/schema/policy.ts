import { z } from 'zod';
import { ACTIONS } from '../../a2a/operations.ts';
import { TASK_SCOPES } from '../../core/task-scope.ts';
import { count, list, rate, scope } from './values.ts';

export const nonEmptyList = <T extends z.ZodType>(item: T): ReturnType<typeof list<T>> =>
  list(item).refine((items) => items.length > 0, 'expected at least one item');

const callerPattern = z
  .string()
  .regex(/^(all|anonymous|[\w.-]+\/(\*|[\w.-]+))$/, 'expected org/name, org/*, all or anonymous');

export const taskScope = z.enum(TASK_SCOPES);

const shared = {
  name: z
    .string()
    .regex(/^[a-z\d][\w ./:-]{0,159}$/i, 'expected a name of letters, digits, spaces and . / : _ -')
    .describe('Shown in logs and by `explain`. Unique across files.'),
  callers: nonEmptyList(callerPattern).describe(
    '`org/name`, `org/*`, `all`, or `anonymous`, which `all` does not include.',
  ),
  agents: nonEmptyList(z.string()).optional().describe('The agents that it applies to; by default all.'),
  skills: nonEmptyList(z.string()).optional().describe('The skills that it applies to; by default all.'),
  shadow: z.boolean().default(false).describe('Log what it would do, without applying it.'),
};

const rule = z
  .strictObject({
    ...shared,
    allow: nonEmptyList(z.enum(ACTIONS)).optional().describe('The actions it allows.'),
    deny: nonEmptyList(z.enum(ACTIONS)).optional().describe('The actions it denies. Any matching deny wins.'),
    require: z
      .strictObject({ scopes: nonEmptyList(scope).describe('Scopes that the credential must carry.') })
      .optional()
      .describe('Further requirements of an allow rule.'),
    tasks: taskScope.optional().describe('Whose tasks an allow rule gives access to; `own` by default.'),
    when: z.string().min(1).optional().describe('A CEL condition over `claims`, `address` and `time`.'),
  })
  .refine((entry) => (entry.allow === undefined) !== (entry.deny === undefined), 'expected either allow or deny');

const limit = z
  .strictObject({
    ...shared,
    per: z.enum(['caller', 'org', 'agent']).default('caller').describe('What the limit is counted for.'),
    messages: nonEmptyList(rate).optional().describe('Messages sent. Polling and cancelling do not count.'),
    requests: nonEmptyList(rate).optional().describe('Calls of any kind.'),
    tokens: nonEmptyList(rate).optional().describe('Model tokens, as reported by the agent or estimated.'),
    streams: count.optional().describe('Streams open at once.'),
    runningTasks: count.optional().describe('Tasks that have not ended.'),
  })
  .refine(
    (entry) => (entry.messages ?? entry.requests ?? entry.tokens ?? entry.streams ?? entry.runningTasks) !== undefined,
    'expected at least one of messages, requests, tokens, streams and runningTasks',
  );

export const policySchema = z.strictObject({
  rules: z.array(rule).default([]).describe('Nothing is allowed until a rule allows it. Order never matters.'),
  limits: z.array(limit).default([]).describe('Every matching limit applies.'),
});

export type RuleConfig = z.output<typeof rule>;
export type LimitConfig = z.output<typeof limit>;
