import { resolve } from 'node:path';
import { Sources } from '../config/sources.ts';
import type { CompiledConfig } from '../gateway/compile.ts';

/** The files as they are now, but with the gateway's own certificates and keys as they are in force. */
export class KeptCertificates extends Sources {
  readonly #kept = new Map<string, Buffer>();

  constructor({ config, certificate, upstreams }: CompiledConfig) {
    super();
    const keep = (file: string | undefined, content: Buffer | string | undefined): void => {
      if (file && content) this.#kept.set(config.resolve(file), Buffer.from(content));
    };
    for (const part of ['cert', 'key'] as const) {
      if (typeof config.tls === 'object') keep(config.tls[part], certificate?.[part]);
      for (const [name, { main }] of upstreams) keep(config.agents[name]?.upstreamTls?.[part], main.tls[part]);
    }
  }

  override read(path: string): Buffer {
    return this.#kept.get(resolve(path)) ?? super.read(path);
  }
}
