import { accessSync, constants } from 'node:fs';
import { delimiter, join } from 'node:path';

/** The outside programs that some suites drive, and what goes untested without each. */
export const PROGRAMS = {
  'redis-server': 'the Redis store and replicas',
  prometheus: 'dashboard and alert queries, and the Grafana guide',
  promtool: 'metric conventions and alert rules',
  helm: 'the Helm chart',
  'docker-compose': 'the Compose file',
  consul: 'Consul discovery',
  curl: 'printed curl commands and the guides',
  prlimit: 'recovery from a full disk',
};

export function installed(program: keyof typeof PROGRAMS) {
  return (process.env.PATH ?? '').split(delimiter).some((folder) => {
    try {
      accessSync(join(folder, program), constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
}
