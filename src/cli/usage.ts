import { didYouMean } from '../config/suggest.ts';
import { quote } from '../core/refusal.ts';
import { Calendar } from '../quota/calendar.ts';
import { DIMENSIONS, type Dimension, type UsageRow } from '../quota/usage.ts';
import { usageCsv, usageTable } from '../quota/usage-report.ts';
import { type AdminOptions, callAdmin, loadAdminSettings } from '../setup/admin-client.ts';
import type { CommandHandler } from './command.ts';

interface Options extends AdminOptions {
  readonly month?: string;
  readonly by: string;
  readonly csv?: boolean;
}

export const usageCommand: CommandHandler<Options> = async ({ options, configFile }) => {
  const loaded = loadAdminSettings(configFile);
  const by = [...new Set(options.by.split(',').map((word) => parseDimension(word.trim())))];
  const month = options.month ?? new Calendar('month', loaded.config.timeZone).windowAt(Date.now()).name;
  if (!/^\d{4}-(0[1-9]|1[0-2])$/.test(month)) {
    throw new Error(`--month: expected one such as 2027-01, not ${quote(month)}`);
  }

  const rows = await callAdmin<UsageRow[]>(loaded, options, 'GET', `/usage?month=${month}&by=${by.join(',')}`);
  const table = rows.length > 0 ? usageTable(rows, by) : `No usage in ${month}.`;
  return { text: options.csv ? usageCsv(rows, by) : table, json: { month, rows } };
};

function parseDimension(word: string): Dimension {
  const dimension = DIMENSIONS.find((known) => known === word);
  if (!dimension) throw new Error(`--by: unknown column ${quote(word)}; ${didYouMean(word, DIMENSIONS)}`);
  return dimension;
}
