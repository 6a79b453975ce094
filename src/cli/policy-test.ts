import { formatProblem, Problems } from '../config/problems.ts';
import { formatTestResults, loadPolicyTests, runPolicyTest, testPathsOf } from '../policy/tests.ts';
import type { CommandHandler } from './command.ts';
import { loadPolicy, readSkills } from './offline-policy.ts';

export const policyTestCommand: CommandHandler = async ({ args, configFile }) => {
  const problems = new Problems();
  const policy = await loadPolicy(configFile, problems);
  const paths = args.length > 0 ? args : testPathsOf(policy.config);
  const tests = loadPolicyTests(paths, problems);
  if (problems.faults.length > 0) throw problems.toError();
  problems.throwIfAny();
  if (tests.length === 0) {
    throw new Error('there are no policy tests; write a *.test.yaml file beside the policies (see docs/policies.md)');
  }

  const { cards, warnings } = await readSkills(policy, [...policy.agents.keys()]);
  const results = tests.map((test) => runPolicyTest(policy, cards, test, Date.now()));
  const failed = results.some(({ failures }) => failures.length > 0);
  return {
    text: formatTestResults(results),
    json: { passed: !failed, tests: results, cardsRead: [...cards.keys()] },
    warnings: [...problems.warnings.map(formatProblem), ...warnings],
    failed,
  };
};
