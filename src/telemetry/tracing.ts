import type { Environment } from '../config/yaml-file.ts';
import type { Log } from '../core/log.ts';
import type { Tracing } from './otlp.ts';

export type { CallSpan, Tracing } from './otlp.ts';

/** Starts tracing if the standard variables ask for it. Until then, no OpenTelemetry package is loaded. */
export async function startTracing(env: Environment, log?: Log): Promise<Tracing | undefined> {
  // OpenTelemetry treats an empty variable as unset, and ignores the case of keywords.
  const setting = (name: string): string | undefined => env[name]?.trim().toLowerCase() || undefined;
  const exporterSetting = (name: string): string | undefined =>
    setting(`OTEL_EXPORTER_OTLP_TRACES_${name}`) ?? setting(`OTEL_EXPORTER_OTLP_${name}`);

  const exporter = setting('OTEL_TRACES_EXPORTER') ?? (exporterSetting('ENDPOINT') ? 'otlp' : 'none');
  if (exporter === 'none' || setting('OTEL_SDK_DISABLED') === 'true') return undefined;
  if (exporter !== 'otlp') throw new Error(`OTEL_TRACES_EXPORTER is ${exporter}; expected otlp or none`);

  const protocol = exporterSetting('PROTOCOL') ?? 'http/protobuf';
  if (protocol !== 'http/protobuf' && protocol !== 'http/json') {
    throw new Error(
      `OTEL_EXPORTER_OTLP_PROTOCOL is ${protocol}; expected http/protobuf or http/json, usually on port 4318`,
    );
  }
  const { startOtlp } = await import('./otlp.ts');
  return startOtlp(protocol, log);
}
