import type { X509Certificate } from 'node:crypto';
import { createSecureContext, rootCertificates } from 'node:tls';
import { formatPath, type Path } from '../core/json.ts';
import { parseCertificates } from '../core/pem.ts';
import { messageOf } from '../core/refusal.ts';
import type { Config } from './config.ts';
import type { Problems } from './problems.ts';

/** The CA, client certificate and key for connecting to a server: either file names, or the PEM in those files. */
export interface ClientTls {
  readonly ca?: string | undefined;
  readonly cert?: string | undefined;
  readonly key?: string | undefined;
}

/** Reads the files that the config names at `setting`, and reports those that a connection could not use. */
export function readClientTls(
  config: Config,
  files: ClientTls | undefined,
  setting: Path,
  problems: Problems,
): ClientTls {
  const ca = readAuthorities(config, files?.ca, [...setting, 'ca'], problems);
  const cert = files?.cert && config.read(files.cert, [...setting, 'cert'])?.toString();
  const key = files?.key && config.read(files.key, [...setting, 'key'])?.toString();
  if (cert !== undefined && key !== undefined) {
    try {
      if (cert === '' || key === '') throw new Error('a file is empty');
      createSecureContext({ cert, key });
    } catch (error) {
      const fault = `${files?.cert} and ${files?.key} are not a PEM certificate and its unencrypted key`;
      problems.add(config.at(...setting), `${fault}: ${messageOf(error)}`);
    }
  }
  return { ca, cert, key };
}

/** Checks every certificate, because Node ignores a damaged one and treats an empty file as the system's CAs. */
export function readCaFile(
  config: Config,
  file: string | undefined,
  setting: Path,
  problems: Problems,
): { pem: string; certificates: X509Certificate[] } | undefined {
  const pem = file && config.read(file, setting)?.toString();
  if (pem === undefined) return undefined;
  let fault = 'no certificate';
  try {
    const certificates = parseCertificates(pem);
    if (certificates.length > 0) return { pem, certificates };
  } catch {
    fault = 'a damaged certificate';
  }
  problems.add(config.at(...setting), `${formatPath(setting)}: ${file} holds ${fault}; expected PEM certificates`);
  return undefined;
}

/** The checked text of a CA file, for a TLS connection. */
export function readAuthorities(...args: Parameters<typeof readCaFile>): string | undefined {
  return readCaFile(...args)?.pem;
}

export function besideSystemRoots(ca: string | undefined): string[] | undefined {
  return ca === undefined ? undefined : [...rootCertificates, ca];
}
