import { expect, it } from 'vitest';
import { envelope, readJsonRpc, readRest } from './fixtures.ts';

it.each([
  ['SendMessage', undefined, true],
  ['SendMessage', { return_immediately: true }, false],
  ['SendMessage', { blocking: false }, true],
  ['message/send', {}, true],
  ['message/send', { blocking: false }, false],
  ['message/send', { returnImmediately: true }, true],
  ['/v1/message:send', {}, false],
  ['/v1/message:send', { blocking: true }, true],
])('takes %s with the configuration %j to wait: %s', (method, configuration, waits) => {
  const params = JSON.stringify({ message: {}, configuration });
  const { call } = method.startsWith('/') ? readRest('POST', method, params) : readJsonRpc(envelope(method, params));
  expect(call.content?.waits).toBe(waits);
});

it('reads a data part with a repeated key as an unknown part', () => {
  const { call } = readJsonRpc(
    envelope('SendMessage', '{"message":{"parts":[{"data":{"a":1,"a":2}},{"data":{"a":1}}]}}'),
  );
  expect(call.content?.parts.map(({ kind }) => kind)).toEqual(['unknown', 'data']);
});
