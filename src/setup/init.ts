import { existsSync } from 'node:fs';
import { dirname, join, relative, resolve } from 'node:path';
import type { Card } from '../a2a/card.ts';
import type { Config } from '../config/config.ts';
import { loadConfig } from '../config/load.ts';
import { Problems } from '../config/problems.ts';
import { gatewaySchema } from '../config/schema/gateway.ts';
import { address, httpUrl, name } from '../config/schema/values.ts';
import { isLoopback } from '../core/network.ts';
import { describeMode } from '../policy/modes.ts';
import { chooseCredentials, describeRequiredFlags } from './agents/credential-choice.ts';
import { tryReadCard } from './agents/read-card.ts';
import { DEFAULT_DAYS, makeServerCertificate, SERVER_TLS } from './certs/certificates.ts';
import { Draft } from './editing/draft.ts';
import { type FileWrite, ignoring, writeAll } from './editing/files.ts';
import { agentUrl, parseInput, requireAgent } from './input.ts';
import { CALLERS_POLICY, gatewayTemplate, policyTemplate, type TemplateValues } from './templates.ts';

export interface InitOptions extends Omit<TemplateValues, 'name' | 'upstream'> {
  readonly name?: string;
  /** Do not read the card. */
  readonly offline?: boolean;
}

export interface InitResult {
  readonly agent: string;
  readonly url: string;
  readonly skills: readonly string[] | undefined;
  readonly needs: string | undefined;
  readonly mode: string;
  /** The `caller add` flags for a credential that the card takes. */
  readonly flags: string;
  readonly files: readonly string[];
}

const WELL_KNOWN_CARD = /\/\.well-known\/agent(-card)?\.json$/;

export async function init(configFile: string, url: string, options: InitOptions): Promise<InitResult> {
  const file = resolve(configFile);
  const refuseToOverwrite = (): void => {
    if (!existsSync(file)) return;
    throw new Error(`${configFile} exists already; to protect another agent, add it under agents`);
  };
  refuseToOverwrite();
  const unnamed = parseTemplateValues(file, url, options);
  const card = options.offline ? undefined : await tryReadCard(configOf(file, unnamed), unnamed.name, url);
  if (card instanceof Error) {
    const remedy = options.card === undefined ? 'Start the agent, say where its card is with --card' : 'Correct --card';
    throw new Error(`${card.message}\n${remedy}, or go on with --offline.`);
  }

  const values = { ...unnamed, name: options.name ?? nameFrom(card) };
  const config = configOf(file, values);
  const policy = config.resolve(join('policies', CALLERS_POLICY));
  const writes: FileWrite[] = [
    ...ignoring(dirname(file), ['/data/', '/certs/']),
    ...(hasServerCertificate(config) ? [] : makeServerCertificate(config, [], DEFAULT_DAYS).writes),
    ...(existsSync(policy) ? [] : [{ path: policy, content: policyTemplate(policy) }]),
    { path: file, content: gatewayTemplate(file, values) },
  ];
  refuseToOverwrite();
  writeAll(writes);

  const kinds = ([['key'], ['oauth'], ['cert'], ['key', 'cert'], ['key', 'oauth']] as const).find((held) =>
    chooseCredentials(card, [], { kinds: held, external: false, builtinIssuer: true }),
  );
  return {
    agent: values.name,
    url: agentUrl(config, values.name),
    skills: card?.skills.map(({ id }) => id),
    needs: card && describeRequiredFlags(card),
    mode: describeMode(requireAgent(config, values.name)),
    flags: (kinds ?? ['key']).map((kind) => `--${kind}`).join(' '),
    files: writes.map(({ path }) => path),
  };
}

function parseTemplateValues(file: string, url: string, options: InitOptions): TemplateValues {
  const { card, listen, admin, publicUrl } = options;
  parseInput("the agent's URL", httpUrl, url);
  parseInput('--admin', address, admin);
  if (publicUrl !== undefined) parseInput('--public-url', gatewaySchema.shape.publicUrl, publicUrl);
  if (!isLoopback(parseInput('--listen', address, listen).host) && publicUrl === undefined) {
    throw new Error(`--listen ${listen} is not loopback, so say which URL callers use with --public-url`);
  }
  return {
    ...options,
    name: parseInput('--name', name, options.name ?? 'agent'),
    upstream: url.replace(WELL_KNOWN_CARD, ''),
    card: card === undefined || /^https?:/i.test(card) ? card : relative(dirname(file), card),
  };
}

/** The config that the template would give. It writes no file. */
function configOf(file: string, values: TemplateValues): Config {
  const draft = new Draft(file, [{ path: file, content: gatewayTemplate(file, values) }]);
  return loadConfig(file, new Problems(), draft.loadOptions);
}

function hasServerCertificate(config: Config): boolean {
  const [cert, key] = [SERVER_TLS.cert, SERVER_TLS.key].map((path) => existsSync(config.resolve(path)));
  if (cert !== key) throw new Error(`only one of ${SERVER_TLS.cert} and ${SERVER_TLS.key} is there; move it away`);
  return cert === true;
}

function nameFrom(card: Card | undefined): string {
  const words = card?.name
    .normalize('NFKD')
    .replace(/\p{M}/gu, '')
    .toLowerCase()
    .match(/[a-z\d]+/g);
  return words?.join('-').slice(0, 64) ?? 'agent';
}
