import { once } from 'node:events';
import { afterAll, expect, test } from 'vitest';
import { WebSocket, WebSocketServer } from 'ws';
import { startScriptedAgent } from '../support/agents/scripted.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { rpc, saying } from '../support/rpc.ts';
import { asking } from './entrance.ts';
import { because, refusalOf } from './wire-refusal.ts';

const UNLISTED = 'https://other.example';
const [user, leaving] = [callerWithKey('finance/ledger'), callerWithKey('finance/leaving')];
const agent = await startScriptedAgent();
const sockets = new WebSocketServer({ server: agent.server });
const routes = [{ path: '/live', action: 'send', websocket: true }];
const config = {
  agents: { sales: { upstream: agent.url, security: asking({ cookie: [] }), routes } },
  orgs: orgsOf([user, leaving]),
  cors: { origins: ['https://app.example'] },
};
const gateway = await startGateway({ config });
afterAll(async () => {
  sockets.close();
  await Promise.all([gateway.stop(), agent.stop()]);
});

const url = gateway.agentUrl('sales');
const cookieOf = ({ key }: typeof user) => ({ cookie: `session=${key}` });
const hello = rpc('SendMessage', saying('hi'), { ...cookieOf(user), origin: UNLISTED });

test.each(['text/plain', 'text/plain; application/json', 'application/x-www-form-urlencoded', 'multipart/form-data'])(
  'a page at an unlisted origin cannot send an A2A call as %s, which needs no preflight',
  async (type) => {
    const headers = { ...hello.headers, 'content-type': type };
    expect(await refusalOf(gateway, agent, url, { ...hello, headers })).toMatchObject(because('not_allowed', UNLISTED));
  },
);

test('a page at an unlisted origin cannot send an A2A call with no content type', async () => {
  const headers = { ...cookieOf(user), origin: UNLISTED };
  expect(await refusalOf(gateway, agent, url, { ...hello, headers })).toMatchObject(because('not_allowed', UNLISTED));
});

test('a page at an unlisted origin may read no reply, refusal or card', async () => {
  const headers = { origin: UNLISTED };
  const replies = [
    await request(url, hello),
    await request(url, rpc('SendMessage', saying('hi'), headers)),
    await request(`${url}.well-known/agent-card.json`, { headers }),
  ];
  expect(replies.map(({ status }) => status)).toEqual([200, 401, 200]);
  const names = replies.flatMap((reply) => Object.keys(reply.headers));
  expect(names.filter((name) => name.startsWith('access-control'))).toEqual([]);
});

test("revoking a caller closes its WebSocket, and nobody else's", async () => {
  sockets.on('connection', (socket) => socket.on('message', (data) => socket.send(data)));
  const open = async (caller: typeof user) => {
    const socket = new WebSocket(`${url}live`, { headers: cookieOf(caller) });
    await once(socket, 'open');
    return socket;
  };
  const [kept, revoked] = [await open(user), await open(leaving)];
  const closed = once(revoked, 'close');
  await gateway.reload({ config: { ...config, orgs: orgsOf([user]) } });
  await closed;
  kept.send('still open');
  expect(String((await once(kept, 'message'))[0])).toBe('still open');
  kept.terminate();
});
