import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Config } from '../../config/config.ts';
import { type Draft, loadSettings, validate } from './draft.ts';
import { type FileWrite, readIfThere, withLock, writeAll } from './files.ts';
import { YamlEditor } from './yaml-editor.ts';

export interface EditOptions {
  /** The change only removes access, so it is made even while other parts of the config are invalid. */
  readonly isRevocation?: boolean;
}

/** Edits to a config and the files around it, none of which is on disk yet. */
export class ConfigEdit {
  readonly config: Config;
  readonly draft: Draft;
  readonly #files: FileWrite[] = [];
  readonly #editors = new Map<string, { readonly editor: YamlEditor; readonly original: string | undefined }>();

  constructor(
    configFile: string,
    private readonly options: EditOptions = {},
  ) {
    ({ config: this.config, draft: this.draft } = loadSettings(configFile, { skipInvalid: options.isRevocation }));
    this.draft.requireSet('policies');
  }

  /** Files are written in the order in which they were first edited. `blank` is the initial text of a new file. */
  edit(file: string = this.config.file, blank = ''): YamlEditor {
    const path = resolve(file);
    const open = this.#editors.get(path);
    if (open) return open.editor;
    const original = readIfThere(path);
    const editor = new YamlEditor(file, original ?? blank);
    this.#editors.set(path, { editor, original });
    return editor;
  }

  /** These files are written before the edited ones, which may refer to them. */
  write(...files: readonly FileWrite[]): void {
    this.#files.push(...files);
  }

  /** Returns the problems that the config already had, with which a running gateway applies only revocations. */
  async commit(): Promise<string[]> {
    const edited = [...this.#editors].filter(([, { editor, original }]) => editor.text !== original);
    const writes = [...this.#files, ...edited.map(([path, { editor }]) => ({ path, content: editor.text }))];
    const problems = await validate(this.config.file, writes, this.options.isRevocation);
    const [raced] = edited.find(([path, { original }]) => readIfThere(path) !== original) ?? [];
    if (raced) throw new Error(`nothing was changed: something else wrote to ${raced} just now; try again`);
    writeAll(writes);
    return problems;
  }
}

export interface EditResult {
  /** Problems that the config had before the change, and still has. */
  readonly problems: readonly string[];
  readonly warnings?: readonly string[];
}

/** Makes a change, one command at a time, and writes it only if it breaks nothing. */
export async function changeConfig<T extends object>(
  configFile: string,
  make: (change: ConfigEdit) => T,
  options?: EditOptions,
): Promise<T & EditResult> {
  const run = async (): Promise<T & EditResult> => {
    const change = new ConfigEdit(configFile, options);
    const result = make(change);
    return { ...result, problems: await change.commit() };
  };
  // There is nothing to lock if the file is missing, and loading it says so.
  return existsSync(configFile) ? withLock(configFile, run) : run();
}
