import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { vi } from 'vitest';
import { parse } from 'yaml';
import { folderWith } from '../support/config.ts';
import { request } from '../support/http.ts';
import { freePort } from '../support/servers.ts';

export const readYaml = (path: string) => parse(readFileSync(path, 'utf8'), { merge: true });

/** Runs a program to its end. A failure is a result too. */
export function run(program: string, args: string[], input?: string) {
  const { status, stdout, stderr } = spawnSync(program, args, { input, encoding: 'utf8', maxBuffer: 2 ** 26 });
  return { status, output: stdout + stderr };
}

export const checkMetrics = (text: string) => run('promtool', ['check', 'metrics'], text);

/** The queries of the dashboard, or of its panel with this title, with the variables filled in as Grafana would. */
export function queriesOf(chosen: { agent: string; org: string }, title?: string): string[] {
  const variables: Record<string, string> = { ...chosen, __rate_interval: '1m', __range: '1h' };
  return JSON.parse(readFileSync('deploy/grafana/dashboard.json', 'utf8'))
    .panels.filter((panel: any) => title === undefined || panel.title === title)
    .flatMap(({ targets = [] }) => targets)
    .map(({ expr }: any) => expr.replaceAll(/\$(\w+)/g, (_: string, name: string) => variables[name]));
}

/** Prometheus on loopback, with the shipped config and rules, but scraping `target` and much more often. */
export async function startPrometheus(target: string) {
  const config = readYaml('deploy/prometheus/prometheus.yml');
  config.global = { scrape_interval: '500ms', evaluation_interval: '500ms' };
  config.scrape_configs[0].static_configs = [{ targets: [target] }];
  const cwd = folderWith({ 'prometheus.yml': config, 'alerts.yml': readFileSync('deploy/prometheus/alerts.yml') });
  const listen = `--web.listen-address=127.0.0.1:${await freePort()}`;
  return runPrometheus(['--config.file=prometheus.yml', '--storage.tsdb.path=data', listen], cwd);
}

/** Starts Prometheus with these arguments, which must include `--web.listen-address`. */
export function runPrometheus(args: string[], cwd: string) {
  const address = args.find((arg) => arg.startsWith('--web.listen-address='))!.split('=')[1];
  const child = spawn('prometheus', args, { cwd, stdio: 'ignore' });
  const exited = once(child, 'exit');
  const kill = () => child.kill('SIGKILL');
  process.once('exit', kill);

  const api = async (path: string, parameters: Record<string, string> = {}) => {
    const { json, text } = await request(`http://${address}/api/v1/${path}?${new URLSearchParams(parameters)}`);
    if (json?.status !== 'success') throw new Error(text);
    return json.data;
  };
  /** The values that a query gives now. */
  const values = async (query: string): Promise<number[]> =>
    (await api('query', { query })).result.map(({ value }: any) => Number(value[1]));
  return {
    api,
    values,
    until: (query: string) =>
      vi.waitUntil(async () => (await values(query).catch(() => [])).length > 0, { timeout: 30_000, interval: 100 }),
    stop: async () => {
      kill();
      await exited;
    },
  };
}
