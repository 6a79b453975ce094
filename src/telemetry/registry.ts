import { setImmediate } from 'node:timers/promises';
import { Counter, Gauge, Histogram, Registry } from 'prom-client';

export const PREFIX = 'a2a_gateway_';

/** Skills come from cards, which an agent can change at any time, so even trusted labels need a limit. */
const MAX_SERIES = 100_000;
const SERIES_PER_SHARD = 200;

/** Returns the series that has these label values, and creates it if necessary. */
type Labelled<Names, Series> = (...values: string[] & { [Index in keyof Names]: string }) => Series;

/**
 * Defines prom-client metrics that can be scraped without delaying calls. prom-client formats a whole metric in one
 * step, which takes about 40 ms for 15,000 series. So each metric is divided into shards, each in its own registry.
 */
export class ShardedRegistry {
  /** The shards of each metric. */
  readonly #metrics: Registry[][] = [];

  /** Counts are plain numbers that `collect` copies at each scrape, which is cheaper per call than `Counter.inc`. */
  counter<const Names extends string[]>(
    name: string,
    help: string,
    labelNames: Names,
  ): Labelled<Names, { value: number }> {
    return this.#define((registry) => {
      const counts: { readonly values: string[]; value: number }[] = [];
      const counter = new Counter({
        name: PREFIX + name,
        help,
        labelNames,
        registers: [registry],
        collect() {
          counter.reset();
          for (const { values, value } of counts) counter.labels(...values).inc(value);
        },
      });
      return (values) => {
        const count = { values, value: 0 };
        counts.push(count);
        return count;
      };
    });
  }

  gauge<const Names extends string[]>(
    name: string,
    help: string,
    labelNames: Names,
  ): Labelled<Names, Gauge.Internal<string>> {
    return this.#define((registry) => {
      const gauge = new Gauge({ name: PREFIX + name, help, labelNames, registers: [registry] });
      return (values) => gauge.labels(...values);
    });
  }

  histogram<const Names extends string[]>(
    name: string,
    help: string,
    labelNames: Names,
    buckets: number[],
  ): Labelled<Names, Histogram.Internal<string>> {
    return this.#define((registry) => {
      const histogram = new Histogram({ name: PREFIX + name, help, labelNames, buckets, registers: [registry] });
      return (values) => histogram.labels(...values);
    });
  }

  /** Returns Prometheus' text format. Calls are served between shards. */
  async render(): Promise<string> {
    let text = '';
    for (const shards of this.#metrics) {
      for (const [index, shard] of [...shards].entries()) {
        const lines = await shard.metrics();
        text += index === 0 ? lines : lines.replace(/^# HELP .*\n# TYPE .*\n/, '');
        await setImmediate();
      }
    }
    return text;
  }

  /** `createShard` adds the metric to a registry, and returns a function that adds a series to it. */
  #define<Series>(createShard: (registry: Registry) => (values: string[]) => Series): (...values: string[]) => Series {
    const shards: Registry[] = [];
    this.#metrics.push(shards);
    const byLabels = new Map<string, Series>();
    let addToShard: (values: string[]) => Series;
    let overflow: Series | undefined;

    const add = (values: string[]): Series => {
      if (byLabels.size >= MAX_SERIES) return (overflow ??= addToShard(values.map(() => '(overflow)')));
      if (byLabels.size % SERIES_PER_SHARD === 0) {
        const shard = new Registry();
        shards.push(shard);
        addToShard = createShard(shard);
      }
      const series = addToShard(values);
      byLabels.set(keyOf(values), series);
      return series;
    };
    return (...values) => byLabels.get(keyOf(values)) ?? add(values);
  }
}

function keyOf(values: string[]): string {
  return values.length > 1 ? values.join('\0') : (values[0] ?? '');
}
