import 'reflect-metadata';
import { AsnConvert } from '@peculiar/asn1-schema';
import * as asn from '@peculiar/asn1-x509';
import * as x509 from '@peculiar/x509';
import { describe, expect, test } from 'vitest';
import { readClientTls } from '../../src/config/tls-files.ts';
import { DAY } from '../../src/core/clock.ts';
import { Authority, type CertificateOptions, type Issued, selfSigned } from '../support/pki.ts';
import { compile, mtls, peerOf, requestOf, rig, tlsListener } from './rig.ts';

const SAN = 'spiffe://acme.example/prod';
const [acme, globex] = await Promise.all([Authority.create('Acme CA'), Authority.create('Globex CA')]);
const files = { 'acme.pem': acme.pem, 'globex.pem': globex.pem };
const callers = { prod: { certs: [{ san: SAN }] }, web: { certs: [{ san: 'Web.Acme.example' }, { cn: 'web, inc' }] } };
const orgs = {
  acme: { ca: 'acme.pem', callers },
  globex: { ca: 'globex.pem', callers: { etl: { certs: { cn: 'etl' } } } },
};
const prod = (ca: Authority, options: CertificateOptions = {}) => ca.client({ san: [SAN], ...options });

function constrained(kind: 'permittedSubtrees' | 'excludedSubtrees', base: Partial<asn.GeneralName>) {
  const subtrees = new asn.GeneralSubtrees([new asn.GeneralSubtree({ base: new asn.GeneralName(base) })]);
  const value = AsnConvert.serialize(new asn.NameConstraints({ [kind]: subtrees }));
  return acme.intermediate('Constrained', { extensions: [new x509.Extension(asn.id_ce_nameConstraints, true, value)] });
}
const permitting = (base: Partial<asn.GeneralName>) => constrained('permittedSubtrees', base);
const under = (extension: x509.Extension) => acme.intermediate('Odd', { extensions: [extension] }).then(prod);
const serverOnly = new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]);
const directory = (name: string) => AsnConvert.parse(new x509.Name(name).toArrayBuffer(), asn.Name);

const CHAINS: [string, boolean, () => Promise<Issued>][] = [
  ['an EC leaf', true, () => prod(acme)],
  ['an RSA leaf', true, () => prod(acme, { type: 'rsa' })],
  ['two intermediates', true, async () => prod(await (await acme.intermediate('A')).intermediate('B'))],
  ['a path at its length limit', true, async () => prod(await acme.intermediate('A', { pathLength: 0 }))],
  [
    'a path over it',
    false,
    async () => prod(await (await acme.intermediate('A', { pathLength: 0 })).intermediate('B')),
  ],
  ['a CA that only shares the name', false, async () => prod(await Authority.create('Acme CA'))],
  [
    'a missing intermediate',
    false,
    async () => prod(await acme.intermediate()).then((one) => ({ ...one, cert: one.pem })),
  ],
  ['a self-signed leaf', false, () => selfSigned({ san: [SAN] })],
  ['an expired leaf', false, () => prod(acme, { notAfter: Date.now() - DAY })],
  ['a leaf not yet valid', false, () => prod(acme, { notBefore: Date.now() + DAY })],
  ['an expired intermediate', false, async () => prod(await acme.intermediate('A', { notAfter: Date.now() - DAY }))],
  ['a server certificate', false, () => acme.server({ san: [SAN] })],
  ['a leaf for encryption only', false, () => prod(acme, { extensions: [new x509.KeyUsagesExtension(4, true)] })],
  ['an issuer that is no CA', false, () => under(new x509.BasicConstraintsExtension(false))],
  ['an issuer that may not sign certificates', false, () => under(new x509.KeyUsagesExtension(1, true))],
  ['an issuer for servers only', false, () => under(serverOnly)],
  ['an unknown critical extension', false, () => under(new x509.Extension('1.2.3.4', true, new Uint8Array([5, 0])))],
  ['a permitted URI', true, async () => prod(await permitting({ uniformResourceIdentifier: 'acme.example' }))],
  ['a URI outside', false, async () => prod(await permitting({ uniformResourceIdentifier: '.acme.example' }))],
  [
    'an excluded URI',
    false,
    async () => prod(await constrained('excludedSubtrees', { uniformResourceIdentifier: 'acme.example' })),
  ],
  [
    'a permitted host',
    true,
    async () => prod(await permitting({ dNSName: 'a.example' }), { san: [SAN, 'x.a.example'] }),
  ],
  [
    'a look-alike host',
    false,
    async () => prod(await permitting({ dNSName: 'a.example' }), { san: [SAN, 'xa.example'] }),
  ],
  ['a common name outside', false, async () => prod(await permitting({ dNSName: 'a.example' }), { cn: 'b.example' })],
  [
    'an email outside',
    false,
    async () => prod(await permitting({ rfc822Name: 'a.example' }), { san: [SAN, 'x@b.example'] }),
  ],
  [
    'a permitted address',
    true,
    async () => prod(await permitting({ iPAddress: '10.0.0.0/8' }), { san: [SAN, '10.1.2.3'] }),
  ],
  [
    'an address outside',
    false,
    async () => prod(await permitting({ iPAddress: '10.0.0.0/8' }), { san: [SAN, '11.1.2.3'] }),
  ],
  ['a permitted subject', true, async () => prod(await permitting({ directoryName: directory('CN=Client') }))],
  ['a subject outside', false, async () => prod(await permitting({ directoryName: directory('O=Other') }))],
];

describe('a chain', () => {
  test.each(CHAINS)('with %s gets the same result as in OpenSSL', async (_, sound, make) => {
    const gateway = await rig({ orgs }, files);
    const { peer, authorized } = await (await tlsListener(acme.pem))(await make());
    expect(authorized).toBe(sound);
    expect(await gateway.outcome({ peer })).toBe(sound ? 'acme/prod' : 'bad_credential');
  });

  test('names a caller by SAN or common name, and only one', async () => {
    const gateway = await rig({ orgs }, files);
    const outcome = async (options: CertificateOptions) =>
      gateway.outcome({ peer: await peerOf(await acme.client(options)) });
    expect(await outcome({ san: ['web.acme.example'] })).toBe('acme/web');
    expect(await outcome({ cn: 'web, inc' })).toBe('acme/web');
    expect(await outcome({ cn: SAN })).toBe('bad_credential');
    expect(await outcome({ cn: 'web, inc', san: [SAN] })).toBe('bad_credential');
    const asDnsName = new x509.SubjectAlternativeNameExtension([{ type: 'dns', value: SAN }]);
    expect(await outcome({ extensions: [asDnsName] })).toBe('bad_credential');
  });

  test("from one org's CA never names another org's caller", async () => {
    const gateway = await rig({ orgs }, files);
    const forged = await prod(globex);
    expect(await gateway.outcome({ peer: await peerOf(forged) })).toBe('bad_credential');
    expect(await gateway.outcome({ peer: await peerOf({ ...forged, cert: forged.pem + acme.pem }) })).toBe(
      'bad_credential',
    );
    expect(await gateway.outcome({ peer: await peerOf(await prod(globex, { cn: 'etl' })) })).toBe('globex/etl');
  });

  test('may end at an intermediate, and then its siblings are not trusted', async () => {
    const [ours, theirs] = await Promise.all([acme.intermediate('Ours'), acme.intermediate('Theirs')]);
    const gateway = await rig({ orgs }, { ...files, 'acme.pem': ours.pem });
    expect(await gateway.outcome({ peer: await peerOf(await prod(ours)) })).toBe('acme/prod');
    expect(await gateway.outcome({ peer: await peerOf(await prod(theirs)) })).toBe('bad_credential');
  });

  test.each(['TLSv1.2', 'TLSv1.3'])('does not change on resuming a %s session', async (maxVersion) => {
    const gateway = await rig({ orgs }, files);
    const dial = await tlsListener(acme.pem);
    for (const [client, expected] of [
      [undefined, 'no_credential'],
      [await selfSigned({ san: [SAN] }), 'bad_credential'],
      [await prod(acme), 'acme/prod'],
    ] as const) {
      const fresh = await dial(client, { maxVersion });
      const again = await dial(client, { maxVersion, session: (await fresh.session)[0] });
      expect(again.resumed).toBe(true);
      for (const { peer } of [fresh, again]) expect(await gateway.outcome({ peer, card: [[mtls()]] })).toBe(expected);
    }
  });

  test('stops working on an open connection when it expires', async () => {
    const pinned = await selfSigned({ notAfter: Date.now() + DAY });
    const gateway = await rig(
      { orgs: { ...orgs, solo: { callers: { one: { certs: { sha256: pinned.sha256 } } } } } },
      files,
    );
    const peers = [await peerOf(pinned), await peerOf(await prod(acme, { notAfter: Date.now() + DAY }))];
    const outcomes = () => Promise.all(peers.map((peer) => gateway.outcome({ peer })));
    expect(await outcomes()).toEqual(['solo/one', 'acme/prod']);
    gateway.advance(2 * DAY);
    expect(await outcomes()).toEqual(['bad_credential', 'bad_credential']);
  });
});

describe('a revocation list', () => {
  const listed = { orgs: { ...orgs, acme: { ...orgs.acme, crl: 'acme.crl' } } };

  test('stops a leaf or a whole intermediate on open connections, and nobody else', async () => {
    const [good, bad] = await Promise.all([acme.intermediate('Good', { type: 'rsa' }), acme.intermediate('Bad')]);
    const clients = await Promise.all([prod(good), prod(bad), prod(good), globex.client({ cn: 'etl' })]);
    const peers = await Promise.all(clients.map(peerOf));
    const gateway = await rig({ orgs }, files);
    const streams = await Promise.all(peers.map((peer) => gateway.authenticate({ peer })));

    const lists = (await acme.crl([bad.issued])) + (await good.crl([clients[0]]));
    await gateway.reload(listed, { ...files, 'acme.pem': acme.pem + good.pem + bad.pem, 'acme.crl': lists });
    const refusals = await Promise.all(streams.map(gateway.recheck));
    expect(refusals.map((refusal) => refusal?.message)).toEqual([
      expect.stringMatching(/it has been revoked/),
      expect.stringMatching(/a CA above it has been revoked/),
      undefined,
      undefined,
    ]);
  });

  test('works in DER, from an intermediate that only clients send, and on pinned certificates', async () => {
    const issuing = await acme.intermediate();
    const [named, pinned] = await Promise.all([prod(issuing), issuing.client()]);
    const der = Buffer.from(x509.PemConverter.decodeFirst(await issuing.crl([named, pinned])));
    const org = { ...listed.orgs.acme, callers: { ...callers, pin: { certs: { sha256: pinned.sha256 } } } };
    const gateway = await rig({ orgs: { acme: org } }, { ...files, 'acme.crl': der });
    for (const client of [named, pinned]) {
      expect((await gateway.refusal({ peer: await peerOf(client) })).message).toMatch(/revoked/);
    }
  });

  test('that has run out is an outage for its own org', async () => {
    const gateway = await rig(listed, { ...files, 'acme.crl': await acme.crl([], { nextUpdate: Date.now() + DAY }) });
    const peer = await peerOf(await prod(acme));
    expect(await gateway.outcome({ peer })).toBe('acme/prod');
    gateway.advance(2 * DAY);
    expect(await gateway.outcome({ peer })).toBe('issuer_unavailable');
    expect(await gateway.outcome({ peer: await peerOf(await globex.client({ cn: 'etl' })) })).toBe('globex/etl');
  });

  test('has its expiry reported beside that of the CAs', async () => {
    const nextUpdate = Date.parse('2040-01-01');
    const { trust } = await compile(listed, { ...files, 'acme.crl': await acme.crl([], { nextUpdate }) });
    expect(trust.expiries.map(({ kind }) => kind)).toEqual(['ca', 'crl', 'ca']);
    expect(trust.expiries[1]).toEqual({ kind: 'crl', name: 'acme: acme.crl', at: nextUpdate });
  });

  test.each([
    ['ECDSA', { algorithm: { namedCurve: 'P-384' } }],
    ['RSA', { type: 'rsa', algorithm: { hash: 'SHA-512' } }],
    ['RSA-PSS', { type: 'rsa', algorithm: { name: 'RSA-PSS', hash: 'SHA-384' } }],
    ['Ed25519', { algorithm: { name: 'Ed25519' } }],
  ] as const)('signed with %s is accepted only from the key of its CA', async (_, options) => {
    const [ca, sameName, otherType] = await Promise.all([
      acme.intermediate('Issuing', options),
      acme.intermediate('Issuing', options),
      acme.intermediate('Issuing', 'type' in options ? {} : { type: 'rsa' }),
    ]);
    const errors = async (signer: Authority) =>
      (await compile(listed, { ...files, 'acme.pem': ca.pem, 'acme.crl': await signer.crl() })).problems.faults;
    expect(await errors(ca)).toEqual([]);
    for (const signer of [sameName, otherType]) {
      expect(await errors(signer)).toMatchObject([{ message: expect.stringMatching(/is not signed by/) }]);
    }
  });

  test('that is garbled or forged is a fault', async () => {
    for (const content of ['nonsense', await (await Authority.create('Acme CA')).crl()]) {
      const { problems } = await compile(listed, { ...files, 'acme.crl': content });
      expect(problems.faults).toMatchObject([{ message: expect.stringMatching(/refused: acme.crl is not/) }]);
    }
  });
});

test.each([
  ['missing', async () => ({})],
  ['empty', async () => ({ 'acme.pem': '' })],
  ['garbled', async () => ({ 'acme.pem': acme.pem.replace(/\n.{64}/, '') })],
  ['no CA', async () => ({ 'acme.pem': (await selfSigned()).pem })],
])('a CA file that is %s is a fault that names it', async (_, content) => {
  const { problems } = await compile({ orgs: { acme: orgs.acme } }, await content());
  expect(problems.faults).toMatchObject([{ message: expect.stringContaining('acme.pem') }]);
});

test("a server's CA file is a config error if any certificate in it is damaged", async () => {
  const damaged = acme.pem + globex.pem.replace(/\n.{64}/, '');
  const { config, problems } = await compile({}, { 'ca.pem': damaged });
  readClientTls(config, { ca: 'ca.pem' }, ['redis', 'tls'], problems);
  expect(problems.errors).toMatchObject([{ message: expect.stringContaining('ca.pem holds a damaged certificate') }]);
});

describe('behind a balancer', async () => {
  const issuing = await acme.intermediate();
  const client = await prod(issuing);
  const [leaf, above] = [client, issuing.issued].map(({ der }) => der.toString('base64'));
  const escaped = encodeURIComponent(client.cert);
  const behind = (certificateHeader: string) =>
    rig({ orgs, trustedProxies: { addresses: ['10.0.0.0/8', '127.0.0.1'], certificateHeader } }, files);
  const from = (address: string) => ({ address, chain: undefined });

  test.each([
    ['URL-encoded PEM', { 'x-cert': escaped }],
    ['base64 DER', { 'x-cert': `${leaf},${above}` }],
    ['RFC 9440', { 'client-cert': `:${leaf}:`, 'client-cert-chain': `:${above}:` }],
    ['Envoy XFCC', { xfcc: `Hash=${client.sha256};Chain="${escaped}";Subject="CN=a,O=\\";Chain=x";URI=${SAN}` }],
  ])('%s is trusted only from the proxy', async (_, headers) => {
    const gateway = await behind(Object.keys(headers)[0]!);
    expect(await gateway.outcome({ headers, peer: from('10.1.1.1') })).toBe('acme/prod');
    expect(await gateway.outcome({ headers, peer: from('192.0.2.1') })).toBe('anonymous');
  });

  test('a forwarded certificate is still verified, and an unreadable or doubled one refused', async () => {
    const gateway = await behind('x-cert');
    const forged = encodeURIComponent((await prod(globex)).cert);
    for (const value of [forged, '%zz', 'junk', `Hash=${client.sha256}`, `Chain="${escaped}",Hash=ab`]) {
      expect(await gateway.outcome({ headers: { 'x-cert': value }, peer: from('10.1.1.1') })).toBe('bad_credential');
    }
  });

  test("the balancer's own certificate is not a client's", async () => {
    expect(await (await behind('x-cert')).outcome({ peer: await peerOf(client) })).toBe('anonymous');
  });

  test.each([
    ['192.0.2.1', '198.51.100.1', '192.0.2.1'],
    ['10.0.0.1', '203.0.113.9, 198.51.100.1, 10.0.0.2', '198.51.100.1'],
    ['10.0.0.1', '[2001:db8::1]:443', '2001:db8::1'],
    ['10.0.0.1', '198.51.100.1, unknown', '10.0.0.1'],
  ])('a call from %s forwarded for %s comes from %s', async (address, forwarded, expected) => {
    const { authenticator } = await behind('x-cert');
    const request = requestOf({ peer: from(address), headers: { 'x-forwarded-for': forwarded } });
    expect(authenticator.addressOf(request)).toBe(expected);
  });
});
