import type { Endpoint } from '../a2a/card.ts';
import type { Binding, Version } from '../a2a/operations.ts';
import type { JsonObject } from '../core/json.ts';
import { quote } from '../core/refusal.ts';
import { field, listOf, plainWord, textField } from './fields.ts';
import {
  type CardContext,
  grpcAddress,
  isHttpUrl,
  parseAddress,
  publicBase,
  upstreamPath,
  withoutTrailingSlash,
} from './urls.ts';

/** An interface as the card lists it, before its binding or URL is known to be usable. */
interface ListedInterface extends Pick<Endpoint, 'version' | 'tenant'> {
  readonly url: string;
  readonly binding: string;
}

const BINDINGS = new Map<string, Binding>([
  ['jsonrpc', 'jsonrpc'],
  ['jsonrpc2', 'jsonrpc'],
  ['jsonrpc20', 'jsonrpc'],
  ['httpjson', 'rest'],
  ['rest', 'rest'],
  ['grpc', 'grpc'],
]);

/** The version comes from the field that lists the interface, because the top-level one is often wrong. */
export function listedInterfaces(card: JsonObject): ListedInterface[] {
  const read = (entry: unknown, version: Version): ListedInterface[] => {
    const url = textField(entry, 'url');
    const binding = textField(entry, 'protocolBinding', 'transport') ?? 'JSONRPC';
    return url === undefined ? [] : [{ url: url.trim(), binding, version, tenant: textField(entry, 'tenant') }];
  };
  const main = { url: card.url, transport: field(card, 'preferredTransport') };
  return [
    ...listOf(field(card, 'supportedInterfaces')).flatMap((entry) =>
      read(entry, /^v?0\./.test(textField(entry, 'protocolVersion') ?? '') ? '0.3' : '1.0'),
    ),
    ...[main, ...listOf(field(card, 'additionalInterfaces'))].flatMap((entry) => read(entry, '0.3')),
  ];
}

/** The first endpoint of each dialect. Only paths and gRPC ports are taken: the origin is always the operator's. */
export function parseEndpoints(card: JsonObject, context: CardContext): Endpoint[] {
  const listed = listedInterfaces(card);
  if (listed.length === 0) {
    const version = field(card, 'supportedInterfaces') === undefined ? '0.3' : '1.0';
    return [{ binding: 'jsonrpc', version, path: upstreamPath(context) }];
  }
  const endpoints = new Map<string, Endpoint>();
  for (const endpoint of listed.flatMap((entry) => toEndpoint(entry, context) ?? [])) {
    const dialect = `${endpoint.binding} ${endpoint.version}`;
    if (!endpoints.has(dialect)) endpoints.set(dialect, endpoint);
  }
  if (endpoints.size === 0) {
    const found = listed.slice(0, 5).map(({ binding, url }) => `${quote(binding)} at ${quote(url)}`);
    throw new Error(`the card has no JSONRPC, HTTP+JSON or GRPC endpoint; it lists ${found.join(', ')}`);
  }
  return [...endpoints.values()];
}

function toEndpoint({ url, version, tenant, ...listed }: ListedInterface, context: CardContext): Endpoint | undefined {
  const binding = BINDINGS.get(plainWord(listed.binding));
  if (binding === undefined) return undefined;
  // A 0.3 request has no place for a tenant.
  const dialect = { binding, version, ...(tenant !== undefined && version === '1.0' && { tenant }) };
  if (binding === 'grpc') {
    const port = url === grpcAddress(context) ? undefined : parseAddress(url)?.port;
    return { ...dialect, path: '', ...(port && { port: Number(port) }) };
  }
  const path = pathAtUpstream(url, context);
  return path === undefined ? undefined : { ...dialect, path: binding === 'rest' ? withoutTrailingSlash(path) : path };
}

function pathAtUpstream(text: string, context: CardContext): string | undefined {
  if (!isHttpUrl(text) && /^[a-z][a-z\d+.-]*:\/\//i.test(text)) return undefined;
  const url = parseAddress(text.startsWith('/') ? `agent.invalid${text}` : text);
  // A path that begins with two slashes names another host to anything that resolves it as a URL.
  return url && (publicUrlToUpstreamPath(url, context) ?? url.pathname).replace(/^\/+/, '/');
}

/** An agent may advertise the gateway's public URL. This maps such a URL to the matching path at the upstream. */
function publicUrlToUpstreamPath(url: URL, context: CardContext): string | undefined {
  const configuredPath = upstreamPath(context);
  const basePath = withoutTrailingSlash(configuredPath);
  for (const text of [publicBase(context, false), publicBase(context, true), context.config.publicUrl]) {
    const base = new URL(text);
    const prefix = withoutTrailingSlash(base.pathname);
    if (base.host !== url.host || !`${url.pathname}/`.startsWith(`${prefix}/`)) continue;
    const rest = url.pathname.slice(prefix.length);
    if (rest === '') return configuredPath;
    return `${rest}/`.startsWith(`${basePath}/`) ? rest : basePath + rest;
  }
  return undefined;
}
