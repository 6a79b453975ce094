import type { Document, Edit, RawValue } from '../a2a/document.ts';
import { FieldReader, FieldSet } from '../a2a/fields.ts';
import type { Path } from '../core/json.ts';
import { done, type Work } from '../core/work.ts';

/** The parameters of a request that has no body. */
export class QueryDocument implements Document {
  readonly value: Record<string, string> = Object.create(null);
  readonly repeated: Path[] = [];

  constructor(private readonly query: string) {
    for (const [key, value] of new URLSearchParams(query)) {
      if (key in this.value) this.repeated.push([key]);
      this.value[key] = value;
    }
  }

  edit(edits: readonly Edit[]): Work<Buffer> {
    const params = new URLSearchParams(this.query);
    for (const { path, value } of edits) if (typeof value !== 'object') params.set(String(path[0]), String(value));
    return done(Buffer.from(params.toString()));
  }

  slice(): Work<RawValue[]> {
    return done([]);
  }
}

const TENANT = new FieldSet('tenant');

/** Every tenant that a query names. Some agents let it override the one in the body. */
export function tenantsIn(query: string): string[] {
  if (!query) return [];
  const last = new FieldReader(new QueryDocument(query).value, TENANT, ['the query']).text('tenant');
  return last === undefined ? [] : new URLSearchParams(query).getAll('tenant').filter(Boolean);
}
