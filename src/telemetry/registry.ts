import { setImmediate } from 'node:timers/promises';
import { Counter, Gauge, Histogram, Registry } from 'prom-client';

export const PREFIX = 'a2a_gateway_';

/** Skills come from cards, which an agent can change at any time, so even trusted labels need a limit. */
const MAX_SERIES = 100_000;
const SERIES_PER_SHARD = 200;

/** Returns the series that has these label values, and creates it if necessary. */
type Labelled<Names, Series> = (...values: string[] & { [Index in keyof Names]: string }) => Series;

interface Shard {
  readonly registry: Registry;
  /** When each series was created, by `performance.now`, in the order of the text. */
  readonly createdAt: number[];
  /** How many lines of the text each series has. It is 0 for a gauge, which is always shown as it is. */
  readonly linesPerCount: number;
}

/**
 * Defines prom-client metrics that can be scraped without delaying calls. prom-client formats a whole metric in one
 * step, which takes about 40 ms for 15,000 series. So each metric is divided into shards, each in its own registry.
 */
export class ShardedRegistry {
  /** The shards of each metric. */
  readonly #metrics: Shard[][] = [];

  /** Counts are plain numbers that `collect` copies at each scrape, which is cheaper per call than `Counter.inc`. */
  counter<const Names extends string[]>(
    name: string,
    help: string,
    labelNames: Names,
  ): Labelled<Names, { value: number }> {
    return this.#define(1, (registry) => {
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
    return this.#define(0, (registry) => {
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
    // After the buckets come `+Inf`, the sum and the count.
    return this.#define(buckets.length + 3, (registry) => {
      const histogram = new Histogram({ name: PREFIX + name, help, labelNames, buckets, registers: [registry] });
      return (values) => histogram.labels(...values);
    });
  }

  /**
   * Returns Prometheus' text format. Calls are served between shards. A counter or histogram that was created at
   * `zeroFrom` or later is shown at zero.
   */
  async render(zeroFrom = Infinity): Promise<string> {
    let text = '';
    for (const shards of this.#metrics) {
      for (const [index, shard] of [...shards].entries()) {
        const lines = await renderShard(shard, zeroFrom);
        text += index === 0 ? lines : lines.replace(/^# HELP .*\n# TYPE .*\n/, '');
        await setImmediate();
      }
    }
    return text;
  }

  /** `createShard` adds the metric to a registry, and returns a function that adds a series to it. */
  #define<Series>(
    linesPerCount: number,
    createShard: (registry: Registry) => (values: string[]) => Series,
  ): (...values: string[]) => Series {
    const shards: Shard[] = [];
    this.#metrics.push(shards);
    const byLabels = new Map<string, Series>();
    let addToShard: (values: string[]) => Series;
    let overflow: Series | undefined;

    const create = (values: string[]): Series => {
      shards.at(-1)?.createdAt.push(performance.now());
      return addToShard(values);
    };
    const add = (values: string[]): Series => {
      if (byLabels.size >= MAX_SERIES) return (overflow ??= create(values.map(() => '(overflow)')));
      if (byLabels.size % SERIES_PER_SHARD === 0) {
        const registry = new Registry();
        shards.push({ registry, createdAt: [], linesPerCount });
        addToShard = createShard(registry);
      }
      const series = create(values);
      byLabels.set(keyOf(values), series);
      return series;
    };
    return (...values) => byLabels.get(keyOf(values)) ?? add(values);
  }
}

async function renderShard({ registry, createdAt, linesPerCount }: Shard, zeroFrom: number): Promise<string> {
  const text = await registry.metrics();
  const firstNew = createdAt.findLastIndex((time) => time < zeroFrom) + 1;
  if (linesPerCount === 0 || firstNew === createdAt.length) return text;
  // The text begins with a HELP line and a TYPE line.
  const firstLine = 2 + firstNew * linesPerCount;
  return text
    .split('\n')
    .map((line, index) => (index < firstLine || line === '' ? line : `${line.slice(0, line.lastIndexOf(' '))} 0`))
    .join('\n');
}

function keyOf(values: string[]): string {
  return values.length > 1 ? values.join('\0') : (values[0] ?? '');
}
