import { withQuery } from '../../bindings/binding.ts';
import { type Framing, opaqueFraming } from '../../bindings/framing.ts';
import type { RouteConfig } from '../../config/schema/agent.ts';
import { SECOND } from '../../core/clock.ts';
import { Refusal } from '../../core/refusal.ts';
import { authorize } from '../../policy/authorize.ts';
import { isOwned } from '../../tasks/files.ts';
import type { OwnerRecord } from '../../tasks/owners.ts';
import { upgrade } from '../../upstream/websocket.ts';
import type { Context } from '../context.ts';
import { type Inspector, Relay } from '../forwarding/relay.ts';
import { ABANDONED, type Inbound } from '../http/request.ts';
import { requireFile } from '../owned-files.ts';
import type { Agent } from '../snapshot.ts';
import { Visitor } from '../steps/authenticate.ts';
import { closeTicket, reserve, showTicket } from '../steps/reserve.ts';
import { addIdentity, forwardedHeaders, forwardedQuery } from '../steps/rewrite.ts';
import { readRouteBody, refuseA2aPath } from '../targets/declared-route.ts';

/** Serves a path that the operator declared in `routes:`. */
export async function callRoute(
  inbound: Inbound,
  agent: Agent,
  route: RouteConfig,
  path: string,
  context: Context,
): Promise<void> {
  refuseA2aPath(agent, path);
  const target = withQuery(path, forwardedQuery(inbound, agent));
  const { action } = route;
  if (!action) {
    const publicCall = new RouteCall(inbound, agent, target, forwardedHeaders(inbound, agent), context);
    return publicCall.run(await readRouteBody(inbound, agent));
  }

  const visitor = await Visitor.identify(inbound, agent.admission, context);
  const passage = { inbound, agent, visitor, context };
  visitor.requireGrant(agent, action, context);
  const { rule, shadowed } = authorize(context.snapshot.policy, visitor, {
    agent: agent.name,
    skills: agent.card.skills,
    action,
  });
  Object.assign(inbound.record, { rule, shadowed });
  const file = isOwned(route, target) ? await requireFile(passage, target, 'unknown_route') : undefined;
  const body = await readRouteBody(inbound, agent);

  const headers = await addIdentity(forwardedHeaders(inbound, agent), visitor.principal, agent, undefined, context);
  const grounds = { action, skill: undefined, reach: action === 'send' ? ('own' as const) : undefined };
  const call = new RouteCall(inbound, agent, target, headers, context, () =>
    visitor.objection(agent.name, grounds, context),
  );
  const stream = inbound.arrival.upgrade !== undefined;
  const ticket = await reserve(passage, {
    skill: file?.skill,
    message: action === 'send',
    stream,
    startsTask: false,
    taskId: undefined,
  });
  showTicket(inbound, ticket);
  try {
    await call.run(body, file);
  } finally {
    await closeTicket(context, ticket, call.sent);
  }
}

/** Passes a route's reply on unread, or joins a WebSocket to the agent. */
class RouteCall implements Inspector {
  readonly agent: string;
  readonly streams = true;
  readonly wait = 'reply';
  readonly #relay: Relay;
  #tunnelled = false;

  constructor(
    private readonly inbound: Inbound,
    private readonly served: Agent,
    private readonly path: string,
    private readonly headers: string[],
    context: Context,
    private readonly recheck?: () => Refusal | undefined,
  ) {
    this.agent = served.name;
    this.#relay = new Relay(inbound, this, context.metrics);
  }

  get sent(): boolean {
    return this.#tunnelled || this.#relay.sent;
  }

  run(body: Buffer | null, file?: OwnerRecord): Promise<void> {
    const { inbound, path, headers } = this;
    if (inbound.arrival.upgrade) return this.#tunnel(inbound.arrival.upgrade);
    // What an agent serves must not run as a page of the gateway's own origin.
    inbound.reply.always.push('x-content-type-options', 'nosniff', 'content-security-policy', 'sandbox');
    const upstream = this.served.link.upstreamFor(file?.skill);
    return this.#relay.run(upstream, { method: inbound.method, path, headers, body, instance: file?.instance });
  }

  framing(status: number, contentType: string): Framing {
    const isErrorPage =
      status >= 400 && (contentType.startsWith('text/html') || (status >= 500 && !contentType.includes('json')));
    if (isErrorPage && status === 404) throw new Refusal('unknown_route', `${this.agent} has no such file`);
    if (isErrorPage || (status >= 300 && status < 400 && status !== 304))
      throw new Error('it is an error page or a redirect');
    return opaqueFraming;
  }

  inspect(): undefined {}

  objection(fully: boolean): Refusal | undefined {
    return fully ? this.recheck?.() : undefined;
  }

  async #tunnel({ socket, head }: NonNullable<Inbound['arrival']['upgrade']>): Promise<void> {
    const { inbound, path, headers } = this;
    const tunnel = await upgrade(this.served.link.main, inbound.arrival.request, socket, head, { path, headers });
    this.#tunnelled = true;
    inbound.record.status = 101;
    let askedAt = performance.now();
    const interrupt = (cause: unknown): void => {
      if (cause !== ABANDONED) inbound.record.refusal = cause as Refusal;
      tunnel.end();
    };
    const tick = (now: number): void => {
      if (now - askedAt < SECOND) return;
      askedAt = now;
      const objection = this.objection(true);
      if (objection) interrupt(objection);
    };
    inbound.phase = { tick, interrupt };
    await tunnel.closed;
  }
}
