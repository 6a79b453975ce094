import type { Endpoint } from '../../a2a/card.ts';
import { withQuery } from '../../bindings/binding.ts';
import { type CredentialChoice, placeKey } from '../agents/credential-choice.ts';
import { sampleSend } from '../agents/sample-call.ts';
import type { Secrets } from './credentials.ts';

/** Everything that goes into a caller's first message. */
export interface Example {
  /** The agent's public URL, under which its card is. */
  readonly agentUrl: string;
  readonly endpointUrl: string;
  readonly endpoint: Endpoint;
  readonly tokenUrl: string;
  /** The CA that clients must trust, unless the system does. */
  readonly ca: string | undefined;
  readonly caller: string;
  readonly secrets: Secrets;
  readonly credentials: CredentialChoice;
  readonly skill: string | undefined;
  readonly text: string;
}

export function shellQuote(word: string): string {
  return /^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`;
}

function headersAndQueryOf({ credentials, secrets, skill }: Example): ReturnType<typeof placeKey> {
  const { headers, query } = placeKey(credentials.keyIn, secrets.key ?? '');
  return { headers: { ...headers, ...(skill !== undefined && { 'X-A2A-Skill': skill }) }, query };
}

function tokenForm({ caller, secrets, credentials }: Example): Record<string, string> {
  const secret = credentials.tokenBy === 'oauth' && { client_secret: secrets.clientSecret ?? '' };
  return { grant_type: 'client_credentials', client_id: caller, ...secret };
}

/** Shell commands that send one message. */
export function curlSnippet(example: Example): string {
  const { ca, credentials, secrets } = example;
  const line = (...words: readonly string[]): string => words.map(shellQuote).join(' ');
  const trust = ca ? [line('--cacert', ca)] : [];
  const certificate = credentials.certificate ? secrets.certificate : undefined;
  // To curl, a colon in this argument begins a password.
  const identity = certificate
    ? [line('--cert', certificate.cert.replace(/[:\\]/g, '\\$&'), '--key', certificate.key)]
    : [];
  const curl = (url: string, ...lines: readonly string[]): string =>
    [line('curl', url.includes('[') ? '-gsS' : '-sS', url), ...trust, ...identity, ...lines].join(' \\\n  ');

  const call = sampleSend(example.endpointUrl, example.endpoint, example.text);
  const { headers, query } = headersAndQueryOf(example);
  const send = curl(
    withQuery(call.url, query),
    ...(credentials.tokenBy ? ['-H "Authorization: Bearer $TOKEN"'] : []),
    ...Object.entries({ ...headers, ...call.headers }).map(([name, value]) => line('-H', `${name}: ${value}`)),
    line('-d', call.body ?? ''),
  );
  if (!credentials.tokenBy) return send;
  const form = line('-d', new URLSearchParams(tokenForm(example)).toString());
  return `TOKEN=$(${curl(example.tokenUrl, form, String.raw`| sed 's/.*"access_token":"\([^"]*\)".*/\1/'`)})\n${send}`;
}

export interface SdkSnippet {
  readonly install: string;
  /** A shell command that runs a short program. */
  readonly command: string;
}

/** The same message, sent with the official JavaScript SDK. There is none for A2A 0.1. */
export function sdkSnippet(example: Example): SdkSnippet | undefined {
  const { ca, endpoint, credentials, secrets } = example;
  if (endpoint.version === '0.1') return undefined;
  const js = (value: unknown): string => JSON.stringify(value);
  const when = (condition: unknown, ...lines: readonly string[]): readonly string[] => (condition ? lines : []);
  const certificate = credentials.certificate ? secrets.certificate : undefined;
  const dispatcher = certificate ? ', dispatcher' : '';
  const transport = endpoint.binding === 'rest' ? 'RestTransportFactory' : 'JsonRpcTransportFactory';
  const { headers, query } = headersAndQueryOf(example);

  const program = [
    ...when(certificate, "import { readFileSync } from 'node:fs';", "import { Agent, fetch } from 'undici';"),
    "import { SendMessageRequest } from '@a2a-js/sdk';",
    `import { ClientFactory, DefaultAgentCardResolver, ${transport} } from '@a2a-js/sdk/client';`,
    ...when(
      certificate,
      `const cert = readFileSync(${js(certificate?.cert)});`,
      `const key = readFileSync(${js(certificate?.key)});`,
      'const dispatcher = new Agent({ connect: { cert, key } });',
    ),
    `const headers = ${js(headers)};`,
    ...when(
      credentials.tokenBy,
      `const body = new URLSearchParams(${js(tokenForm(example))});`,
      `const grant = await fetch(${js(example.tokenUrl)}, { method: 'POST', body${dispatcher} });`,
      "headers.Authorization = 'Bearer ' + (await grant.json()).access_token;",
    ),
    `const fetchImpl = (url, init) => fetch(url${query && ` + ${js(`?${query}`)}`}, ` +
      `{ ...init, headers: { ...init?.headers, ...headers }${dispatcher} });`,
    `const options = { fetchImpl${endpoint.version === '1.0' ? '' : ', legacyCompat: { enabled: true }'} };`,
    'const client = await new ClientFactory({',
    `  transports: [new ${transport}(options)],`,
    '  cardResolver: new DefaultAgentCardResolver(options),',
    `}).createFromUrl(${js(example.agentUrl)});`,
    `const message = { messageId: crypto.randomUUID(), role: 'ROLE_USER', parts: [{ text: ${js(example.text)} }] };`,
    'console.log(JSON.stringify(await client.sendMessage(SendMessageRequest.fromJSON({ message }))));',
  ];
  const trust = ca ? `NODE_EXTRA_CA_CERTS=${shellQuote(ca)} ` : '';
  return {
    install: `npm install @a2a-js/sdk@1${certificate ? ' undici@7' : ''}`,
    command: [`${trust}node --input-type=module <<'EOF'`, ...program, 'EOF'].join('\n'),
  };
}
