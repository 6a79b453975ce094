import { describe, expect, it } from 'vitest';
import { compiled, data, policyOf, refusedSend, type Sending, text } from './fixture.ts';

const settings = (price: object) => ({ enforce: 'contract', contracts: { price } });

/** Returns a function that says why a message violates this contract. */
async function contract(shape: object) {
  const policy = await policyOf(settings(shape), [{ allow: ['send'], skills: ['price'] }]);
  return (sending: Sending) => refusedSend(policy, sending)?.message.replace(/^.*? price \((.*)\)$/, '$1');
}

describe('a text contract', () => {
  it.each([
    '.*',
    '(?s).+',
    String.raw`[\s\S]{0,1000}`,
    String.raw`[\w ]+`,
    '[^<>]*',
    '[A-Z ]{1,40}',
    '(?i)[a-z ]+',
    String.raw`\S+`,
    String.raw`\p{Han}+`,
    '[а-я ]+',
    String.raw`price SKU-\d+.*`,
    String.raw`^What would [\w ?]+\?$`,
    String.raw`faq: \w+(\s\w+)*`,
    'yes|no|other: .{1,200}',
  ])('of %s admits free text, and needs freeText', async (pattern) => {
    expect((await compiled(settings({ text: pattern }), [])).errors).toEqual([
      expect.stringMatching(/price\.text: this pattern admits free text .* `freeText: true`/),
    ]);
    expect((await compiled(settings({ text: pattern, freeText: true }), [])).errors).toEqual([]);
  });

  it.each([
    { text: String.raw`price SKU-\d{1,8}` },
    { text: String.raw`status [\w-]{1,64}` },
    { text: String.raw`(?i)weather in \w+( \w+)?` },
    { text: String.raw`sum [\d ]+` },
    { text: '.{1,12}' },
    { text: '.*', maxLength: 12 },
  ])('of %j leaves no room for a sentence', async (shape) => {
    expect((await compiled(settings(shape), [])).errors).toEqual([]);
  });

  it.each(['price|cost', '^(price|cost)$'])('matches %s against the whole text', async (pattern) => {
    const check = await contract({ text: pattern });
    expect(check({ parts: [text('cost')] })).toBeUndefined();
    for (const value of ['price and payroll', 'the cost', 'price\n', 'price\npayroll', '']) {
      expect(check({ parts: [text(value)] })).toBe('its text does not match the pattern');
    }
  });

  it('answers for a pattern that a backtracking engine would never finish', async () => {
    const check = await contract({ text: '(a+)+' });
    expect(check({ parts: [text(`${'a'.repeat(50_000)}!`)] })).toBe('its text does not match the pattern');
    expect(check({ parts: [text('a'.repeat(70_000))] })).toBe('its text is longer than 65536 characters');
  });

  it.each<[Sending, string]>([
    [{ parts: [] }, 'it has no parts'],
    [{ parts: [text('a'), text('a')] }, 'it has 2 parts, and may have 1'],
    [{ parts: [data({})] }, 'data parts are not allowed'],
    [{ parts: [{ kind: 'file', extras: [] }] }, 'file parts are not allowed'],
    [{ parts: [{ kind: 'unknown', extras: [] }] }, 'a part is not plainly text, data or a file'],
    [{ parts: [{ ...text('a'), extras: ['metadata'] }] }, 'the field "metadata" is not allowed'],
    [{ metadata: { note: 'payroll' } }, 'the metadata key "note" is not allowed'],
    [{ extras: ['prompt'] }, 'the field "prompt" is not allowed'],
  ])('refuses content outside the text: %j', async (sending, why) => {
    expect((await contract({ text: '.*', freeText: true }))(sending)).toBe(why);
  });

  it('allows more where it says so, and checks each part', async () => {
    const check = await contract({ text: 'a', files: true, maxParts: 2, metadata: ['trace'], fields: ['extensions'] });
    const rest = { metadata: { trace: 1, skillId: 'price' }, extras: ['extensions'] };
    expect(check({ parts: [text('a'), { kind: 'file', extras: [] }], ...rest })).toBeUndefined();
    expect(check({ parts: [text('a'), text('b')] })).toBe('its text does not match the pattern');
  });
});

describe('a data contract', () => {
  const order = {
    type: 'object',
    additionalProperties: false,
    required: ['sku'],
    properties: {
      sku: { type: 'string', pattern: '^SKU-\\d+$' },
      note: { type: 'string', pattern: '^(\\u0061+)+$' },
      due: { type: 'string', format: 'date' },
    },
  };

  it.each([{}, { $schema: 'http://json-schema.org/draft-07/schema#' }])('says where data fails: %j', async (draft) => {
    const check = await contract({ data: { ...draft, ...order } });
    const why = (value: unknown) => check({ parts: [data(value)] });
    expect(why({ sku: 'SKU-1', note: 'aa', due: '2027-02-01' })).toBeUndefined();
    expect(why({})).toBe("its data must have required property 'sku'");
    expect(why({ sku: 'SKU-1', ask: 'payroll' })).toBe('its data must NOT have additional properties');
    expect(why({ sku: 'SKU-1', due: 'soon' })).toBe('its data at "/due" must match format "date"');
    expect(why({ sku: 'SKU-1', note: `${'a'.repeat(5000)}!` })).toContain('"/note" must match pattern');
    expect(check({ parts: [text('SKU-1')] })).toBe('text parts are not allowed');
  });

  it('finds repeated items in a list too long to compare pair by pair', async () => {
    const check = await contract({ data: { type: 'array', uniqueItems: true } });
    const items = Array.from({ length: 50_000 }, (_, id) => ({ id, kind: 'a' }));
    expect(check({ parts: [data(items)] })).toBeUndefined();
    expect(check({ parts: [data([...items, { kind: 'a', id: 7 }])] })).toBe('its data must not repeat an item');
  });

  it('refuses data that it cannot finish checking', async () => {
    const check = await contract({ data: { type: 'array', uniqueItems: true } });
    expect(check({ parts: [data(JSON.parse('[1e999]'))] })).toBe('its data cannot be checked');
  });

  it('causes a warning if it accepts unlisted properties', async () => {
    const warnings = async (schema: object) => (await compiled(settings({ data: schema }), [])).warnings;
    expect(await warnings(order)).toEqual([]);
    expect(await warnings({ ...order, additionalProperties: undefined })).toHaveLength(1);
    expect(await warnings({ ...order, type: undefined })).toHaveLength(1);
  });
});

it.each([
  [{}, 'no message can fit'],
  [{ text: '(?=a)a' }, 'expected an RE2 pattern'],
  [{ text: 'a', followUp: { text: '(' } }, 'price.followUp.text'],
  [{ text: 'a', followUp: { text: '.*' } }, 'price.followUp.text: this pattern admits free text'],
  [{ data: { type: 'objekt' } }, 'expected a JSON Schema'],
  [{ data: { requird: ['a'] } }, 'requird'],
  [{ data: { type: 'string', pattern: '(a)\\1' } }, 'price.data'],
  [{ data: { type: 'string', format: 'url' } }, 'unknown format'],
  [{ data: { $async: true } }, '$async'],
  [{ data: { $ref: 'other.json' } }, "can't resolve"],
])('reports the broken contract %j', async (shape, words) => {
  expect((await compiled(settings(shape), [])).errors).toEqual([expect.stringContaining(words)]);
});
