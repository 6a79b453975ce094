import { existsSync } from 'node:fs';
import type { Part } from '../a2a/call.ts';
import { ACTIONS, type Action, OPERATIONS } from '../a2a/operations.ts';
import type { Config, Located } from '../config/config.ts';
import { POLICY_TEST_FILE } from '../config/policy-files.ts';
import type { Problems } from '../config/problems.ts';
import { type PolicyTest, policyTestSchema, type TestMessage } from '../config/schema/policy-test.ts';
import { describeFileError, Sources } from '../config/sources.ts';
import { didYouMean } from '../config/suggest.ts';
import { locateEach, parseYamlFile } from '../config/yaml-file.ts';
import { messageOf, Refusal } from '../core/refusal.ts';
import { scopeCovers, type TaskScope } from '../core/task-scope.ts';
import { authorize } from './authorize.ts';
import type { Policy } from './compile.ts';
import type { Subject } from './decide.ts';
import type { PolicyContext } from './grants.ts';
import { type CardSkills, offlineSubject, simulateAccess, skillsOf } from './offline.ts';
import { refusalFor } from './refusals.ts';
import type { PolicyCall } from './send.ts';

export interface TestResult {
  readonly name: string;
  readonly file: string;
  readonly line: number;
  /** How many decisions were compared. */
  readonly checks: number;
  readonly failures: readonly string[];
}

/** The path of a config's tests: its policy folder, or `x.test.yaml` beside a single policy file `x.yaml`. */
export function testPathsOf(config: Config): string[] {
  const path = config.resolve(config.policies ?? 'policies').replace(/\.ya?ml$/i, '.test$&');
  return existsSync(path) ? [path] : [];
}

/** Reads the named files, and the `*.test.yaml` below the named folders. Throws if one cannot be found or read. */
export function loadPolicyTests(paths: readonly string[], problems: Problems): (PolicyTest & Located)[] {
  const sources = new Sources();
  const files = paths.flatMap((path) => {
    const found = sources.list(path)?.yaml;
    if (!found) throw new Error(`${path} does not exist; expected a *.test.yaml file, or a folder of them`);
    return found.filter((file) => POLICY_TEST_FILE.test(file));
  });
  return [...new Set(files)].flatMap((file) => {
    let bytes: Buffer;
    try {
      bytes = sources.read(file);
    } catch (error) {
      throw new Error(`cannot read ${file}: ${describeFileError(error)}`, { cause: error });
    }
    const parsed = parseYamlFile({ file, bytes }, policyTestSchema, problems);
    return parsed ? locateEach(parsed.value.tests, parsed, 'tests') : [];
  });
}

/** Checks the caller's access for every action, skill and agent, and then checks the test's messages. */
export function runPolicyTest(policy: Policy, cards: CardSkills, test: PolicyTest & Located, now: number): TestResult {
  const { file, line } = test.at();
  const result = (outcomes: readonly (string | undefined)[]): TestResult => {
    const failures = outcomes.filter((outcome) => outcome !== undefined);
    return { name: test.name, file, line, checks: outcomes.length, failures };
  };

  let subject: Subject;
  try {
    subject = offlineSubject(policy.config, { ...test, time: test.time ?? now });
  } catch (error) {
    return result([messageOf(error)]);
  }
  const contexts = [...policy.agents.keys()].map((agent) => {
    const listed = namesIn(test).flatMap(({ agents, skills = [] }) => (agents.includes(agent) ? skills : []));
    return { policy, subject, agent, skills: skillsOf(policy, cards, agent, listed) };
  });
  const unknown = unknownNames(test, contexts);
  if (unknown.length > 0) return result(unknown);

  return result(
    contexts.flatMap((context) => [
      ...ACTIONS.flatMap((action) => {
        const skills = action === 'card' ? [] : context.skills.map(({ id }) => id);
        return [undefined, ...skills].map((skill) => checkAccess(context, test, action, skill));
      }),
      ...[...test.messages.entries()]
        .filter(([, message]) => message.agent === context.agent)
        .map(([index, message]) => {
          const failure = checkMessage(context, message);
          return failure && `the message on line ${test.at('messages', index).line} ${failure}`;
        }),
    ]),
  );
}

/** The agents and skills that each line of a test names. */
function namesIn({ allowed, messages }: PolicyTest): Pick<PolicyTest['allowed'][number], 'agents' | 'skills'>[] {
  const inMessages = messages.map(({ agent, label, continues, skill }) => ({
    agents: [agent],
    skills: [label, continues, skill].filter((name) => name !== undefined),
  }));
  return [...allowed, ...inMessages];
}

/** Reports unknown agents and skills, since a line with a misspelt name would pass without testing anything. */
function unknownNames(test: PolicyTest, contexts: readonly PolicyContext[]): string[] {
  const missing = (kind: string, names: readonly string[], known: readonly string[]): string[] =>
    names.filter((name) => !known.includes(name)).map((name) => `unknown ${kind} ${name}; ${didYouMean(name, known)}`);
  const served = contexts.map(({ agent }) => agent);
  const agents = missing('agent', [...new Set(namesIn(test).flatMap((entry) => entry.agents))], served);
  if (agents.length > 0) return agents;
  return namesIn(test).flatMap((entry) => {
    const offered = contexts.filter(({ agent }) => entry.agents.includes(agent)).flatMap(({ skills }) => skills);
    return missing('skill', entry.skills ?? [], [...new Set(offered.map(({ id }) => id))]);
  });
}

function checkAccess(
  context: PolicyContext,
  test: PolicyTest,
  action: Action,
  skill: string | undefined,
): string | undefined {
  const isCard = action === 'card';
  let expected: TaskScope | undefined;
  for (const { agents, actions, skills, tasks } of test.allowed) {
    if (!agents.includes(context.agent) || !actions.includes(action)) continue;
    if (skills && !isCard && (skill === undefined || !skills.includes(skill))) continue;
    if (expected === undefined || scopeCovers(tasks, expected)) expected = tasks;
  }

  const grant = simulateAccess(context, action, skill);
  const what = `${action} on ${isCard ? '' : `${skill ?? 'every skill'} of `}${context.agent}`;
  if (!grant.allowed) {
    if (!expected) return undefined;
    const { message, options } = refusalFor(context, grant, { action, reason: 'not_allowed', skill });
    return `${what} is listed, but denied: ${options.detail ?? message}`;
  }
  const { name, tasks } = grant.rule;
  if (!expected) return `${what} is not listed, but the rule ${name} allows it`;
  return isCard || tasks === expected
    ? undefined
    : `${what} is listed with \`tasks: ${expected}\`, but the rule ${name} gives \`tasks: ${tasks}\``;
}

function checkMessage({ policy, subject, agent, skills }: PolicyContext, message: TestMessage): string | undefined {
  const task = message.continues === undefined ? undefined : { skill: message.continues };
  try {
    const { skill, rule } = authorize(policy, subject, { agent, skills, action: 'send', call: callOf(message), task });
    const allowedAs = `is allowed as ${skill ?? 'every skill'} by the rule ${rule}`;
    if (message.expect === 'refused') return `should be refused, but ${allowedAs}`;
    return (message.skill ?? skill) === skill ? undefined : `should count as ${message.skill}, but ${allowedAs}`;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return message.expect === 'refused' ? undefined : `should be allowed, but is refused: ${error.message}`;
  }
}

function callOf({ text, data, metadata, label }: TestMessage): PolicyCall {
  const parts: Part[] = [];
  if (text !== undefined) parts.push({ kind: 'text', text, extras: [] });
  if (data !== undefined) parts.push({ kind: 'data', data, extras: [] });
  const [sendMessage] = OPERATIONS;
  return {
    operation: sendMessage,
    isTaskIdPortable: true,
    labels: label === undefined ? [] : [label],
    content: { parts, metadata: [metadata], unknownFields: [], messagePath: ['message'], waits: true },
    webhooks: [],
  };
}

export function formatTestResults(results: readonly TestResult[]): string {
  const lines = results.flatMap(({ name, file, line, failures }) =>
    failures.length === 0
      ? [`ok    ${name}`]
      : [`FAIL  ${name} (${file}:${line})`, ...failures.map((failure) => `        ${failure}`)],
  );
  const failed = results.filter(({ failures }) => failures.length > 0).length;
  const checks = results.reduce((sum, result) => sum + result.checks, 0);
  return [...lines, '', `${results.length - failed} passed, ${failed} failed (${checks} decisions)`].join('\n');
}
