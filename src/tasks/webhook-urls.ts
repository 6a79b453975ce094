import { Refusal } from '../core/refusal.ts';

const MAX_LENGTH = 2048;

/** Encodings that some servers decode into `..` or a separator, after the gateway has checked the path. */
const HIDDEN_TRAVERSAL = /%(2f|5c|25|00)|\/(\.|%2e){2};/i;

/** A caller's webhook URL in normal form. No message repeats it, since its path or query may be a secret. */
export function parseWebhookUrl(text: string): URL {
  const url = text.length <= MAX_LENGTH && URL.canParse(text) ? new URL(text) : undefined;
  if (url === undefined || !/^https?:$/.test(url.protocol) || url.username !== '' || url.password !== '') {
    const rule = `an https URL of up to ${MAX_LENGTH} characters, with no user name or password`;
    throw new Refusal('webhook_not_allowed', `a webhook must be ${rule}`);
  }
  url.hash = '';
  return url;
}

/** Whether `url` has the entry's origin, lies at or below its path, and carries any query parameters it names. */
export function webhookEntryCovers(entry: URL, url: URL): boolean {
  const folder = entry.pathname.replace(/\/$/, '');
  if (url.origin !== entry.origin || !`${url.pathname}/`.startsWith(`${folder}/`)) return false;
  if (folder !== '' && HIDDEN_TRAVERSAL.test(url.pathname.slice(folder.length))) return false;
  const values = ({ searchParams }: URL, name: string): string => JSON.stringify(searchParams.getAll(name));
  return [...entry.searchParams.keys()].every((name) => values(url, name) === values(entry, name));
}

/** A hint on which part of a URL keeps it from matching the list. */
export function hintFor(url: URL, entries: readonly URL[]): string {
  if (entries.some(({ origin }) => origin === url.origin)) return '; the host is listed, but not this path or query';
  return url.protocol === 'http:' ? '; use https' : '';
}
