import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';
import type { HttpGet } from '../../src/cards/fetch.ts';
import { parseCard } from '../../src/cards/parse.ts';
import { type CardView, publishCard } from '../../src/cards/publish.ts';
import { configFrom } from '../support/config.ts';

export const PUBLIC = 'https://gw.example/agents/sales';
export const AGENT = 'http://sales.internal:9999';
export const BUILTIN = { name: 'builtin', tokenUrl: 'https://gw.example/oauth/token' };

export const SCHEMES = {
  key: { type: 'apiKey', in: 'header', name: 'X-Key' },
  token: { type: 'http', scheme: 'bearer' },
  oauth: { type: 'oauth2', flows: { clientCredentials: { tokenUrl: 'https://idp.agent.example/token', scopes: {} } } },
  cert: { type: 'mutualTLS' },
  basic: { type: 'http', scheme: 'basic' },
};

export function cardWith(fields: Record<string, unknown> = {}): Record<string, unknown> {
  return { name: 'Sales', version: '1.0.0', url: `${AGENT}/a2a`, skills: [{ id: 'price', name: 'Price' }], ...fields };
}

export function secured(security: unknown, fields: Record<string, unknown> = {}) {
  return cardWith({ securitySchemes: SCHEMES, security, ...fields });
}

export function interfaces(...rows: [binding: string, version: string, url?: string][]) {
  return rows.map(([protocolBinding, protocolVersion, url = `${AGENT}/a2a`]) => ({
    url,
    protocolBinding,
    protocolVersion,
  }));
}

export interface Setup {
  agent?: object;
  gateway?: object;
  policy?: object;
  files?: Record<string, unknown>;
}

export function setUp({ agent, gateway, policy, files }: Setup = {}) {
  const settings = { publicUrl: 'https://gw.example', agents: { sales: { upstream: AGENT, ...agent } }, ...gateway };
  return { ...configFrom(settings, policy, files), agent: 'sales' };
}

export async function publish(source: Record<string, unknown>, setup: Setup = {}, view: Partial<CardView> = {}) {
  const context = setUp(setup);
  const card = view.card ?? parseCard(source, context);
  const defaults = { issuers: [], skills: undefined, viaHost: false, legacy: false, key: undefined };
  const { body, etag } = await publishCard(source, { ...context, ...defaults, card, ...view });
  return { json: JSON.parse(body.toString()), text: body.toString(), etag };
}

/** A loopback server that lasts as long as the test, and a way to GET from it. */
export async function listen(handler: RequestListener) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const get: HttpGet = async (path, headers) => {
    const response = await fetch(new URL(path, url), { headers, redirect: 'manual' });
    return { status: response.status, body: Buffer.from(await response.arrayBuffer()) };
  };
  return { url, get };
}
