import { expect, it } from 'vitest';
import { parseUntrustedJson } from '../../src/core/parse-json.ts';
import { ownRig } from '../reliability/rig.ts';
import { rpc, saying } from '../support/rpc.ts';

it('reads a key with an escape as it is written, whatever was parsed before', () => {
  parseUntrustedJson(String.raw`{"a":0,"\\u0074":1}`);
  expect(parseUntrustedJson(String.raw`{"a":0,"\u0074askId":1}`)).toStrictEqual({ a: 0, taskId: 1 });
  parseUntrustedJson(String.raw`{"b":0,"x\\":1}`);
  expect(parseUntrustedJson(String.raw`{"b":0,"x\"" :1,"__proto__":{"c":2}}`)).toSatisfy(
    (value: object) => Object.keys(value).join() === 'b,x",__proto__' && !('c' in value),
  );
});

it("refuses another caller's task under an escaped key, after a request that has the key's spelling as a key", async () => {
  const rig = await ownRig();
  const { id } = (await rig.send()).json.result.task;
  const { body } = rpc('SendMessage', saying('hello', { first: 0, KEY: id }));
  const sendWith = (key: string) => rig.send({ headers: rig.other.headers, body: body.replace('KEY', key) });
  await sendWith(String.raw`\\u0074`);
  const seen = await rig.agent.requests.during(async () => {
    expect((await sendWith(String.raw`\u0074askId`)).json).toMatchObject({ error: { code: -32001 } });
  });
  expect(seen).toEqual([]);
});
