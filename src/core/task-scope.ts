/** Whose tasks a rule gives access to, from the narrowest: the caller's own, those of its org, or anyone's. */
export const TASK_SCOPES = ['own', 'org', 'any'] as const;
export type TaskScope = (typeof TASK_SCOPES)[number];

export function scopeCovers(granted: TaskScope | undefined, needed: TaskScope): boolean {
  return granted !== undefined && TASK_SCOPES.indexOf(granted) >= TASK_SCOPES.indexOf(needed);
}
