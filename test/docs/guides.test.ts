import { describe, expect, onTestFinished, test } from 'vitest';
import { queriesOf, runPrometheus } from '../deploy/prometheus.ts';
import { installed } from '../support/programs.ts';
import { commandsOf, proseOf } from './pages.ts';
import { reader } from './reader.ts';

const PROTECT = 'docs/guides/protect-an-agent.md';
const ONBOARD = 'docs/guides/onboard-a-partner.md';
const WATCH = 'docs/guides/watch-in-grafana.md';

describe.skipIf(!installed('curl'))('every command prints what the guide shows', { timeout: 60_000 }, () => {
  test('protect an agent, then onboard a partner with a quota', async () => {
    const user = await reader();
    await user.follow(PROTECT);
    await user.follow(ONBOARD);

    const { rows } = await user.ok('usage --by caller');
    expect(rows).toMatchObject([
      { caller: 'acme/prod', messages: 2 },
      { caller: 'finance/ledger', messages: 1 },
    ]);
  });

  test.skipIf(!installed('prometheus'))('watch it in Grafana, up to the queries of the panels', async () => {
    const user = await reader();
    await user.follow(PROTECT);
    user.saveFilesOf(WATCH);
    const [start, ...commands] = commandsOf(WATCH);
    const [program, ...args] = user.moved(start!.line).split(' ');
    expect(program).toBe('prometheus');
    const prometheus = runPrometheus(args, user.folder);
    onTestFinished(prometheus.stop);
    await prometheus.until('up == 1');
    for (const command of commands) await user.type(command);
    await prometheus.until('a2a_gateway_refusals_total{reason="bad_credential"} > 0');

    const titles = [...proseOf(WATCH).matchAll(/^\| (?!Panel )(.+?) \|/gm)].map(([, title]) => title!);
    const panels = titles.map(async (title) => {
      const [query] = queriesOf({ agent: '.*', org: '.*' }, title);
      const { result } = await prometheus.api('query', { query: query! });
      return [title, result.map(({ metric, value }: any) => ({ ...metric, value: Number(value[1]) }))];
    });
    const aboveZero = expect.toSatisfy((value) => value > 0);
    expect(Object.fromEntries(await Promise.all(panels))).toEqual({
      'Who calls which agent': expect.arrayContaining([{ org: 'finance', agent: 'sales', value: aboveZero }]),
      'Who is refused, and why': expect.arrayContaining([
        { agent: 'sales', reason: 'bad_credential', value: 1 },
        expect.objectContaining({ reason: 'no_credential', value: aboveZero }),
      ]),
      'Closest to running out': [expect.objectContaining({ subject: 'finance/ledger', value: 0.005 })],
      'Agents down': [{ value: 0 }],
    });
  });
});
