import { z } from 'zod';
import { upstream } from './upstream.ts';
import { count, headerName, list } from './values.ts';

const shape = {
  text: z.string().optional().describe('An RE2 pattern that the whole of a text part must match.'),
  freeText: z
    .boolean()
    .default(false)
    .describe('Accept a `text` pattern that admits prose, with which a caller can ask the agent for any skill.'),
  maxLength: count.default(65_536).describe('The most characters in a text part.'),
  data: z
    .record(z.string(), z.unknown())
    .refine((schema) => Object.keys(schema).length > 0, 'expected a JSON Schema, such as { type: object }')
    .optional()
    .describe('A JSON Schema that a data part must meet.'),
  files: z.boolean().default(false).describe('Whether file parts are allowed.'),
  maxParts: count.default(1).describe('How many parts a message may have. Each part must meet the contract.'),
  metadata: list(z.string()).default([]).describe('Metadata keys allowed in addition to the skill label.'),
  fields: list(z.string())
    .default([])
    .describe('More fields to allow: `extensions`, those that A2A does not define, and those with unusual values.'),
};

const contract = z.strictObject({
  ...shape,
  followUp: z
    .strictObject(shape)
    .optional()
    .describe('A second contract, with the same keys, for messages that continue a task.'),
});

export const skills = z.strictObject({
  enforce: z
    .enum(['contract', 'route', 'agent', 'declared'])
    .optional()
    .describe('How a call is restricted to its skill. If left out, a caller may use either all skills or none.'),
  contracts: z.record(z.string(), contract).default({}).describe('For `contract`: the messages each skill accepts.'),
  upstreams: z
    .record(z.string(), upstream)
    .default({})
    .describe('For `route`: where each skill runs, written like `upstream`.'),
  key: z
    .string()
    .min(1)
    .optional()
    .describe('For `agent`: the message metadata key by which the agent selects a skill; `skillId` by default.'),
  header: headerName
    .optional()
    .describe('For `agent`: the header by which the agent selects a skill, instead of a key.'),
});

export type SkillsConfig = z.output<typeof skills>;
export type ContractConfig = z.output<typeof contract>;
