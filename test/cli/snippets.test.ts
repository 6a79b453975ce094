import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { addCaller } from '../../src/setup/callers/add.ts';
import { CARD_BASICS } from '../support/agents/agent.ts';
import { startAgent01 } from '../support/agents/v01.ts';
import { startAgent02 } from '../support/agents/v02.ts';
import { startAgent03 } from '../support/agents/v03.ts';
import { startAgent10 } from '../support/agents/v10.ts';
import { folderWith } from '../support/config.ts';
import { type Gateway, startGateway } from '../support/gateway.ts';
import { Authority } from '../support/pki.ts';
import { installed } from '../support/programs.ts';
import { freePort } from '../support/servers.ts';
import { paste } from './workspace.ts';

const AWKWARD = `it's "$(echo 1)" \`x\` \\ é`;
const skills = [{ ...CARD_BASICS.skills[0], id: "o'dd skill", examples: ['no', AWKWARD] }];
const agents = await Promise.all([
  startAgent01(),
  startAgent02(),
  startAgent03(),
  startAgent10({ tenant: 'blue' }),
  startAgent03(),
  startAgent10(),
  startAgent10({ card: { skills } }),
]);
const [v01, v02, v03, v10, rest03, rest10, odd] = agents;
Object.assign(rest03.card, {
  url: `${rest03.url}/a2a/rest`,
  preferredTransport: 'HTTP+JSON',
  additionalInterfaces: [],
});
rest10.card.supportedInterfaces.shift();

const SCHEMES = {
  query: { type: 'apiKey', in: 'query', name: 'api key' },
  cookie: { type: 'apiKey', in: 'cookie', name: 'session' },
  header: { type: 'apiKey', in: 'header', name: 'X-Sales-Key' },
  bearer: { type: 'http', scheme: 'bearer' },
  mtls: { type: 'mutualTLS' },
  oauth: { type: 'oauth2', flows: { clientCredentials: { tokenUrl: 'https://idp.test/token', scopes: {} } } },
};
const asking = (requirement: object) => ({
  upstream: v10.url,
  security: { securitySchemes: SCHEMES, security: [requirement] },
});
const contract = { enforce: 'contract', contracts: { "o'dd skill": { text: 'it.*', freeText: true } } };

const CASES = [
  ['v01', { upstream: v01.url }, { key: true }],
  ['v02', { upstream: v02.url }, { key: true }],
  ['v03', { upstream: v03.url }, { key: true }],
  ['rest03', { upstream: rest03.url }, { key: true }],
  ['rest10', { upstream: rest10.url, cardAccess: 'authenticated' }, { key: true }],
  ['query', asking({ query: [], cookie: [] }), { key: true }],
  ['bearer', asking({ bearer: [] }), { key: true }],
  ['oauth', asking({ oauth: ['sales.read'] }), { oauth: true }],
  ['bound-token', asking({ oauth: [] }), { cert: true, external: true }],
  ['stand-in', asking({ header: [] }), { cert: true, external: true }],
  ['two-factors', asking({ header: [], mtls: [] }), { cert: true, key: true, external: true }],
  ['contract', { upstream: odd.url, skills: contract }, { key: true, allow: ["contract:o'dd skill"] }],
] as const;

describe.skipIf(!installed('curl'))('what `caller add` prints runs as printed', () => {
  let gateway: Gateway;
  const printed = new Map<string, any>();

  beforeAll(async () => {
    const authority = await Authority.create();
    const { cert, key } = await authority.server();
    gateway = await startGateway({
      config: {
        listen: `127.0.0.1:${await freePort()}`,
        admin: { listen: '127.0.0.1:0' },
        tls: { cert: 'certs/server.pem', key: 'certs/server-key.pem' },
        agents: Object.fromEntries(CASES.map(([name, settings]) => [name, settings])),
      },
      policy: {},
      files: { 'certs/ca.pem': authority.pem, 'certs/server.pem': cert, 'certs/server-key.pem': key },
    });
    const folder = join(folderWith(), "it's $HOME: a folder");
    symlinkSync(gateway.folder, folder);
    for (const [name, , options] of CASES) {
      const id = `${'external' in options ? 'acme' : 'team'}/${name}`;
      const added = await addCaller(join(folder, 'gateway.yaml'), id, { allow: [name], days: 1, ...options });
      printed.set(name, added.agents[0]);
    }
    await gateway.restart();
  });
  afterAll(() => Promise.all([gateway?.stop(), ...agents.map((agent) => agent.stop())]));

  test.concurrent.for(CASES.map(([name]) => name))('for %s', async (name) => {
    const { curl, sdk } = printed.get(name);
    const echo = JSON.stringify(`echo: ${name === 'contract' ? AWKWARD : 'Hello'}`);
    expect(await paste(curl)).toContain(echo);
    if (name === 'v01') expect(sdk).toBeUndefined();
    else expect(await paste(sdk.command)).toContain(echo);
  });
});
