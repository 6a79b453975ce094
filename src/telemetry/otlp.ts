import { type Attributes, defaultTextMapGetter, ROOT_CONTEXT, SpanKind, SpanStatusCode } from '@opentelemetry/api';
import { callWithTimeout, setGlobalErrorHandler, W3CTraceContextPropagator } from '@opentelemetry/core';
import { defaultResource, detectResources, envDetector, resourceFromAttributes } from '@opentelemetry/resources';
import { BasicTracerProvider, BatchSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { SECOND } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import { messageOf } from '../core/refusal.ts';
import type { CallRecord } from './record.ts';
import { VERSION } from './version.ts';

export interface CallSpan {
  /** To send to the agent, so that its spans become children of this one. */
  readonly traceparent: string;
  end(record: CallRecord): void;
}

export interface Tracing {
  /** Takes the caller's raw headers. If they are not valid, it starts a new trace. */
  start(traceparent: string | undefined, tracestate: string | undefined): CallSpan;
  /** Sends the spans that are still waiting. */
  close(): Promise<void>;
}

const SERVICE = 'a2a-gateway';

/** The SDK reads the endpoint, headers, sampler and batch sizes from the process's `OTEL_*` variables itself. */
export async function startOtlp(protocol: 'http/protobuf' | 'http/json', log: Log | undefined): Promise<Tracing> {
  const { OTLPTraceExporter } =
    protocol === 'http/json'
      ? await import('@opentelemetry/exporter-trace-otlp-http')
      : await import('@opentelemetry/exporter-trace-otlp-proto');
  const provider = new BasicTracerProvider({
    resource: defaultResource()
      .merge(resourceFromAttributes({ 'service.name': SERVICE, 'service.version': VERSION }))
      .merge(detectResources({ detectors: [envDetector] })),
    spanLimits: { attributeValueLengthLimit: 200 },
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
  });
  const tracer = provider.getTracer(SERVICE, VERSION);
  const propagator = new W3CTraceContextPropagator();
  const report = (error: unknown): void => log?.warn({ problem: messageOf(error) }, 'cannot export spans');
  setGlobalErrorHandler(report);

  return {
    start(traceparent, tracestate) {
      const parent = propagator.extract(ROOT_CONTEXT, { traceparent, tracestate }, defaultTextMapGetter);
      const span = tracer.startSpan('call', { kind: SpanKind.SERVER }, parent);
      const { traceId, spanId, traceFlags } = span.spanContext();
      return {
        traceparent: `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, '0')}`,
        end(record) {
          if (!span.isRecording()) return;
          span.updateName([record.operation ?? 'call', record.agent].filter(Boolean).join(' '));
          span.setAttributes(attributesOf(record));
          // As with 4xx in the HTTP conventions, a refusal is not an error of the server's span.
          if (record.outcome === 'failed' || record.outcome === 'agent_error') {
            span.setAttribute('error.type', record.refusal?.reason ?? record.outcome);
            span.setStatus({ code: SpanStatusCode.ERROR });
          }
          span.end();
        },
      };
    },
    close: () => callWithTimeout(provider.shutdown(), 3 * SECOND).catch(report),
  };
}

function attributesOf(record: CallRecord): Attributes {
  return {
    'a2a.request_id': record.id,
    'a2a.agent': record.agent,
    'a2a.caller': record.caller,
    'a2a.operation': record.operation,
    'a2a.binding': record.binding,
    'a2a.version': record.version,
    'a2a.skill': record.skill,
    'a2a.task_id': record.taskId,
    'a2a.task_state': record.taskState,
    'a2a.outcome': record.outcome,
    'a2a.reason': record.refusal?.reason,
    'a2a.tokens': record.tokens || undefined,
    'a2a.events': record.events || undefined,
    'client.address': record.address,
    'http.response.status_code': record.status || undefined,
  };
}
