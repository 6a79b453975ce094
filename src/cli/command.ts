/** What the user typed. `Options` are the command's own, in camel case. */
export interface Invocation<Options = object> {
  /** Positional arguments, in order. Optional ones that were left out are absent. */
  readonly args: readonly string[];
  readonly options: Options;
  readonly configFile: string;
}

/** A command's result. Commands never print, so that every one of them has `--json` and the same exit codes. */
export interface CommandResult {
  readonly text: string;
  readonly json: object;
  /** Written to standard error. */
  readonly warnings?: readonly string[];
  /** Exit with 1. A command that has nothing to report throws an Error instead. */
  readonly failed?: boolean;
}

export type CommandHandler<Options> = (invocation: Invocation<Options>) => CommandResult | Promise<CommandResult>;
