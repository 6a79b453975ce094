import type { PolicyMapping } from '@peculiar/asn1-x509';
import type { CertificateFields } from './fields.ts';

const ANY_POLICY = '2.5.29.32.0';

/**
 * Whether a path, given downward and without its anchor, keeps to one policy where a CA requires that (RFC 5280 §6.1).
 * The gateway accepts any policy, so of the policy tree it needs only the lowest level.
 */
export function meetsPolicyConstraints(path: readonly CertificateFields[]): boolean {
  let policies: ReadonlySet<string> = new Set([ANY_POLICY]);
  // How many more certificates may go without a policy, map policies, and assert any policy.
  let [optional, mapping, wildcard] = [path.length + 1, path.length + 1, path.length + 1];
  for (const [depth, certificate] of path.entries()) {
    const { policyMappings, requireExplicitPolicy, inhibitPolicyMapping, inhibitAnyPolicy } = certificate;
    const isLeaf = depth === path.length - 1;
    const step = certificate.selfIssued && !isLeaf ? 0 : 1;
    policies = narrowed(policies, certificate.policies, wildcard > 0 || step === 0);
    if (!isLeaf) {
      if (policyMappings.some((pair) => Object.values(pair).includes(ANY_POLICY))) return false;
      policies = mapped(policies, policyMappings, mapping > 0);
    }
    optional = Math.min(optional - step, requireExplicitPolicy);
    mapping = Math.min(mapping - step, inhibitPolicyMapping);
    wildcard = Math.min(wildcard - step, inhibitAnyPolicy);
  }
  return optional > 0 || policies.size > 0;
}

function narrowed(above: ReadonlySet<string>, asserted: readonly string[], mayAssertAny: boolean): Set<string> {
  const named = asserted.filter((policy) => policy !== ANY_POLICY && (above.has(policy) || above.has(ANY_POLICY)));
  return new Set(mayAssertAny && asserted.includes(ANY_POLICY) ? [...named, ...above] : named);
}

function mapped(policies: ReadonlySet<string>, mappings: readonly PolicyMapping[], mayMap: boolean): Set<string> {
  const replaced = new Set(mappings.map(({ issuerDomainPolicy }) => issuerDomainPolicy));
  const replacements = mappings
    .filter(({ issuerDomainPolicy }) => mayMap && (policies.has(issuerDomainPolicy) || policies.has(ANY_POLICY)))
    .map(({ subjectDomainPolicy }) => subjectDomainPolicy);
  return new Set([...[...policies].filter((policy) => !replaced.has(policy)), ...replacements]);
}
