import type { Limits } from '../../config/schema/limits.ts';

/** File handles reserved for the store, logs, health checks and the admin port. */
const RESERVED_FILES = 128;
/** How many connections above the limit stay open, so that they can cancel a task or get a 503 that gives the reason. */
export const SPARE_CONNECTIONS = 32;

let maxCalls: number | undefined;

/** A setting, or a lower number if there are too few file handles for it. `by` names the one that applies. */
export function capByOpenFiles(limits: Limits, setting: 'connections' | 'totalInFlight'): { max: number; by: string } {
  // A call through the gateway takes two handles, one to each side.
  maxCalls ??= Math.max(1, Math.floor((fileLimit() - RESERVED_FILES - SPARE_CONNECTIONS) / 2));
  if (maxCalls < limits[setting]) return { max: maxCalls, by: 'the open file limit' };
  return { max: limits[setting], by: `limits.${setting}` };
}

function fileLimit(): number {
  // Without this, the report looks up the name of every socket.
  Object.assign(process.report, { excludeNetwork: true });
  const report = process.report.getReport() as { userLimits?: { open_files?: { soft: number | string } } };
  return Number(report.userLimits?.open_files?.soft) || Number.POSITIVE_INFINITY;
}
