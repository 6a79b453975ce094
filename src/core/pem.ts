import { X509Certificate } from 'node:crypto';

/** The DER inside each PEM block whose label ends in `label`. */
export function pemBlocks(text: string, label: 'CERTIFICATE' | 'CRL'): Buffer[] {
  return [...text.matchAll(/-----BEGIN ([A-Z\d ]+)-----([^-]*)/g)]
    .filter(([, found]) => found?.endsWith(label))
    .map(([, , body = '']) => Buffer.from(body, 'base64'));
}

/** Every certificate in a PEM text. Throws if one of them is damaged. */
export function parseCertificates(text: string): X509Certificate[] {
  return pemBlocks(text, 'CERTIFICATE').map((der) => new X509Certificate(der));
}
