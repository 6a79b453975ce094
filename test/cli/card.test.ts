import { expect, onTestFinished, test } from 'vitest';
import { startAgent03 } from '../support/agents/v03.ts';
import { startGateway } from '../support/gateway.ts';

/** A gateway whose agent has just dropped the API key from its card. */
async function withWeakenedCard() {
  const securitySchemes = { key: { type: 'apiKey', in: 'header', name: 'X-API-Key' } };
  const agent = await startAgent03({ card: { securitySchemes, security: [{ key: [] }] } });
  const config = { agents: { sales: { upstream: agent.url } }, timeouts: { cardRefresh: '50ms' } };
  const gateway = await startGateway({ config });
  onTestFinished(async () => {
    await Promise.all([gateway.stop(), agent.stop()]);
  });
  Object.assign(agent.card, { securitySchemes: {}, security: [] });
  const isHeld = async () => (await gateway.admin('/status')).json.agents.sales.held;
  return { agent, gateway, isHeld };
}

test('card accept refuses a card that nobody has seen, or that changed after card diff', async () => {
  const { agent, gateway, isHeld } = await withWeakenedCard();
  const accept = () => gateway.cli('card', 'accept', 'sales');
  expect(await accept()).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/not been reviewed.*card diff sales/),
  });

  await gateway.cli('card', 'diff', 'sales');
  Object.assign(agent.card, { description: 'changed again' });
  await gateway.restart();
  expect(await accept()).toMatchObject({ code: 1, stderr: expect.stringMatching(/nothing was accepted.*has changed/) });
  expect(await isHeld()).toBe(true);

  await gateway.cli('card', 'diff', 'sales');
  await gateway.restart();
  expect(await accept()).toMatchObject({ code: 0 });
  expect(await isHeld()).toBe(false);
});

test('a digest accepts only that card, whatever has been shown to others since', async () => {
  const { agent, gateway, isHeld } = await withWeakenedCard();
  const printed = /a2a-gateway (card accept .*)/.exec((await gateway.cli('card', 'diff', 'sales')).stdout)![1]!;
  Object.assign(agent.card, { description: 'changed again' });
  const { digest } = (await gateway.admin('/cards/sales/diff')).json;
  const accept = (given: string) => gateway.admin(`/cards/sales/accept?digest=${given}`, { method: 'POST' });

  expect((await gateway.cli(...printed.split(' '))).stderr).toContain('has changed since it was reviewed');
  expect(await accept('')).toMatchObject({ status: 409, json: { error: expect.stringContaining('card diff sales') } });
  expect(await isHeld()).toBe(true);
  expect(await accept(digest)).toMatchObject({ status: 200, json: { digest } });
  expect(await isHeld()).toBe(false);
});
