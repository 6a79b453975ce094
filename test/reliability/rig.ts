import { once } from 'node:events';
import http2 from 'node:http2';
import { connect, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { startScriptedAgent, taskIn } from '../support/agents/scripted.ts';
import { callerWithKey, orgsOf } from '../support/callers.ts';
import { type GatewayOptions, startGateway } from '../support/gateway.ts';
import { openStream, type RequestOptions, request } from '../support/http.ts';
import { rpc, saying } from '../support/rpc.ts';

export const PROTOCOLS = [
  { protocol: 'HTTP/1.1', http2: false },
  { protocol: 'HTTP/2', http2: true },
];

export const PATIENTLY = { timeout: 10_000, interval: 25 };

export interface CallOptions extends RequestOptions {
  readonly agent?: string;
  readonly text?: string;
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

/** A gateway in front of a scripted agent named `sales`, with two callers. Calls are the first one's by default. */
export async function startRig({ config: given = {}, ...options }: GatewayOptions = {}) {
  const agent = await startScriptedAgent();
  const [caller, other] = [callerWithKey('finance/ledger'), callerWithKey('finance/payroll')];
  const agents = { sales: { upstream: agent.url }, ...given.agents };
  const config = { orgs: orgsOf([caller, other]), ...given, agents };
  const gateway = await startGateway({ config, ...options });

  const prepare = (method: string, params: unknown, { agent: name = 'sales', headers, ...rest }: CallOptions) =>
    [
      gateway.agentUrl(name),
      { ...rpc(method, params, { ...caller.headers, ...headers }), tls: gateway.tls, ...rest },
    ] as const;
  const call = (method: string, params: unknown, how: CallOptions = {}) => request(...prepare(method, params, how));
  const gauge = async (name: string, labels = {}) => (await gateway.metrics()).sum(`a2a_gateway_${name}`, labels);
  const port = Number(new URL(gateway.url).port);

  return {
    agent,
    gateway,
    caller,
    other,
    config,
    port,
    prepare,
    call,
    gauge,
    send: (how: CallOptions = {}) => call('SendMessage', saying(how.text ?? 'hello'), how),

    /** Puts these settings in force, over the first ones. */
    configure: (settings: object = {}) => gateway.reload({ config: { ...config, ...settings } }),

    /** A stream whose headers have arrived, and the agent's end of it. */
    async stream(how: CallOptions = {}) {
      const arrives = agent.nextCall();
      const opening = openStream(...prepare('SendStreamingMessage', saying(how.text ?? 'hello'), how));
      const exchange = await arrives;
      exchange.response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders();
      const stream = await opening;
      onTestFinished(stream.close);
      return { stream, exchange, task: taskIn('WORKING') };
    },

    /** A send that has reached the agent, which has not answered. */
    async blocked(how: CallOptions = {}) {
      const arrives = agent.nextCall();
      const reply = call('SendMessage', saying(how.text ?? 'hello'), how);
      reply.catch(() => {});
      return { reply, exchange: await arrives };
    },

    /** A request whose body is held back after its first byte, until `finish` is called. */
    upload(url: string, { body, ...how }: RequestOptions & { body: string }) {
      let finish!: () => void;
      const finished = new Promise<void>((resolve) => (finish = resolve));
      async function* pieces() {
        yield body.slice(0, 1);
        await finished;
        yield body.slice(1);
      }
      return { finish, reply: request(url, { ...how, body: pieces() }) };
    },

    /** A connection on which nothing has been said, and all that the gateway says on it before it closes. */
    async socket(protocol = 'http/1.1') {
      const socket = gateway.tls
        ? connectTls({ port, host: 'localhost', ...gateway.tls, ALPNProtocols: [protocol] })
        : connect(port, '127.0.0.1');
      await once(socket, gateway.tls ? 'secureConnect' : 'connect');
      return { socket, said: everythingFrom(socket) };
    },

    /** An HTTP/2 connection, and a way to begin sends on it. */
    async session() {
      const session = http2.connect(gateway.url, gateway.tls).on('error', () => {});
      const closed = new Promise((resolve) => session.once('close', resolve));
      onTestFinished(() => session.destroy());
      await once(session, 'remoteSettings');
      const { headers, body } = rpc('SendMessage', saying('hello'), caller.headers);
      const begin = () =>
        session.request({ ':method': 'POST', ':path': '/agents/sales/', ...headers }).on('error', () => {});
      return { session, closed, begin, body };
    },

    /** A send as HTTP/1.1 text. */
    rawSend(method = 'SendMessage') {
      const { headers, body } = rpc(method, saying('hello'), caller.headers);
      const lines = Object.entries({ host: 'localhost', ...headers, 'content-length': body.length });
      return `POST /agents/sales/ HTTP/1.1\r\n${lines.map((line) => line.join(': ')).join('\r\n')}\r\n\r\n${body}`;
    },

    /** Waits until the gateway holds nothing for any caller. */
    async expectIdle() {
      const read = async () => {
        const { sum } = await gateway.metrics();
        return ['open_streams', 'calls_in_flight', 'buffered_bytes', 'connections'].map((name) => [
          name,
          sum(`a2a_gateway_${name}`),
        ]);
      };
      await expect.poll(async () => (await read()).filter(([, value]) => value !== 0), PATIENTLY).toEqual([]);
    },

    auditOf: (reply: { headers: Record<string, unknown> }) =>
      gateway.audit.waitFor({ id: reply.headers['x-request-id'] }),

    stop: async () => {
      await gateway.kill('SIGKILL');
      await agent.stop();
    },
  };
}

/** One rig for the tests of a file or block. It is filled in before the first of them. */
export function sharedRig(options: () => GatewayOptions | Promise<GatewayOptions> = () => ({})) {
  const rig = {} as Rig;
  beforeAll(async () => void Object.assign(rig, await startRig(await options())));
  afterAll(() => rig.stop());
  return rig;
}

export async function ownRig(options?: GatewayOptions) {
  const rig = await startRig(options);
  onTestFinished(rig.stop);
  return rig;
}

export function everythingFrom(socket: Socket) {
  onTestFinished(() => void socket.destroy());
  let text = '';
  socket.on('data', (chunk: Buffer) => (text += chunk.toString('latin1'))).on('error', () => {});
  return new Promise<string>((resolve) => socket.once('close', () => resolve(text)));
}

/** A finished task whose artifact is this text. */
export function taskSaying(text: string) {
  return { task: taskIn('COMPLETED', { artifacts: [{ artifactId: 'a', parts: [{ text }] }] }) };
}

export function textOf(reply: { json: any } | undefined): string {
  return reply?.json.result.task.artifacts[0].parts[0].text;
}

export function expectRefusal(reply: { status: number; json: any }, status: number, words: string) {
  expect([reply.status, reply.json?.error?.message]).toEqual([status, expect.stringContaining(words)]);
}
