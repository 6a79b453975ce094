import { request } from 'undici';
import { adminTokenFile } from '../config/config.ts';
import { type AdminConfig, loadAdminConfig } from '../config/load.ts';
import { httpUrl } from '../config/schema/values.ts';
import { SECOND } from '../core/clock.ts';
import { isObject } from '../core/json.ts';
import { formatAddress } from '../core/network.ts';
import { messageOf } from '../core/refusal.ts';
import { Draft, type LoadedConfig } from './editing/draft.ts';
import { readIfThere } from './editing/files.ts';
import { parseInput } from './input.ts';

const DEADLINE = 30 * SECOND;
const ANY_ADDRESS = new Map([
  ['0.0.0.0', '127.0.0.1'],
  ['::', '::1'],
]);

export interface AdminOptions {
  /** The admin port's URL, where it is not the one in the config. */
  readonly admin?: string;
}

type AdminSettings = LoadedConfig<AdminConfig>;

export function loadAdminSettings(configFile: string): AdminSettings {
  const draft = new Draft(configFile);
  return { config: loadAdminConfig(configFile, draft.loadOptions), draft };
}

/** Calls the running gateway's admin port. On failure, throws an Error that names the cause. */
export async function callAdmin<Reply>(
  loaded: AdminSettings,
  options: AdminOptions,
  method: 'GET' | 'POST',
  path: string,
): Promise<Reply> {
  const base = adminUrl(loaded, options);
  const token = adminToken(loaded);
  const headers = token === undefined ? {} : { authorization: `Bearer ${token}` };
  const signal = AbortSignal.timeout(DEADLINE);
  const { statusCode, body } = await request(base + path, { method, headers, signal, reset: true }).catch((error) => {
    throw new Error(`no gateway answers at ${base} (${messageOf(error)}); is \`a2a-gateway serve\` running?`);
  });
  const reply: unknown = await body.json().catch(() => undefined);
  if (statusCode === 401) {
    const source = `admin.token, or else ${adminTokenFile(loaded.config)}`;
    throw new Error(`the gateway at ${base} needs its admin token, which is read from ${source}`);
  }
  if (statusCode < 300 && reply !== undefined) return reply as Reply;
  if (isObject(reply) && typeof reply.error === 'string') throw new Error(reply.error);
  throw new Error(`${base} answered with HTTP ${statusCode}, and not as a gateway's admin port does`);
}

function adminUrl({ config, draft }: AdminSettings, { admin }: AdminOptions): string {
  if (admin !== undefined) {
    return parseInput('--admin', httpUrl, admin.includes('://') ? admin : `http://${admin}`).replace(/\/+$/, '');
  }
  draft.requireSet('admin', 'listen');
  const { host, port } = config.admin.listen;
  if (port === 0) throw new Error('admin.listen leaves the port to the system; say which it chose with --admin');
  return `http://${formatAddress({ host: ANY_ADDRESS.get(host) ?? host, port })}`;
}

export function adminToken(loaded: AdminSettings): string | undefined {
  loaded.draft.requireSet('admin', 'token');
  return loaded.config.admin.token ?? readIfThere(adminTokenFile(loaded.config))?.trim();
}
