import { IssuerClient } from '../../authn/issuer-client.ts';
import { compileIssuers, type IssuerSettings } from '../../authn/issuer-settings.ts';
import type { Config } from '../../config/config.ts';
import { Problems } from '../../config/problems.ts';
import { SECOND } from '../../core/clock.ts';
import { messageOf } from '../../core/refusal.ts';
import { howToDeclare } from '../../tasks/files.ts';
import { type AdminOptions, callAdmin } from '../admin-client.ts';
import { listCallers } from '../callers/list.ts';
import { serverCertificate } from '../certs/certificates.ts';
import { loadSettings } from '../editing/draft.ts';
import { requireAgent } from '../input.ts';
import { checkAgent, type TestSend } from './agent.ts';
import { checkClock, checkExpiry, type Finding, findingsFor, RENEW_CERTIFICATE } from './findings.ts';
import { get, probe } from './probe.ts';

/** The body of the admin port's `/status`. */
interface Status {
  readonly time: number | string;
  readonly store: { readonly ok: boolean; readonly problem?: string };
  readonly reloadApplied: boolean;
  readonly revocationsApplied?: boolean;
  readonly configFaults?: readonly string[];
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
  readonly missingRoutes?: readonly string[];
}

/** An HTTP date is rounded to the second, and takes a while to arrive. */
const DATE_ERROR = 2 * SECOND;

export interface DoctorOptions extends AdminOptions {
  readonly agent: string | undefined;
  readonly testSend: TestSend | undefined;
}

export async function doctor(configFile: string, options: DoctorOptions): Promise<Finding[]> {
  const loaded = loadSettings(configFile);
  const { config, draft } = loaded;
  for (const setting of ['publicUrl', 'tls']) draft.requireSet(setting);
  const agents = options.agent === undefined ? Object.keys(config.agents) : [options.agent];
  for (const agent of agents) requireAgent(config, agent);
  if (options.testSend && agents.length !== 1) throw new Error('--send needs an agent: doctor <agent> --send <text>');

  const answer = await callAdmin<Status>(loaded, options, 'GET', '/status').catch((error: Error) => error);
  const status = answer instanceof Error ? undefined : answer;
  const skew = status ? new Date(status.time).getTime() - Date.now() : 0;
  const rest = await Promise.all([
    ...compileIssuers(config, new Problems())
      .filter(({ name }) => draft.unsetAt('issuers', name, 'issuer').length === 0)
      .map((issuer) => checkIssuer(config, issuer, skew)),
    ...agents.map(async (agent) => [
      ...(status ? checkInstances(agent, new Map(Object.entries(status.agents)).get(agent)) : []),
      ...(await checkAgent(loaded, agent, options.testSend)),
    ]),
  ]);
  return [
    ...(answer instanceof Error
      ? [findingsFor('gateway', 'admin').fail(answer.message)]
      : checkGateway(config, answer, skew)),
    ...checkCertificate(config),
    ...checkCredentials(config),
    ...rest.flat(),
  ];
}

function checkGateway(config: Config, status: Status, skew: number): Finding[] {
  const { store, expiries, reloadProblems, configFaults = [], needsRestart = [] } = status;
  const [report, reload] = [findingsFor('gateway', 'store'), findingsFor('gateway', 'config')];
  return [
    ...reloadProblems.map((problem) => reload.fail(`${describeReload(status)}: ${problem}`)),
    ...configFaults.map((fault) => reload.fail(fault)),
    ...needsRestart.map((setting) => reload.warn(`the change to ${setting} is not in force until a restart`)),
    store.ok ? report.ok('writable') : report.fail(`cannot be written: ${store.problem}`),
    checkClock('gateway', skew, 'this machine', config.timeouts.clockSkew + DATE_ERROR),
    ...expiries
      .filter(({ kind }) => kind === 'ca' || kind === 'crl')
      .map(({ kind, name, at }) => checkExpiry(findingsFor(name, kind), at, 'replace the file')),
    ...expiries
      .filter(({ kind }) => kind === 'client')
      .map(({ name, at }) =>
        checkExpiry(findingsFor(name, 'client'), at, 'the caller must start to use a newer certificate'),
      )
      .flatMap((finding) => (finding.level === 'ok' ? [] : { ...finding, level: 'warn' as const })),
  ];
}

function describeReload({ reloadApplied, revocationsApplied }: Status): string {
  if (reloadApplied) return 'the last reload is in force, revocations included, except for this part';
  return revocationsApplied
    ? 'the last reload failed, so its revocations are in force, but no other change'
    : 'the last reload failed, so no change or revocation in gateway.yaml is in force';
}

function checkCertificate(config: Config): Finding[] {
  const report = findingsFor('gateway', 'certificate');
  try {
    const certificate = serverCertificate(config);
    return certificate ? [checkExpiry(report, Date.parse(certificate.validTo), RENEW_CERTIFICATE)] : [];
  } catch (error) {
    return [report.fail(messageOf(error))];
  }
}

/** Warns when a caller's last credential of a kind expires soon. One that has been replaced gives no warning. */
function checkCredentials(config: Config): Finding[] {
  return listCallers(config).flatMap(({ caller, credentials }) =>
    [...new Set(credentials.map(({ kind }) => kind))].flatMap((kind) => {
      const ends = credentials.filter((one) => one.kind === kind).map(({ expires }) => Date.parse(expires ?? ''));
      if (ends.some(Number.isNaN)) return [];
      const remedy = `see \`a2a-gateway caller rotate ${caller}\``;
      const finding = checkExpiry(findingsFor(caller, kind), Math.max(...ends), remedy);
      return finding.level === 'ok' ? [] : [{ ...finding, level: 'warn' as const }];
    }),
  );
}

function checkInstances(agent: string, status: AgentStatus | undefined): Finding[] {
  const report = findingsFor(agent, 'health');
  if (!status) return [report.fail('the running gateway does not know it; its log says why the config was not loaded')];
  if (!status.card) return [report.fail(`the gateway has no card for it: ${status.problem}`)];
  const { instances, problem, held, missingRoutes = [] } = status;
  const card = findingsFor(agent, 'card');
  const down = instances.filter(({ healthy, circuit }) => !healthy || circuit === 'open').map(({ id }) => id);
  const summary = `${instances.length - down.length} of ${instances.length} instances are healthy`;
  const atLevel = down.length === instances.length ? report.fail : down.length > 0 ? report.warn : report.ok;
  return [
    atLevel(down.length > 0 ? `${summary}; down: ${down.join(', ')}` : summary),
    ...(held
      ? [card.warn(`one with weaker security is waiting for approval; see \`a2a-gateway card diff ${agent}\``)]
      : []),
    ...(problem ? [card.warn(`cannot be refreshed, so the last good one stays in force: ${problem}`)] : []),
    ...missingRoutes.map((path) =>
      findingsFor(agent, 'files').warn(`callers cannot download its files; ${howToDeclare(agent, path)}`),
    ),
  ];
}

async function checkIssuer(config: Config, settings: IssuerSettings, gatewaySkew: number): Promise<Finding[]> {
  const { name } = settings;
  const url = settings.jwksUrl ?? settings.issuer;
  const ca = config.issuers[name]?.ca;
  const answer = await probe(get(url), { ca: ca && config.resolve(ca) });
  if (answer instanceof Error)
    return [findingsFor(name, 'issuer').warn(`no answer here from ${url}: ${answer.message}`)];
  const leeway = config.timeouts.clockSkew + DATE_ERROR;
  return [
    ...(settings.jwksUrl === undefined ? [await checkDiscovery(settings)] : []),
    ...(answer.skew === undefined ? [] : [checkClock(name, answer.skew - gatewaySkew, "the gateway's", leeway)]),
  ];
}

async function checkDiscovery(settings: IssuerSettings): Promise<Finding> {
  const report = findingsFor(settings.name, 'issuer');
  const client = new IssuerClient(settings);
  try {
    return report.ok(`its metadata is at ${(await client.discover()).url}`);
  } catch (error) {
    return report.fail(`its keys cannot be discovered: ${messageOf(error)}; correct \`issuer\`, or set \`jwksUrl\``);
  } finally {
    await client.close();
  }
}
