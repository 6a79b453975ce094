import { existsSync } from 'node:fs';
import { changeConfig, type EditResult } from '../editing/config-edit.ts';
import { makeServerCertificate, SERVER_TLS, type ServerCertificate, serverCertificate } from './certificates.ts';

export interface ServerOptions {
  readonly hosts: readonly string[];
  readonly days: number;
  /** Replace an existing certificate, and keep its host names. */
  readonly replace: boolean;
}

type ServerTls = ServerCertificate & EditResult;

/** Gives the gateway a certificate from its own CA, and turns TLS on if the config has no `tls` setting. */
export function setUpServerTls(configFile: string, { hosts, days, replace }: ServerOptions): Promise<ServerTls> {
  return changeConfig(configFile, (change) => {
    const { config, draft } = change;
    for (const setting of ['publicUrl', 'tls']) draft.requireSet(setting);
    const taken = Object.values(SERVER_TLS).find((path) => existsSync(config.resolve(path)));
    if (taken && !replace) {
      throw new Error(`${taken} exists already; \`a2a-gateway certs issue --server --force\` replaces it`);
    }
    const { tls } = config;
    const isServed = typeof tls === 'object' && config.resolve(tls.cert) === config.resolve(SERVER_TLS.cert);
    const oldNames = isServed ? (serverCertificate(config)?.subjectAltName ?? '') : '';
    const kept = [...oldNames.matchAll(/(?:DNS|IP Address):([^,]+)/g)].map(([, host = '']) =>
      host.includes(':') ? new URL(`https://[${host}]`).hostname.slice(1, -1) : host,
    );

    const { made, writes } = makeServerCertificate(config, [...kept, ...hosts], days);
    change.write(...writes);
    if (tls === undefined) change.edit().set(['tls'], SERVER_TLS);
    const warnings = [
      tls === undefined && 'TLS is now on: restart the gateway, and make sure that any publicUrl begins with https',
      tls !== undefined && !isServed && `the config's tls was left as it is, so ${SERVER_TLS.cert} is not in use`,
    ];
    return { ...made, warnings: warnings.filter((warning) => typeof warning === 'string') };
  });
}
