type Write = (fields: object, message: string) => void;

/** The operator's log. Fields must never contain a credential or message text. */
export interface Log {
  readonly info: Write;
  readonly warn: Write;
  readonly error: Write;
}
