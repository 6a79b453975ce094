import { hash, randomBytes, randomUUID, timingSafeEqual } from 'node:crypto';
import { existsSync, linkSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer, type IncomingMessage, type Server } from 'node:http';
import { dirname } from 'node:path';
import { ACTIONS } from '../a2a/operations.ts';
import { UnreviewedCardError } from '../cards/watcher.ts';
import { adminTokenFile, type Config } from '../config/config.ts';
import { ANONYMOUS } from '../core/caller.ts';
import { asRefusal, quote, REASONS, Refusal } from '../core/refusal.ts';
import type { Gateway } from '../gateway/gateway.ts';
import type { LimitQuery } from '../quota/limit-report.ts';
import type { Dimension } from '../quota/usage.ts';
import type { ReloadOutcome } from './reloader.ts';
import { statusOf, storeProblem } from './status.ts';

type Reply = readonly [status: number, type: string, body: string];

const text = (status: number, body: string): Reply => [status, 'text/plain; charset=utf-8', `${body}\n`];
const json = (value: unknown, status = 200): Reply => [status, 'application/json', JSON.stringify(value)];
const digest = (value: string): Buffer => hash('sha256', value, 'buffer');

/** The admin port: metrics and probes for anyone who can reach it, and the rest for the holder of the token. */
export class AdminServer {
  readonly server: Server;
  /** Cleared as soon as the gateway is told to stop. */
  accepting = true;
  lastReload: ReloadOutcome = { applied: true, revocationsApplied: true, problems: [], needsRestart: [] };
  #token: Buffer = randomBytes(32);

  constructor(private readonly gateway: Gateway) {
    this.server = createServer({ headersTimeout: 10_000, requestTimeout: 30_000 }, (request, response) => {
      void this.#handle(request)
        .catch((error: unknown) => {
          if (error instanceof UnreviewedCardError) return json({ error: error.message }, 409);
          const { reason, message, options } = asRefusal(error);
          return json({ error: options.detail ? `${message} (${options.detail})` : message }, REASONS[reason].http);
        })
        .then(([status, type, body]) =>
          response.writeHead(status, { 'content-type': type, 'cache-control': 'no-store' }).end(body),
        );
    });
    this.server.maxConnections = 64;
  }

  /** If the token cannot be read, it throws, and no token is accepted. */
  configure(config: Config): void {
    this.#token = randomBytes(32);
    this.#token = digest(readOrCreateToken(config));
  }

  async #handle(request: IncomingMessage): Promise<Reply> {
    const { method, url = '', headers } = request;
    const { metrics } = this.gateway.services;
    const { pathname: path = '', searchParams = new URLSearchParams() } = URL.parse(`http://admin${url}`) ?? {};
    if (path === '/healthz') return text(200, 'ok');
    if (path === '/readyz') return this.#readiness();
    if (path === '/metrics') return [200, metrics.contentType, await metrics.render(scraperOf(request))];

    const given = /^bearer +(.*)$/i.exec(headers.authorization ?? '')?.[1] ?? '';
    if (!timingSafeEqual(digest(given), this.#token)) return json({ error: 'this needs the admin token' }, 401);
    return json(await this.#route(`${method} ${path}`, searchParams));
  }

  /** Does not check agents or issuers: a replica that cannot reach one can still serve the others. */
  async #readiness(): Promise<Reply> {
    if (!this.accepting) return text(503, 'shutting down');
    // All replicas share Redis. If all were unready, callers would get a refused connection instead of a clear 503.
    if (this.gateway.snapshot.config.redis) return text(200, 'ok');
    return (await storeProblem(this.gateway)) ? text(503, 'the store takes no writes') : text(200, 'ok');
  }

  async #route(request: string, query: URLSearchParams): Promise<unknown> {
    const { services, agents, snapshot } = this.gateway;
    if (request === 'GET /status') {
      const { applied: reloadApplied, problems: reloadProblems, ...reload } = this.lastReload;
      return { ...(await statusOf(this.gateway)), reloadApplied, reloadProblems, ...reload };
    }
    if (request === 'GET /usage') {
      const by = (query.get('by') ?? 'org').split(',').filter(Boolean) as Dimension[];
      return snapshot.quotas.usage(query.get('month') || undefined, by);
    }
    if (request === 'GET /limits') return snapshot.quotas.preview(readLimitQuery(query, snapshot.config));

    const id = /^GET \/calls\/([^/]+)$/.exec(request)?.[1];
    if (id !== undefined) {
      const call = services.audit.recent(id);
      if (call) return call;
      const where = 'it remembers only its own recent calls, so try another replica or the audit log';
      throw new Refusal('unknown_route', `this gateway knows no request ${quote(id)}; ${where}`);
    }

    const [, differs, accepts] = /^(?:GET \/cards\/([^/]+)\/diff|POST \/cards\/([^/]+)\/accept)$/.exec(request) ?? [];
    const agent = differs ?? accepts;
    if (agent === undefined) throw new Refusal('unknown_route', `nothing is served at ${quote(request)}`);
    const watcher = agents.get(agent)?.cardWatcher;
    if (!watcher) throw noSuchAgent(agent);
    return differs ? watcher.diff() : watcher.accept(query.get('digest') ?? undefined);
  }
}

function readLimitQuery(query: URLSearchParams, { registry, agents }: Config): LimitQuery {
  const [caller, agent] = [query.get('caller') ?? '', query.get('agent') ?? ''];
  const action = ACTIONS.find((known) => known === (query.get('action') ?? 'send'));
  if (!action) throw new Refusal('invalid_request', `action must be one of ${ACTIONS.join(', ')}`);
  if (caller !== ANONYMOUS.id && !registry.caller(caller)) {
    throw new Refusal('unknown_route', `the running gateway has no caller named ${quote(caller)}`);
  }
  if (!Object.hasOwn(agents, agent)) throw noSuchAgent(agent);
  return { caller, agent, action, skill: query.get('skill') || undefined };
}

function noSuchAgent(agent: string): Refusal {
  return new Refusal('unknown_route', `the running gateway has no agent named ${quote(agent)}`);
}

/** Identifies a Prometheus server, or another scraper that sends its timeout header. */
function scraperOf({ headers, socket }: IncomingMessage): string | undefined {
  const timeout = headers['x-prometheus-scrape-timeout-seconds'];
  return timeout === undefined ? undefined : JSON.stringify([socket.remoteAddress, headers['user-agent'], timeout]);
}

function readOrCreateToken(config: Config): string {
  if (config.admin.token !== undefined) return config.admin.token;
  const file = adminTokenFile(config);
  if (!existsSync(file)) {
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    const temporary = `${file}.${randomUUID()}`;
    writeFileSync(temporary, `${randomBytes(32).toString('base64url')}\n`, { mode: 0o600, flush: true });
    try {
      // Unlike a rename, this fails if another replica that shares the folder was first.
      linkSync(temporary, file);
    } catch (error) {
      if (!existsSync(file)) throw error;
    } finally {
      rmSync(temporary);
    }
  }
  const token = readFileSync(file, 'utf8').trim();
  if (token.length < 16) throw new Error(`${file} holds no token; delete it, and a new one is made`);
  return token;
}
