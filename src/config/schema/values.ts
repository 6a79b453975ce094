import { isIP } from 'node:net';
import { z } from 'zod';
import { DAY, HOUR, MINUTE, SECOND } from '../../core/clock.ts';
import { placeholders } from '../placeholders.ts';

/** A schema for text that `read` parses. If `read` returns `undefined`, the error says what was `expected`. */
function parsed<T>(
  expected: string,
  placeholder: string,
  read: (text: string) => T | undefined,
  show: (input: string | number) => string = JSON.stringify,
): z.ZodType<T, string | number> {
  const text = z.union([z.string(), z.number()], { error: `expected ${expected}` });
  return text.register(placeholders, { text: placeholder }).transform((input, context) => {
    const value = read(String(input).trim());
    if (value === undefined) context.addIssue(`expected ${expected}, not ${show(input)}`);
    return value ?? z.NEVER;
  });
}

function scaled(text: string, units: Readonly<Record<string, number>>): number | undefined {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?) ?([a-z]*)$/.exec(text.toLowerCase()) ?? [];
  const scale = Object.hasOwn(units, unit) ? units[unit] : undefined;
  return amount === undefined || scale === undefined ? undefined : Math.round(Number(amount) * scale);
}

function parseDuration(text: string): number | undefined {
  return text === '0' ? 0 : scaled(text, { ms: 1, s: SECOND, m: MINUTE, h: HOUR, d: DAY });
}

/** In milliseconds. */
export const duration = parsed('a duration such as 250ms, 30s, 10m, 12h or 7d', '1s', parseDuration);

/** Node runs a timer at once if it is longer than 24.8 days. */
export const timeout = duration.refine((ms) => ms > 0 && ms <= 24 * DAY, 'expected a duration between 1ms and 24d');

export const size = parsed('a size such as 64KiB or 10MiB', '1', (text) => {
  const units = { '': 1, b: 1, kb: 1e3, mb: 1e6, gb: 1e9, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30 };
  return scaled(text, units) || undefined;
});

/** A whole number above zero. It may be text, as it is when it comes from the environment. */
export const count = parsed('a whole number above zero', '1', (text) =>
  /^[1-9]\d{0,14}$/.test(text) ? Number(text) : undefined,
);

const PERIODS = ['second', 'minute', 'hour', 'day', 'month'] as const;
export type Period = (typeof PERIODS)[number];

export interface Rate {
  readonly limit: number;
  readonly period: Period;
}

function parseRate(text: string): Rate | undefined {
  const [, limit, word] = /^(\d{1,15}) ?\/ ?([a-z]+?)s?$/.exec(text.toLowerCase()) ?? [];
  const period = PERIODS.find((candidate) => candidate === word);
  return period && { limit: Number(limit), period };
}

export const rate = parsed(`a whole number per ${PERIODS.join(', ')}, such as 60/minute`, '1/day', parseRate);

export interface Address {
  readonly host: string;
  readonly port: number;
}

export const address = parsed('host:port, such as 127.0.0.1:8443', 'unset.invalid:1', (text): Address | undefined => {
  const [, v6, name, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text) ?? [];
  const host = v6 ?? name;
  return host !== undefined && Number(port) < 65_536 ? { host, port: Number(port) } : undefined;
});

export const network = parsed('an address or a range, such as 10.0.0.0/8', '192.0.2.1', (text) => {
  const [ip = '', bits, ...rest] = text.split('/');
  const width = { 4: 32, 6: 128 }[isIP(ip)];
  if (width === undefined || rest.length > 0) return undefined;
  if (bits === undefined) return `${ip}/${width}`;
  return /^\d+$/.test(bits) && Number(bits) <= width ? text : undefined;
});

/** Not normalised, because an issuer's URL is compared exactly. */
export const httpUrl = z
  .string()
  .refine((text) => {
    const url = URL.canParse(text) ? new URL(text) : undefined;
    return /^https?:\/\/\S+$/i.test(text) && url !== undefined && url.username === '' && url.password === '';
  }, 'expected an http:// or https:// URL with no user name or password')
  .register(placeholders, { text: 'https://unset.invalid' })
  .meta({ title: 'URL' });

/** Milliseconds since the epoch. */
export const instant = parsed(
  'a date or a time with its zone, such as 2027-01-31 or 2027-01-31T12:00:00Z',
  '2000-01-01',
  (text) =>
    z.union([z.iso.date(), z.iso.datetime({ offset: true })]).safeParse(text).success ? Date.parse(text) : undefined,
);

/** The name of an agent, org, caller or issuer. It is safe in paths, headers and metric labels without escaping. */
export const name = z
  .string()
  .regex(/^[a-z\d][\w.-]{0,63}$/i, 'expected a name of up to 64 letters, digits, dots, dashes and underscores');

export const headerName = z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'expected an HTTP header name');

export const headerValue = z.string().regex(/^[ -~]+$/, 'expected one line of printable ASCII');

export const scope = z.string().regex(/^[!#-[\]-~]+$/, 'expected one scope, with no spaces or quotes');

/** The error does not show the value, because users often paste the secret itself here by mistake. */
export const sha256Hex = parsed(
  'a SHA-256 hash as 64 hex digits',
  '0'.repeat(64),
  (text) => {
    const hex = text.replaceAll(':', '').toLowerCase();
    return /^[\da-f]{64}$/.test(hex) ? hex : undefined;
  },
  (input) => `these ${String(input).length} characters`,
);

/** A path, relative to the config file. Resolve it with `Config.resolve`. */
export const file = z.string().min(1, 'expected a path').meta({ title: 'path' });

/** The settings of a TLS client. */
export const clientTls = z
  .strictObject({
    ca: file.optional().describe("PEM certificates to trust for this server, instead of the system's."),
    cert: file.optional().describe('A client certificate to present to the server.'),
    key: file.optional().describe('Its private key.'),
  })
  .refine((tls) => (tls.cert === undefined) === (tls.key === undefined), 'expected cert and key together');

/** A list, which may be written as its only item. */
export function list<T extends z.ZodType>(item: T): z.ZodType<z.output<T>[], z.input<T> | z.input<T>[]> {
  return z.union([z.array(item), item.transform((only) => [only])]);
}
