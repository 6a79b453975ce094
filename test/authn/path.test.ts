import 'reflect-metadata';
import { generateKeyPairSync, X509Certificate } from 'node:crypto';
import { AsnConvert } from '@peculiar/asn1-schema';
import * as asn from '@peculiar/asn1-x509';
import * as x509 from '@peculiar/x509';
import { describe, expect, test } from 'vitest';
import { chainOf } from '../../src/authn/peer.ts';
import { compileTrust } from '../../src/authn/trust.ts';
import { weakKeyIn } from '../../src/authn/x509/strength.ts';
import { DAY } from '../../src/core/clock.ts';
import { parseCertificates } from '../../src/core/pem.ts';
import { messageOf } from '../../src/core/refusal.ts';
import { configFrom } from '../support/config.ts';
import { Authority, type CertificateOptions, type Issued, selfSigned } from '../support/pki.ts';

const root = await Authority.create('Root');
const ACCEPTED = /^acme\/prod$/;

/** The caller that a certificate names, or why it is refused, or what is wrong with the config. */
async function verdict({ cert }: Issued, { crl = [] as string[], certs = {} } = {}) {
  const lists = Object.fromEntries(crl.map((list, index) => [`${index}.crl`, list]));
  const prod = { certs: Object.keys(certs).length > 0 ? certs : { cn: 'client' } };
  const orgs = { acme: { ca: 'ca.pem', crl: Object.keys(lists), callers: { prod } } };
  const { config, problems } = configFrom({ agents: {}, orgs }, {}, { 'ca.pem': root.pem, ...lists });
  const trust = await compileTrust(config, problems);
  const chain = chainOf(parseCertificates(cert))!;
  try {
    problems.throwIfAny();
    return (await trust.certificates.verify(chain, { clock: Date.now })).caller.id;
  } catch (error) {
    return [messageOf(error), ...problems.faults.map(({ message }) => message)].join('\n');
  }
}

const extension = (id: string, value: unknown) => new x509.Extension(id, true, AsnConvert.serialize(value));
const below = async (options: CertificateOptions, leaf?: CertificateOptions) =>
  (await root.intermediate('CA', options)).client(leaf);

describe('strength', () => {
  const short = { type: 'rsa', algorithm: { modulusLength: 1024 } } as const;

  test.each([
    ['a short RSA key', /it has a key shorter than 2048/, () => root.client(short)],
    ['a CA with a short key', /a CA above it has a key shorter/, () => below(short)],
    ['RSA with SHA-1', /signed with SHA-1/, () => below({ type: 'rsa', algorithm: { hash: 'SHA-1' } })],
    ['RSA-PSS with SHA-1', /signed with SHA-1/, () => below({ type: 'pss', algorithm: { hash: 'SHA-1' } })],
    ['RSA-PSS with SHA-256', ACCEPTED, () => below({ type: 'pss' })],
    ['RSA with SHA-512', ACCEPTED, () => below({ type: 'rsa', algorithm: { hash: 'SHA-512' } })],
    ['P-384', ACCEPTED, () => below({ algorithm: { namedCurve: 'P-384' } })],
  ])('%s: %s', async (_, expected, make) => {
    expect(await verdict(await make())).toMatch(expected);
  });

  test('a pin does not excuse a short key', async () => {
    const pinned = await selfSigned(short);
    expect(await verdict(pinned, { certs: { sha256: pinned.sha256 } })).toMatch(/key shorter than 2048/);
  });

  test.each([
    ['prime192v1', true],
    ['secp224r1', true],
    ['secp521r1', false],
    ['brainpoolP256r1', false],
  ])('the curve %s is weak: %s', (namedCurve, weak) => {
    const { publicKey } = generateKeyPairSync('ec', { namedCurve });
    expect(weakKeyIn({ publicKey } as X509Certificate) !== undefined).toBe(weak);
  });
});

describe('name constraints', () => {
  const excluding = (base: Partial<asn.GeneralName>) => {
    const excludedSubtrees = new asn.GeneralSubtrees([new asn.GeneralSubtree({ base: new asn.GeneralName(base) })]);
    return { extensions: [extension(asn.id_ce_nameConstraints, new asn.NameConstraints({ excludedSubtrees }))] };
  };

  test.each([
    [{ rfc822Name: 'boss@acme.example' }, 'Boss@ACME.example', /may not vouch for/],
    [{ rfc822Name: 'boss@acme.example' }, 'clerk@acme.example', ACCEPTED],
    [{ uniformResourceIdentifier: 'acme.example' }, 'https://10.0.0.1/prod', /may not vouch for/],
    [{ uniformResourceIdentifier: 'acme.example' }, 'urn:acme:prod', /may not vouch for/],
  ])('excluding %j, the name %s: %s', async (base, san, expected) => {
    expect(await verdict(await below(excluding(base), { san: [san] }))).toMatch(expected);
  });
});

describe('certificate policies', () => {
  const [GOLD, SILVER, ANY] = ['1.2.3.1', '1.2.3.2', '2.5.29.32.0'];
  const zero = new Uint8Array([0]).buffer;
  const has = (policy: string) => new x509.CertificatePolicyExtension([policy]);
  const required = extension(asn.id_ce_policyConstraints, new asn.PolicyConstraints({ requireExplicitPolicy: zero }));
  const noAny = extension(asn.id_ce_inhibitAnyPolicy, new asn.InhibitAnyPolicy(zero));
  const pair = new asn.PolicyMapping({ issuerDomainPolicy: GOLD, subjectDomainPolicy: SILVER });
  const goldIsSilver = extension(asn.id_ce_policyMappings, new asn.PolicyMappings([pair]));

  test.each([
    ['differ where none is required', true, [has(GOLD)], [has(SILVER)]],
    ['match where one is required', true, [required, has(GOLD)], [has(GOLD)]],
    ['are missing', false, [required, has(GOLD)], []],
    ['differ', false, [required, has(GOLD)], [has(SILVER)]],
    ['differ as mapped', true, [required, has(GOLD), goldIsSilver], [has(SILVER)]],
    ['ignore the mapping', false, [required, has(GOLD), goldIsSilver], [has(GOLD)]],
    ['are "any" above', true, [required, has(ANY)], [has(GOLD)]],
    ['are "any" below', true, [required, has(GOLD)], [has(ANY)]],
    ['are "any" where that is inhibited', false, [required, noAny, has(GOLD)], [has(ANY)]],
  ])('that %s are accepted: %s', async (_, accepted, ca, leaf) => {
    const found = await verdict(await below({ extensions: ca }, { extensions: leaf }));
    expect(found).toMatch(accepted ? ACCEPTED : /lacks a certificate policy/);
  });
});

describe('revocation lists', async () => {
  const client = await root.client();
  const past = { nextUpdate: Date.now() - DAY };
  const point = (fields: Partial<asn.IssuingDistributionPoint>) => ({
    extensions: [extension(asn.id_ce_issuingDistributionPoint, new asn.IssuingDistributionPoint(fields))],
  });

  test('a new edition replaces one that has run out, but another part of the list does not', async () => {
    const users = point({ onlyContainsUserCerts: true });
    const [old, current, cas] = await Promise.all([
      root.crl([], { ...users, ...past }),
      root.crl([], users),
      root.crl([], point({ onlyContainsCACerts: true })),
    ]);
    expect(await verdict(client, { crl: [old, current] })).toMatch(ACCEPTED);
    expect(await verdict(client, { crl: [old, cas] })).toMatch(/cannot be checked for revocation/);
  });

  test.each([
    ['a delta list', { extensions: [extension(asn.id_ce_deltaCRLIndicator, new asn.BaseCRLNumber(1))] }],
    ['an indirect list', point({ indirectCRL: true })],
    ['a list with the unknown critical', { extensions: [new x509.Extension('1.2.3.4', true, new Uint8Array([5, 0]))] }],
  ])('%s stops the certificates of its org', async (what, options) => {
    expect(await verdict(client, { crl: [await root.crl([], options)] })).toContain(`0.crl holds ${what}`);
  });
});
