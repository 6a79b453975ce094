import { relative, resolve } from 'node:path';
import type { Card } from '../../a2a/card.ts';
import type { Action } from '../../a2a/operations.ts';
import { allowRule, BUILTIN_ISSUER, type Config } from '../../config/config.ts';
import { httpUrl, rate, scope } from '../../config/schema/values.ts';
import { didYouMean } from '../../config/suggest.ts';
import { quote } from '../../core/refusal.ts';
import { chooseCredentials, describeRequiredFlags } from '../agents/credential-choice.ts';
import { withDetectedVersion } from '../agents/detect-version.ts';
import { tryReadCard } from '../agents/read-card.ts';
import { formatInstant } from '../certs/certificates.ts';
import { type ConfigEdit, changeConfig, type EditResult } from '../editing/config-edit.ts';
import { type LoadedConfig, loadSettings } from '../editing/draft.ts';
import { agentUrl, type CallerName, parseCallerName, parseInput, requireAgent } from '../input.ts';
import {
  CREDENTIAL_FLAGS,
  type CredentialFlag,
  certificateWarning,
  externalKeyMessage,
  issueCredentials,
  type Secrets,
} from './credentials.ts';
import { type AllowOption, addToPolicy, parseAllowOptions } from './grants.ts';
import { type Access, describePush, type Onboarding, onboardingFor } from './onboarding.ts';

export interface AddOptions extends Partial<Record<'key' | 'oauth' | 'cert', boolean>> {
  /** A name in a certificate from the org's own CA. */
  readonly san?: string;
  /** That CA's file, relative to the working folder. */
  readonly ca?: string;
  /** `issuer:subject` */
  readonly token?: string;
  readonly external?: boolean;
  readonly allow?: readonly string[];
  readonly scope?: readonly string[];
  readonly quota?: readonly string[];
  readonly webhook?: readonly string[];
  readonly days: number;
}

export interface AddResult extends Secrets, EditResult {
  readonly caller: string;
  readonly scopes: readonly string[];
  readonly policyFile: string | undefined;
  readonly agents: readonly Onboarding[];
  readonly notes: readonly string[];
}

export async function addCaller(configFile: string, id: string, options: AddOptions): Promise<AddResult> {
  const caller = parseCallerName(id);
  const { quota: quotas = [], webhook: webhooks = [] } = options;
  for (const text of quotas) parseInput('--quota', rate, text);
  for (const text of webhooks) parseInput('--webhook', httpUrl, text);
  for (const text of options.scope ?? []) parseInput('--scope', scope, text);

  // Cards are read before the lock is taken, so that a slow agent holds up no other command.
  const loaded = loadSettings(configFile);
  checkRequest(loaded.config, caller, options);
  const grants = parseAllowOptions(loaded.config, options.allow ?? []);
  const plans = await Promise.all(grants.map((grant) => planAccess(loaded, caller, grant, options)));
  const scopes = [...new Set([...(options.scope ?? []), ...plans.flatMap((plan) => plan.scopes)])];

  return changeConfig(configFile, (change) => {
    const { config, draft } = change;
    checkRequest(config, caller, options);
    const secrets = writeCaller(change, caller, options);
    if (scopes.length > 0) change.edit().set([...caller.path, 'scopes'], scopes);
    const actions: Action[] = ['send', 'read', 'cancel', 'card', ...(webhooks.length > 0 ? (['push'] as const) : [])];
    const isOpen = (agent: string): boolean => allowRule(config, agent, `${caller.org}/*`, 'all') !== undefined;
    const open = grants.length === 0 ? Object.keys(config.agents).filter(isOpen) : [];
    const warnings = [
      ...plans.map((plan) => plan.warning),
      kindsOf(options).includes('cert') && certificateWarning(config),
      revokedNameWarning(config, caller, options),
      grants.length + open.length === 0 && `no rule allows ${id} anything yet; write one in a policy file`,
      ...['listen', 'publicUrl', 'tls']
        .flatMap((setting) => draft.unsetAt(setting))
        .map(({ variable }) => `${variable} is not set, so the URLs and commands printed here need correcting`),
    ];
    const takesPush = webhooks.length > 0 || (config.registry.org(caller.org)?.webhooks.length ?? 0) > 0;
    return {
      caller: id,
      ...secrets,
      scopes,
      policyFile: addToPolicy(change, id, grants, actions, quotas),
      agents: [
        ...plans.map((plan) => onboardingFor(config, id, secrets, plan)),
        ...open.map((agent) => ({ agent, url: agentUrl(config, agent) })),
      ],
      notes: takesPush ? grants.map(({ agent }) => describePush(config, agent)) : [],
      warnings: warnings.filter((warning) => typeof warning === 'string'),
    };
  });
}

function revokedNameWarning(config: Config, { org }: CallerName, { san }: AddOptions): string | undefined {
  const revoked = san && config.registry.org(org)?.revokedCerts.findLast((entry) => entry.san === san);
  if (!revoked) return undefined;
  return `${san} was revoked, so its certificate must be valid from a time after ${formatInstant(revoked.at)}`;
}

function kindsOf(options: AddOptions): CredentialFlag[] {
  return CREDENTIAL_FLAGS.filter((kind) => options[kind] || (kind === 'cert' && options.san));
}

function isExternal(config: Config, { org }: CallerName, options: AddOptions): boolean {
  return Boolean(options.external || config.registry.org(org)?.external);
}

function checkRequest(config: Config, caller: CallerName, options: AddOptions): void {
  const org = config.registry.org(caller.org);
  const kinds = kindsOf(options);
  if (config.registry.caller(caller.id)) {
    throw new Error(`${caller.id} exists already; \`a2a-gateway caller rotate ${caller.id}\` gives it new credentials`);
  }
  refuseCaseVariant('org', caller.org, config.registry.orgs);
  refuseCaseVariant('caller', caller.name, org?.callers ?? []);
  if (kinds.length === 0) throw new Error('say how the caller signs in: --key, --oauth, --cert, --san or --token');
  if (isExternal(config, caller, options) && kinds.every((kind) => kind === 'key')) {
    throw new Error(externalKeyMessage(caller.org));
  }
  if (options.external && org && !org.external && org.callers.length > 0) {
    const remedy = `set orgs.${caller.org}.external yourself once none of them depends on a key`;
    throw new Error(`${caller.org} has callers that are not external, and --external would change them all; ${remedy}`);
  }
  if (options.ca !== undefined && options.san === undefined) throw new Error('--ca needs --san');
  if (options.san !== undefined && (options.ca ?? org?.ca) === undefined) {
    throw new Error(`--san needs --ca <file>: the CA that issues the certificates of ${caller.org}`);
  }
  if (options.ca !== undefined && org?.ca !== undefined && config.resolve(org.ca) !== resolve(options.ca)) {
    throw new Error(`${caller.org} has a CA already, in ${org.ca}; add the new one to that file and leave out --ca`);
  }
}

/** A typo in case would create a second org that is not external, and on some file systems shares the first's CA. */
function refuseCaseVariant(what: string, name: string, existing: readonly { readonly name: string }[]): void {
  if (existing.some((other) => other.name === name)) return;
  const variant = existing.find((other) => other.name.toLowerCase() === name.toLowerCase())?.name;
  if (variant) throw new Error(`the ${what} ${name} differs from ${variant} only in case; use that, or another name`);
}

function writeCaller(change: ConfigEdit, caller: CallerName, options: AddOptions): Secrets {
  const gateway = change.edit();
  const orgPath = ['orgs', caller.org];
  const org = change.config.registry.org(caller.org);
  if (options.external && !org?.external) gateway.set([...orgPath, 'external'], true);
  if (options.ca !== undefined && !org?.ca) {
    gateway.set([...orgPath, 'ca'], relative(change.config.resolve('.'), options.ca));
  }
  for (const url of new Set(options.webhook)) {
    if (!org?.webhooks.includes(url)) gateway.append([...orgPath, 'webhooks'], url);
  }

  const ownKinds = CREDENTIAL_FLAGS.filter((kind) => options[kind]);
  const secrets = issueCredentials(change, caller, ownKinds, options.days);
  if (options.san !== undefined) gateway.append([...caller.path, 'certs'], { san: options.san });
  if (options.token !== undefined) {
    const [issuer, subject] = options.token.split(/:(.*)/s);
    if (!issuer || !subject) throw new Error(`--token: expected issuer:subject, not ${quote(options.token)}`);
    gateway.append([...caller.path, 'tokens'], { issuer, subject });
  }
  return secrets;
}

interface AccessPlan extends Access {
  readonly scopes: readonly string[];
  readonly warning: string | undefined;
}

async function planAccess(
  loaded: LoadedConfig,
  caller: CallerName,
  grant: AllowOption,
  options: AddOptions,
): Promise<AccessPlan> {
  const { config } = loaded;
  const { agent, skills } = grant;
  const card = await readCardIfPossible(loaded, agent);
  if (card instanceof Error) {
    const warning = `${card.message}. No example call is shown, and scopes that the card asks for were not granted`;
    return { ...grant, scopes: [], warning };
  }
  const offered = card.skills.map(({ id }) => id);
  const unknown = skills.find((skill) => !offered.includes(skill));
  if (unknown !== undefined) {
    throw new Error(`${agent} has no skill ${quote(unknown)}; ${didYouMean(unknown, offered)}`);
  }

  const external = isExternal(config, caller, options);
  const builtinIssuer = requireAgent(config, agent).issuers?.includes(BUILTIN_ISSUER) ?? true;
  const kinds = kindsOf(options);
  const [credentials, ...alone] = [kinds, ...kinds.map((kind) => [kind])].map((held) =>
    chooseCredentials(card, skills, { kinds: held, external, builtinIssuer }),
  );
  const issuerNote = builtinIssuer ? '' : `, and agents.${agent}.issuers leaves out ${BUILTIN_ISSUER}`;
  return {
    ...grant,
    card,
    credentials,
    scopes: [credentials, ...alone].flatMap((one) => one?.scopes ?? []),
    warning: credentials
      ? undefined
      : `${agent} will refuse this credential: its card asks for ${describeRequiredFlags(card, skills)}${issuerNote}`,
  };
}

/** Tries without the agent's credential if its variable is not set, because a card is usually public. */
async function readCardIfPossible({ config, draft }: LoadedConfig, agent: string): Promise<Card | Error> {
  const unset = draft.unsetAt('agents', agent);
  const needed = unset.find(({ path }) => ['upstream', 'card', 'security'].includes(String(path[2])));
  if (needed) return new Error(`cannot read the card of ${agent} without the environment variable ${needed.variable}`);
  const settings = requireAgent(config, agent);
  const upstreamAuth = unset.some(({ path }) => path[2] === 'upstreamAuth') ? undefined : settings.upstreamAuth;
  const usable = { ...config, agents: { [agent]: { ...settings, upstreamAuth } } };
  const card = await tryReadCard(usable, agent);
  return card instanceof Error ? card : withDetectedVersion(usable, agent, card);
}
