import { existsSync, lstatSync, readdirSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';

export const POLICY_TEST_FILE = /\.test\.ya?ml$/i;

const YAML_FILE = /^[^.].*\.ya?ml$/i;
/** Kubernetes' `..data`, lock and resource files, and what `writeAll` has not yet renamed. */
const HIDDEN_ENTRY = /^\.[.#_]|^\.(?!.*\.ya?ml$)/i;
const BACKUP = /[~#]$|[.~](bak|backup|old|orig|rej|save|sw[a-p]|te?mp|disabled|dpkg-\w+|rpm\w+)$|___jb_\w+___$/i;
const DOCUMENTATION = /^readme(\.(?!ya?ml$)\w+)?$|(?<!\.ya?ml)\.(md|rst|adoc)$/i;
/** A `rules` or `limits` key: at the start of a line of YAML, perhaps after a byte order mark, or in JSON. */
const POLICY_KEY = /^[^\w\s#]{0,3}(rules|limits)["']?\s*:|"(rules|limits)"\s*:\s*\[/m;

/** What is below a policy folder. */
export interface Listing {
  readonly yaml: string[];
  /** The other entries, except those that are never policies. */
  readonly skipped: string[];
}

/** A file is its own listing. Returns `undefined` if `path` does not exist. */
export function listPolicyFiles(path: string): Listing | undefined {
  if (!lstatSync(path, { throwIfNoEntry: false })) return undefined;
  if (!isFolder(path)) return { yaml: [path], skipped: [] };
  const listing: Listing = { yaml: [], skipped: [] };
  const visit = (folder: string): void => {
    const names = readdirSync(folder).toSorted();
    // A folder with a gateway.yaml of its own belongs to another gateway.
    if (folder !== path && names.includes('gateway.yaml')) {
      listing.skipped.push(join(folder, 'gateway.yaml'));
      return;
    }
    for (const name of names.filter((one) => !HIDDEN_ENTRY.test(one))) {
      const child = join(folder, name);
      if (YAML_FILE.test(name)) listing.yaml.push(child);
      else if (isFolder(child)) visit(child);
      else if (!BACKUP.test(name) && !DOCUMENTATION.test(name)) listing.skipped.push(child);
    }
  };
  visit(path);
  return listing;
}

/** Why a file that is not loaded may still be meant as a policy. `undefined` if nothing suggests that. */
export function describeSkipped(path: string, read: () => Buffer | undefined): string | undefined {
  if (!existsSync(path)) {
    return 'this link leads nowhere, so the policies behind it are not in force; correct or remove it';
  }
  // Without its zero bytes, UTF-16 can be searched like ASCII.
  const text = (statSync(path).isFile() && read()?.toString('latin1').replaceAll('\0', '')) || '';
  const name = basename(path);
  const isPolicy = POLICY_KEY.test(text);
  if (name === 'gateway.yaml') {
    const fault = 'a folder with a gateway.yaml is not loaded, and this one has no `agents`; rename this file';
    return /^agents:|"agents"\s*:/m.test(text) ? undefined : fault;
  }
  if (POLICY_TEST_FILE.test(name)) {
    return isPolicy ? 'this file holds policies, but *.test.yaml is only for tests; rename it' : undefined;
  }
  if (!isPolicy && !/^[^.].*\.ya?ml/i.test(name)) return undefined;
  return (
    'this file looks like a policy, but is not loaded under this name; ' +
    'end the name in .yaml, with no leading dot, or in .disabled to leave it out'
  );
}

function isFolder(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;
}
