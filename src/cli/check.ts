import { X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import type { Skill } from '../a2a/card.ts';
import { compileAuthRequirements } from '../authn/auth-requirements.ts';
import type { Config } from '../config/config.ts';
import { formatProblem, Problems } from '../config/problems.ts';
import { checkSkillReferences } from '../config/references.ts';
import { bareHost } from '../core/network.ts';
import { formatTable } from '../core/text.ts';
import { compile } from '../gateway/compile.ts';
import { checkAgainstCard } from '../policy/compile.ts';
import { describeMode } from '../policy/modes.ts';
import { tryReadCard } from '../setup/agents/read-card.ts';
import { RENEW_CERTIFICATE } from '../setup/doctor/findings.ts';
import { agentUrl } from '../setup/input.ts';
import type { CommandHandler } from './command.ts';
import { countOf } from './wording.ts';

/** Compiles the config as the gateway would. An agent that is down is only a warning, as it is for the gateway. */
export const checkCommand: CommandHandler<{ offline?: boolean }> = async ({ options, configFile }) => {
  const { config, policy, certificate, faults: compileFaults, warnings: compileWarnings } = await compile(configFile);
  const problems = new Problems();
  if (certificate) checkServerName(config, new X509Certificate(certificate.cert), problems);
  const skills = new Map<string, readonly Skill[]>();
  const compareWithCard = async (agent: string): Promise<void> => {
    const at = (): ReturnType<typeof config.at> => config.at('agents', agent);
    const card = await tryReadCard(config, agent);
    if (card instanceof Error) return problems.warn(at(), `${card.message}; its rules were not compared with it`);
    skills.set(agent, card.skills);
    checkAgainstCard(policy, agent, card, problems);
    const ofSkills = card.skills.map((skill) => skill.requirements);
    const { unmeetable } = compileAuthRequirements(config, agent, card.requirements, ofSkills);
    if (unmeetable) problems.warn(at(), unmeetable);
  };
  if (!options.offline) await Promise.all(Object.keys(config.agents).map(compareWithCard));
  checkSkillReferences(config, (agent) => skills.get(agent), problems);
  problems.throwIfAny();
  const faults = [...compileFaults, ...problems.faults].map(formatProblem);

  const agents = Object.entries(config.agents).map(([agent, settings]) => ({
    agent,
    url: agentUrl(config, agent),
    mode: describeMode(settings),
  }));
  const [callers, rules, limits] = [config.registry.callers.length, config.rules.length, config.quotas.length];
  const counts = { agent: agents.length, caller: callers, rule: rules, limit: limits };
  const summary = Object.entries(counts).map(([noun, count]) => countOf(count, noun));
  const modes = formatTable(agents.map(({ agent, mode }) => [agent, mode]));
  const warnings = [...compileWarnings, ...problems.warnings].map(formatProblem);
  const failed = faults.length > 0;
  const text = failed
    ? `${configFile} would load, but has ${countOf(faults.length, 'fault')}:\n${faults.join('\n')}`
    : `${configFile} is valid: ${summary.join(', ')}.\n${modes}`;
  return { text, json: { agents, callers, rules, limits, faults, warnings }, warnings, failed };
};

/** Only a warning, since a balancer in front may show callers a certificate of its own. */
function checkServerName(config: Config, certificate: X509Certificate, problems: Problems): void {
  const host = bareHost(new URL(config.publicUrl).hostname);
  if (isIP(host) ? certificate.checkIP(host) : certificate.checkHost(host)) return;
  problems.warn(
    config.at('tls'),
    `the certificate is not for ${host}, so callers will refuse it; ${RENEW_CERTIFICATE}`,
  );
}
