import { isIP } from 'node:net';
import type { GeneralName, GeneralSubtrees, NameConstraints } from '@peculiar/asn1-x509';
import { inRanges } from '../../core/network.ts';
import { type CertificateFields, relativeNames } from './fields.ts';

/** A name or a subtree. Directory names are their relative names, each ending in a line break. */
interface Name {
  readonly form: string;
  readonly value: string;
}

const HOST_NAME = /^[\w-]+(\.[\w-]+)+$/;

/** Whether a name lies in a subtree, for each form (RFC 5280 §4.2.1.10). `undefined` if it cannot be decided. */
const WITHIN = new Map<string, (name: string, base: string) => boolean | undefined>([
  ['dNSName', (name, base) => base === '' || onHost(name, base) || onHost(name, `.${base}`)],
  ['rfc822Name', mailboxWithin],
  ['uniformResourceIdentifier', uriWithin],
  ['iPAddress', (name, base) => inRanges([base])(name)],
  ['directoryName', (name, base) => name.startsWith(base)],
]);

/** Whether every name in a certificate is allowed by the constraints of a CA above it. */
export function meetsNameConstraints(
  certificate: CertificateFields,
  constraints: NameConstraints,
  isLeaf: boolean,
): boolean {
  return namesIn(certificate, isLeaf).every(({ form, value }) => {
    const matches = (subtrees: GeneralSubtrees | undefined): (boolean | undefined)[] =>
      [...(subtrees ?? [])].flatMap(({ base, minimum, maximum }) => {
        const subtree = read(base);
        if (subtree.form !== form) return [];
        return minimum === 0 && maximum === undefined ? WITHIN.get(form)?.(value, subtree.value) : undefined;
      });
    const allowed = matches(constraints.permittedSubtrees);
    const excluded = matches(constraints.excludedSubtrees);
    return (allowed.length === 0 || allowed.includes(true)) && excluded.every((within) => within === false);
  });
}

/** A common name that looks like a host counts as one, since a caller may be registered by it. */
function namesIn({ subject, altNames, commonNames, emailAddresses }: CertificateFields, isLeaf: boolean): Name[] {
  const hosts = isLeaf ? commonNames.filter((name) => HOST_NAME.test(name)) : [];
  return [
    ...(subject.length > 0 ? [directory(subject)] : []),
    ...altNames.map(read),
    ...emailAddresses.map((value) => ({ form: 'rfc822Name', value })),
    ...hosts.map((value) => ({ form: 'dNSName', value })),
  ];
}

function read(name: GeneralName): Name {
  if (name.directoryName) return directory(relativeNames(name.directoryName));
  const [form = '', value] = Object.entries(name).find(([, found]) => found !== undefined) ?? [];
  return { form, value: typeof value === 'string' ? value : '' };
}

function directory(parts: readonly string[]): Name {
  return { form: 'directoryName', value: parts.map((part) => `${part}\n`).join('') };
}

/** Callers are found by address without regard to case, so another spelling must not escape an exclusion. */
function mailboxWithin(address: string, base: string): boolean | undefined {
  if (base === '') return undefined;
  return base.includes('@') ? address.toLowerCase() === base.toLowerCase() : onHost(address.replace(/^.*@/s, ''), base);
}

function uriWithin(uri: string, base: string): boolean | undefined {
  const host = URL.canParse(uri) ? new URL(uri).hostname : '';
  const isDomain = host !== '' && !host.startsWith('[') && isIP(host) === 0;
  return isDomain && base !== '' ? onHost(host, base) : undefined;
}

/** A base with a leading dot takes the hosts below it; one without takes that host alone. */
function onHost(host: string, base: string): boolean {
  const [name, domain] = [host.toLowerCase(), base.toLowerCase()];
  return domain.startsWith('.') ? name.endsWith(domain) : name === domain;
}
