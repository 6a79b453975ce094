import { expect, it } from 'vitest';
import { usageCsv, usageTable } from '../../src/quota/usage-report.ts';

const counts = { requests: 1200, messages: 3, reportedTokens: 0, estimatedTokens: 45 };

it('aligns a table, labels estimates and escapes control characters', () => {
  const rows = [
    { org: 'acme', skill: null, ...counts },
    { org: 'finance', skill: '\x1b[2J', ...counts },
  ];
  expect(usageTable(rows, ['org', 'skill']).split('\n')).toEqual([
    'org      skill          requests  messages  tokens (reported)  tokens (estimated)',
    'acme     (every skill)      1200         3                  0                  45',
    'finance  \\u001b[2J          1200         3                  0                  45',
    '',
  ]);
});

it.each([
  ['price-lookup', 'price-lookup'],
  ['marketing-2', 'marketing-2'],
  ['größe', 'größe'],
  ['a,"b"\nc', '"a,""b""\nc"'],
  ['=1+1', "'=1+1"],
  ['+1', "'+1"],
  ['-1', "'-1"],
  ['@SUM(A1)', "'@SUM(A1)"],
  ['\t=1', `"'\t=1"`],
  ['007', "'007"],
  ['(12)', "'(12)"],
  ['mar-1', "'mar-1"],
  ['TRUE', "'TRUE"],
])('keeps %j as text in CSV', (skill, cell) => {
  expect(usageCsv([{ skill, ...counts }], ['skill'])).toBe(
    `skill,requests,messages,tokens (reported),tokens (estimated)\r\n${cell},1200,3,0,45\r\n`,
  );
});
