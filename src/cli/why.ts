import { formatTable } from '../core/text.ts';
import { type AdminOptions, askGateway, loadAdminSettings } from '../setup/admin-client.ts';
import type { AuditEntry } from '../telemetry/audit-line.ts';
import type { CommandResult, Invocation } from './command.ts';

export async function whyCommand({
  args: [id = ''],
  options,
  configFile,
}: Invocation<AdminOptions>): Promise<CommandResult> {
  const call = await askGateway<AuditEntry>(
    loadAdminSettings(configFile),
    options,
    'GET',
    `/calls/${encodeURIComponent(id)}`,
  );
  const facts = {
    request: `${call.id} at ${call.time}, ${Math.round(call.durationMs)}ms`,
    outcome: `${call.outcome}${call.reason ? ` (${call.reason})` : ''}, HTTP ${call.status}`,
    caller: `${call.caller ?? 'unknown'}${call.address ? ` from ${call.address}` : ''}`,
    credential: call.credential ?? 'none accepted',
    agent: call.agent,
    operation: call.operation && [call.operation, call.binding, call.version].filter(Boolean).join(' '),
    skill: call.skill,
    task: call.taskId && [call.taskId, call.taskState].filter(Boolean).join(' '),
    tokens: call.tokens && `${call.tokens}${call.tokensEstimated ? ' (estimate)' : ''}`,
    rule: call.rule,
    limit: call.limit,
    shadowed: call.shadowed?.join(', '),
    told: call.message,
    cause: call.detail,
    fix: call.fix,
  };
  const rows = Object.entries(facts).flatMap(([name, fact]) => (fact ? [[name, fact.replace(/\s/g, ' ')]] : []));
  return { text: formatTable(rows), json: call };
}
