import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, onTestFinished } from 'vitest';
import { parse } from 'yaml';
import { folderWith } from '../support/config.ts';
import { runCli } from '../support/gateway.ts';

/** A user's folder, and the commands that they would type in it. */
export function workspace(files: Record<string, unknown> = {}, folder = folderWith(files)) {
  const read = (path: string) => readFileSync(resolve(folder, path), 'utf8');
  const run = (line: string, ...more: string[]) => runCli([...line.split(' '), ...more], { cwd: folder });
  return {
    folder,
    read,
    run,
    yaml: (path = 'gateway.yaml') => parse(read(path)),

    /** The JSON of a command that must succeed. */
    async ok(line: string, ...more: string[]) {
      const { code, stderr, json } = await run(line, ...more, '--json');
      expect(code, stderr).toBe(0);
      return json;
    },

    /** The error output of a command that must fail and leave every file as it was. */
    async refused(line: string, ...more: string[]) {
      const before = contentsOf(folder);
      const { code, stderr } = await run(line, ...more);
      expect(code).toBe(1);
      expect(stderr).not.toMatch(/^\s+at /m);
      expect(contentsOf(folder)).toEqual(before);
      return stderr;
    },

    /** Starts the gateway for the rest of the test, and resolves with the first lines that it prints. */
    async serve(lineCount: number) {
      const child = spawn(process.execPath, [process.env.A2A_GATEWAY_BIN!, 'serve'], { cwd: folder });
      const exited = once(child, 'exit');
      onTestFinished(async () => {
        child.kill('SIGKILL');
        await exited;
      });
      let log = '';
      child.stderr.on('data', (chunk) => (log += chunk));
      const lines: string[] = [];
      const printed = new Promise<string[]>((done) =>
        createInterface(child.stdout).on('line', (line) => lines.push(line) === lineCount && done([...lines])),
      );
      return Promise.race([printed, exited.then(() => [`it ended: ${log}`])]);
    },
  };
}

function contentsOf(folder: string) {
  return readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .map((path) => [path, readFileSync(path, 'latin1')]);
}

/** Pastes printed commands into a shell, in a project that has the SDK installed. */
export function paste(commands: string) {
  const project = folderWith();
  symlinkSync(resolve('node_modules'), join(project, 'node_modules'));
  return new Promise<string>((done) =>
    execFile('sh', ['-c', commands], { cwd: project, timeout: 20_000 }, (_, stdout, stderr) => done(stdout + stderr)),
  );
}
