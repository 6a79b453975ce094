import { IssuerClient } from '../../authn/issuer-client.ts';
import { compileIssuers, type IssuerSettings } from '../../authn/issuer-settings.ts';
import type { Config } from '../../config/config.ts';
import { Problems } from '../../config/problems.ts';
import { SECOND } from '../../core/clock.ts';
import { messageOf } from '../../core/refusal.ts';
import { type AdminOptions, askGateway } from '../admin-client.ts';
import { listCallers } from '../callers/list.ts';
import { serverCertificate } from '../certs/certificates.ts';
import { loadSettings } from '../editing/draft.ts';
import { requireAgent } from '../input.ts';
import { examineAgent, type TestSend } from './agent.ts';
import { about, type Finding, judgeClock, judgeExpiry } from './findings.ts';
import { get, probe } from './probe.ts';

/** What the admin port says at /status. */
interface Status {
  readonly time: number | string;
  readonly store: { readonly ok: boolean; readonly problem?: string };
  readonly reloadApplied: boolean;
  readonly reloadProblems: readonly string[];
  readonly needsRestart?: readonly string[];
  readonly agents: Readonly<Record<string, AgentStatus>>;
  readonly expiries: readonly { readonly kind: string; readonly name: string; readonly at: number }[];
}

interface AgentStatus {
  readonly card: boolean;
  readonly held: boolean;
  readonly problem?: string;
  readonly instances: readonly { readonly id: string; readonly healthy: boolean; readonly circuit: string }[];
}

/** An HTTP date is rounded to the second, and takes a while to arrive. */
const DATE_ERROR = 2 * SECOND;

export interface DoctorOptions extends AdminOptions {
  readonly agent: string | undefined;
  readonly trial: TestSend | undefined;
}

export async function doctor(configFile: string, options: DoctorOptions): Promise<Finding[]> {
  const loaded = loadSettings(configFile);
  const { config, draft } = loaded;
  for (const setting of ['publicUrl', 'tls']) draft.requireSet(setting);
  const agents = options.agent === undefined ? Object.keys(config.agents) : [options.agent];
  for (const agent of agents) requireAgent(config, agent);
  if (options.trial && agents.length !== 1) throw new Error('--send needs an agent: doctor <agent> --send <text>');

  const answer = await askGateway<Status>(loaded, options, 'GET', '/status').catch((error: Error) => error);
  const status = answer instanceof Error ? undefined : answer;
  const skew = status ? new Date(status.time).getTime() - Date.now() : 0;
  const rest = await Promise.all([
    ...compileIssuers(config, new Problems())
      .filter(({ name }) => draft.unsetAt('issuers', name, 'issuer').length === 0)
      .map((issuer) => examineIssuer(config, issuer, skew)),
    ...agents.map(async (agent) => [
      ...(status ? examineInstances(agent, new Map(Object.entries(status.agents)).get(agent)) : []),
      ...(await examineAgent(loaded, agent, options.trial)),
    ]),
  ]);
  return [
    ...(answer instanceof Error
      ? [about('gateway', 'admin').fail(answer.message)]
      : examineGateway(config, answer, skew)),
    ...examineCertificate(config),
    ...examineCredentials(config),
    ...rest.flat(),
  ];
}

function examineGateway(config: Config, status: Status, skew: number): Finding[] {
  const { store, expiries, reloadApplied, reloadProblems, needsRestart = [] } = status;
  const [found, reload] = [about('gateway', 'store'), about('gateway', 'config')];
  const outcome = reloadApplied
    ? 'the last reload is in force, revocations included, except for this part'
    : 'the last reload failed, so no change or revocation since is in force';
  return [
    ...reloadProblems.map((problem) => reload.fail(`${outcome}: ${problem}`)),
    ...needsRestart.map((setting) => reload.warn(`the change to ${setting} is not in force until a restart`)),
    store.ok ? found.ok('writable') : found.fail(`cannot be written: ${store.problem}`),
    judgeClock('gateway', skew, 'this machine', config.timeouts.clockSkew + DATE_ERROR),
    ...expiries
      .filter(({ kind }) => kind === 'ca' || kind === 'crl')
      .map(({ kind, name, at }) => judgeExpiry(about(name, kind), at, 'replace the file')),
  ];
}

function examineCertificate(config: Config): Finding[] {
  const found = about('gateway', 'certificate');
  try {
    const certificate = serverCertificate(config);
    const remedy = 'replace it, or run `a2a-gateway certs issue --server --force`';
    return certificate ? [judgeExpiry(found, Date.parse(certificate.validTo), remedy)] : [];
  } catch (error) {
    return [found.fail(messageOf(error))];
  }
}

/** Callers whose last credential of some kind is near its end. One that has been rotated out is not news. */
function examineCredentials(config: Config): Finding[] {
  return listCallers(config).flatMap(({ caller, credentials }) =>
    [...new Set(credentials.map(({ kind }) => kind))].flatMap((kind) => {
      const ends = credentials.filter((one) => one.kind === kind).map(({ expires }) => Date.parse(expires ?? ''));
      if (ends.some(Number.isNaN)) return [];
      const finding = judgeExpiry(
        about(caller, kind),
        Math.max(...ends),
        `see \`a2a-gateway caller rotate ${caller}\``,
      );
      return finding.level === 'ok' ? [] : [{ ...finding, level: 'warn' as const }];
    }),
  );
}

function examineInstances(agent: string, status: AgentStatus | undefined): Finding[] {
  const found = about(agent, 'health');
  if (!status) return [found.fail('the running gateway does not know it; its log says why the config was not loaded')];
  if (!status.card) return [found.fail(`the gateway has no card for it: ${status.problem}`)];
  const { instances, problem, held } = status;
  const card = about(agent, 'card');
  const down = instances.filter(({ healthy, circuit }) => !healthy || circuit === 'open').map(({ id }) => id);
  const summary = `${instances.length - down.length} of ${instances.length} instances are healthy`;
  const judge = down.length === instances.length ? found.fail : down.length > 0 ? found.warn : found.ok;
  return [
    judge(down.length > 0 ? `${summary}; down: ${down.join(', ')}` : summary),
    ...(held ? [card.warn(`one that asks for less is being held; see \`a2a-gateway card diff ${agent}\``)] : []),
    ...(problem ? [card.warn(`cannot be refreshed, so the last good one stays in force: ${problem}`)] : []),
  ];
}

async function examineIssuer(config: Config, settings: IssuerSettings, gatewaySkew: number): Promise<Finding[]> {
  const { name } = settings;
  const url = settings.jwksUrl ?? settings.issuer;
  const ca = config.issuers[name]?.ca;
  const answer = await probe(get(url), { ca: ca && config.resolve(ca) });
  if (answer instanceof Error) return [about(name, 'issuer').warn(`no answer here from ${url}: ${answer.message}`)];
  const leeway = config.timeouts.clockSkew + DATE_ERROR;
  return [
    ...(settings.jwksUrl === undefined ? [await examineDiscovery(settings)] : []),
    ...(answer.skew === undefined ? [] : [judgeClock(name, answer.skew - gatewaySkew, "the gateway's", leeway)]),
  ];
}

async function examineDiscovery(settings: IssuerSettings): Promise<Finding> {
  const found = about(settings.name, 'issuer');
  const client = new IssuerClient(settings);
  try {
    return found.ok(`its metadata is at ${(await client.discover()).url}`);
  } catch (error) {
    return found.fail(`its keys cannot be discovered: ${messageOf(error)}; correct \`issuer\`, or set \`jwksUrl\``);
  } finally {
    await client.close();
  }
}
