import { expect, onTestFinished, vi } from 'vitest';
import { startSalesAgent } from '../../deploy/demo/agent.ts';
import { paste, workspace } from '../cli/workspace.ts';
import { writeFiles } from '../support/config.ts';
import { runCli } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { freePort } from '../support/servers.ts';
import { argumentsOf, type Command, commandsOf, filesOf, patternOf } from './pages.ts';

/** Someone who types the manual into an empty folder. Only the ports differ, since the usual ones may be taken. */
export async function reader() {
  const agent = await startSalesAgent({ port: 0 });
  onTestFinished(() => agent.stop());
  const [port, adminPort, prometheusPort] = await Promise.all([freePort(), freePort(), freePort()]);
  const ports = { 8443: port, 9464: adminPort, 9090: prometheusPort, 9999: new URL(agent.url).port };
  const moved = (text: string) => text.replace(/(?<=:)(8443|9464|9090|9999)\b/g, (usual) => Reflect.get(ports, usual));
  const here = workspace();
  const variables: string[] = [];
  let screen = '';
  let serving = false;

  const shell = (commands: string) => paste([`cd '${here.folder}'`, ...variables, moved(commands)].join('; '));

  /** Replaces the placeholders that a reader fills in by copying from earlier output. */
  const filledIn = (line: string) =>
    line
      .replace('a2ag_...', () => screen.match(/a2ag_[\w-]+/g)!.at(-1)!)
      .replace('<request-id>', () => screen.match(/(?<=\(request )\w+/g)!.at(-1)!);

  async function reloadCount() {
    const { text } = await request(`http://127.0.0.1:${adminPort}/metrics`);
    return Number(/^a2a_gateway_reloads_total\{result="ok"\} (\d+)/m.exec(text)?.[1] ?? 0);
  }

  /** Resolves once a running gateway has applied what the command changed. */
  async function runGatewayCommand(args: string[]) {
    const reloadsBefore = serving && args[0] === 'caller' ? await reloadCount() : undefined;
    const { code, stdout, stderr } = await runCli(args, { cwd: here.folder });
    expect({ code, stderr }, stdout).toEqual({ code: 0, stderr: '' });
    if (args[0] === 'init') {
      writeFiles(here.folder, { 'gateway.yaml': moved(here.read('gateway.yaml')) });
      return moved(stdout);
    }
    if (reloadsBefore !== undefined) {
      await vi.waitUntil(async () => (await reloadCount()) > reloadsBefore, { timeout: 10_000, interval: 100 });
    }
    return stdout;
  }

  async function outputOf(line: string, lineCount: number) {
    const args = argumentsOf(moved(line));
    if (args?.[0] === 'serve') {
      serving = true;
      return (await here.serve(lineCount)).join('\n');
    }
    if (args) return runGatewayCommand(args);
    if (line.startsWith('export ')) variables.push(line);
    const printed = await shell(line);
    if (lineCount === 0) expect(printed, line).toBe('');
    return printed.replace(/[ \r]+$/gm, '');
  }

  /** Runs a command, and checks that it prints the lines that the page shows. */
  async function type({ line, shown }: Command) {
    const printed = await outputOf(filledIn(line), shown.length);
    expect(printed, line).toMatch(patternOf(shown.map(moved)));
    screen += printed;
    return printed;
  }

  function saveFilesOf(page: string) {
    for (const { name, text } of filesOf(page)) writeFiles(here.folder, { [name]: moved(text) });
  }

  async function follow(page: string) {
    saveFilesOf(page);
    for (const command of commandsOf(page)) await type(command);
  }

  return { ...here, moved, shell, type, saveFilesOf, follow };
}
