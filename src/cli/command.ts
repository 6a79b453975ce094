/** What the user typed. `Options` are the command's own, in camel case. */
interface Invocation<Options> {
  /** Positional arguments, in order. Optional ones that were left out are absent. */
  readonly args: readonly string[];
  readonly options: Options;
  readonly configFile: string;
}

/** A command's result. Commands never print, so that every one of them has `--json` and the same exit codes. */
interface CommandResult {
  readonly text: string;
  readonly json: object;
  /** Written to standard error. */
  readonly warnings?: readonly string[];
  /** Exit with 1. A command with no result to print throws an Error instead. */
  readonly failed?: boolean;
}

export type CommandHandler<Options = object> = (invocation: Invocation<Options>) => Promise<CommandResult>;
