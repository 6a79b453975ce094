export interface Position {
  readonly file: string;
  readonly line: number;
  readonly column: number;
}

export interface Problem extends Position {
  /** What is wrong, and what would be right. */
  readonly message: string;
}

export function formatProblem({ file, line, column, message }: Problem): string {
  return `${file}:${line}:${column}: ${message}`;
}

export class ConfigError extends Error {
  constructor(readonly problems: readonly Problem[]) {
    super(problems.map(formatProblem).join('\n'));
  }
}

/** Collects the problems of all files, so that they are reported together. */
export class Problems {
  readonly errors: Problem[] = [];
  /**
   * Parts that do not work, such as one org's CA, or a deny for a caller that does not exist. They fail `check` and
   * `doctor`, but stop neither a start nor a reload.
   */
  readonly faults: Problem[] = [];
  /** Settings that are valid, but probably not intended. */
  readonly warnings: Problem[] = [];

  add(at: Position, message: string): void {
    this.errors.push({ ...at, message });
  }

  fault(at: Position, message: string): void {
    this.faults.push({ ...at, message });
  }

  warn(at: Position, message: string): void {
    this.warnings.push({ ...at, message });
  }

  throwIfAny(): void {
    if (this.errors.length > 0) throw this.toError();
  }

  /** It includes the faults, so that one report has all that must be corrected. */
  toError(): ConfigError {
    return new ConfigError(
      [...this.errors, ...this.faults].sort(
        (a, b) => a.file.localeCompare(b.file) || a.line - b.line || a.column - b.column,
      ),
    );
  }
}
