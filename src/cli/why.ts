import { formatTable } from '../core/text.ts';
import { type AdminOptions, callAdmin, loadAdminSettings } from '../setup/admin-client.ts';
import type { AuditEntry } from '../telemetry/audit-line.ts';
import type { CommandHandler } from './command.ts';

export const whyCommand: CommandHandler<AdminOptions> = async ({ args: [id = ''], options, configFile }) => {
  const loaded = loadAdminSettings(configFile);
  const call = await callAdmin<AuditEntry>(loaded, options, 'GET', `/calls/${encodeURIComponent(id)}`);
  const who = call.caller ?? (call.org ? `unknown, of ${call.org},` : 'unknown');
  const claim = call.claimedCaller ?? (call.claimedOrg && `a caller of ${call.claimedOrg}`);
  const facts = {
    request: `${call.id} at ${call.time}, ${Math.round(call.durationMs)}ms`,
    outcome: `${call.outcome}${call.reason ? ` (${call.reason})` : ''}, HTTP ${call.status}`,
    caller: `${who}${call.address ? ` from ${call.address}` : ''}`,
    claimed: claim && `${claim} (not verified)`,
    client: call.clientId,
    credential: call.credential ?? (call.operation === 'Token' && call.outcome === 'ok' ? undefined : 'none accepted'),
    ids: call.credentialIds?.join(', '),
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
};
