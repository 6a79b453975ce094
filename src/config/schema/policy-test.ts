import { isIP } from 'node:net';
import { z } from 'zod';
import { ACTIONS } from '../../a2a/operations.ts';
import { nonEmptyList, taskScope } from './policy.ts';
import { instant, list, scope } from './values.ts';

const allowed = z.strictObject({
  agents: nonEmptyList(z.string()).describe('The agents on which this is allowed.'),
  actions: nonEmptyList(z.enum(ACTIONS)).describe('The actions that are allowed.'),
  skills: nonEmptyList(z.string()).optional().describe('Left out: every skill.'),
  tasks: taskScope.default('own').describe('Whose tasks the caller can access. The result must match exactly.'),
});

const message = z
  .strictObject({
    agent: z.string().describe('The agent that it is sent to.'),
    text: z.string().optional().describe('A text part.'),
    data: z.unknown().optional().describe('A data part.'),
    metadata: z.record(z.string(), z.unknown()).default({}).describe("The message's metadata."),
    label: z.string().optional().describe('The skill that the caller names.'),
    continues: z.string().optional().describe('The skill of the task that the message continues.'),
    expect: z.enum(['allowed', 'refused']).describe('What the gateway must do with it.'),
    skill: z.string().optional().describe('The skill that the gateway must assign to the message.'),
  })
  .refine((entry) => entry.text !== undefined || entry.data !== undefined, 'expected text or data')
  .refine((entry) => entry.expect === 'allowed' || !entry.skill, 'a refused message has no skill; did you mean label?');

const test = z.strictObject({
  name: z.string().min(1).describe('What the test shows.'),
  caller: z.string().describe('`org/name`, or `anonymous`.'),
  scopes: list(scope).optional().describe("The credential's scopes; by default the caller's `scopes`."),
  claims: z.record(z.string(), z.unknown()).default({}).describe("The token's claims."),
  address: z
    .string()
    .refine((text) => isIP(text) !== 0, 'expected an IP address')
    .optional()
    .describe('Where the calls come from; by default 192.0.2.1, which is in no real network.'),
  time: instant.optional().describe('When the calls are made; by default now.'),
  allowed: z.array(allowed).default([]).describe('All that the caller may do. Anything else must be denied.'),
  messages: z.array(message).default([]).describe('Messages to try against labels and contracts.'),
});

export const policyTestSchema = z.strictObject({
  tests: z.array(test).min(1, 'expected at least one test').describe('Each test states all that one caller may do.'),
});

export type PolicyTest = z.output<typeof test>;
export type TestMessage = z.output<typeof message>;
