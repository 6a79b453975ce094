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
  /** Settings that are valid, but probably not intended. */
  readonly warnings: Problem[] = [];

  add(at: Position, message: string): void {
    this.errors.push({ ...at, message });
  }

  warn(at: Position, message: string): void {
    this.warnings.push({ ...at, message });
  }

  throwIfAny(): void {
    if (this.errors.length > 0) throw this.toError();
  }

  toError(): ConfigError {
    return new ConfigError(
      this.errors.toSorted((a, b) => a.file.localeCompare(b.file) || a.line - b.line || a.column - b.column),
    );
  }
}
