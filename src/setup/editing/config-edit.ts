import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Config } from '../../config/config.ts';
import { type Draft, loadSettings, validate } from './draft.ts';
import { type FileWrite, readIfThere, withLock, writeAll } from './files.ts';
import { YamlEditor } from './yaml-editor.ts';

/** Edits to a config and the files around it, none of which is on disk yet. */
export class ConfigEdit {
  readonly config: Config;
  readonly draft: Draft;
  readonly #files: FileWrite[] = [];
  readonly #editors = new Map<string, { readonly editor: YamlEditor; readonly was: string | undefined }>();

  constructor(configFile: string) {
    ({ config: this.config, draft: this.draft } = loadSettings(configFile));
    this.draft.requireSet('policies');
  }

  /** Files are written in the order in which they were first edited. `blank` begins one that does not exist. */
  edit(file: string = this.config.file, blank = ''): YamlEditor {
    const path = resolve(file);
    const open = this.#editors.get(path);
    if (open) return open.editor;
    const was = readIfThere(path);
    const editor = new YamlEditor(file, was ?? blank);
    this.#editors.set(path, { editor, was });
    return editor;
  }

  /** These go to disk before any edit, which may name them. */
  write(...files: readonly FileWrite[]): void {
    this.#files.push(...files);
  }

  /** Returns what was already wrong with the config, and so keeps a running gateway from taking the change. */
  async commit(): Promise<string[]> {
    const edited = [...this.#editors].filter(([, { editor, was }]) => editor.text !== was);
    const writes = [...this.#files, ...edited.map(([path, { editor }]) => ({ path, content: editor.text }))];
    const problems = await validate(this.config.file, writes);
    const [raced] = edited.find(([path, { was }]) => readIfThere(path) !== was) ?? [];
    if (raced) throw new Error(`nothing was changed: something else wrote to ${raced} just now; try again`);
    writeAll(writes);
    return problems;
  }
}

export interface Committed {
  /** Faults that the config had before, and still has. */
  readonly problems: readonly string[];
}

/** Makes a change, one command at a time, and writes it only if it breaks nothing. */
export async function changeConfig<T extends object>(
  configFile: string,
  make: (change: ConfigEdit) => T | Promise<T>,
): Promise<T & Committed> {
  const run = async (): Promise<T & Committed> => {
    const change = new ConfigEdit(configFile);
    const result = await make(change);
    return { ...result, problems: await change.commit() };
  };
  // There is nothing to lock if the file is missing, and loading it says so.
  return existsSync(configFile) ? withLock(configFile, run) : run();
}
