import { isIP } from 'node:net';
import { ACTIONS } from '../a2a/operations.ts';
import type { Config } from '../config/config.ts';
import { formatProblem, Problems } from '../config/problems.ts';
import { didYouMean } from '../config/suggest.ts';
import { messageOf } from '../core/refusal.ts';
import { enforcementOf } from '../policy/compile.ts';
import { explain, formatExplanation, type LimitFacts } from '../policy/explain.ts';
import {
  allowancesOn,
  describeLimit,
  type LimitQuery,
  type LimitReport,
  reportAllowance,
} from '../quota/limit-report.ts';
import { LimitSet } from '../quota/limits.ts';
import { type AdminOptions, adminToken, callAdmin, loadAdminSettings } from '../setup/admin-client.ts';
import type { CommandHandler } from './command.ts';
import { loadPolicy, readSkills } from './offline-policy.ts';

interface Options extends AdminOptions {
  readonly action: string;
  readonly scope?: readonly string[];
  readonly address?: string;
}

interface Limits extends LimitReport {
  /** Why the running gateway could not say what is left. */
  readonly usageUnknown?: string;
}

export const explainCommand: CommandHandler<Options> = async ({ args, options, configFile }) => {
  const [caller = '', agent = '', skill] = args;
  const { scope: scopes, address } = options;
  const action = ACTIONS.find((known) => known === options.action);
  if (!action) throw new Error(`unknown action ${options.action}; ${didYouMean(options.action, ACTIONS)}`);
  if (address !== undefined && isIP(address) === 0) throw new Error(`--address: ${address} is not an IP address`);

  const problems = new Problems();
  const policy = await loadPolicy(configFile, problems);
  problems.throwIfAny();
  // Throws for an unknown agent, before its card is looked for.
  enforcementOf(policy, agent);
  const { cards, warnings } = await readSkills(policy, [agent]);
  const explanation = explain(policy, cards, { caller, agent, skill, action, scopes, address, time: Date.now() });
  const query = { caller, agent, action, skill: explanation.enforcedSkill };
  const limits = explanation.allowed ? await readLimits(configFile, policy.config, query, options) : { limits: [] };
  return {
    text: formatExplanation(explanation, limitFacts(limits)),
    json: { ...explanation, ...limits, cardRead: cards.has(agent) },
    warnings: [...problems.faults.map(formatProblem), ...warnings],
  };
};

/** The limits of the running gateway. If it cannot be asked, those in the files, unless `--admin` named it. */
async function readLimits(
  configFile: string,
  config: Config,
  query: LimitQuery,
  options: AdminOptions,
): Promise<Limits> {
  try {
    const settings = loadAdminSettings(configFile);
    if (adminToken(settings) === undefined)
      throw new Error('there is no admin token here to ask a running gateway with');
    const search = new URLSearchParams({ ...query, skill: query.skill ?? '' }).toString();
    return await callAdmin<LimitReport>(settings, options, 'GET', `/limits?${search}`);
  } catch (error) {
    if (options.admin !== undefined) throw error;
    return { limits: allowancesOn(new LimitSet(config), query).map(reportAllowance), usageUnknown: messageOf(error) };
  }
}

function limitFacts({ limits, refusedNow, usageUnknown }: Limits): LimitFacts {
  const facts = limits.map((limit): [string, string] => ['limit', describeLimit(limit)]);
  if (usageUnknown && limits.length > 0) facts.push(['left', `not known: ${usageUnknown}`]);
  if (refusedNow) facts.push(['now', `HTTP 429: ${refusedNow.message}`]);
  if (refusedNow?.fix) facts.push(['fix', refusedNow.fix]);
  return { facts, refused: refusedNow !== undefined };
}
