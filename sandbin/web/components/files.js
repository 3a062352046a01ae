// Shows the files that a run left: images as they are, and every one as a download.
import { make } from '../lib/dom.js';
import { bytes } from '../lib/words.js';

const IMAGES = { png: 'png', jpg: 'jpeg', jpeg: 'jpeg', gif: 'gif', webp: 'webp', svg: 'svg+xml' };
export const IMAGE_GLOBS = Object.keys(IMAGES).map((suffix) => `**/*.${suffix}`);

export const fromBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

// A data: address has an origin of its own, so a script in an SVG never reaches this one.
export function showFile({ path, content, encoding }) {
  const suffix = path.split('.').at(-1).toLowerCase();
  const isImage = Object.hasOwn(IMAGES, suffix);
  const type = isImage ? `image/${IMAGES[suffix]}` : 'application/octet-stream';
  const inBase64 = encoding === 'base64';
  const address = `data:${type}${inBase64 ? `;base64,${content}` : `,${encodeURIComponent(content)}`}`;
  const size = bytes(inBase64 ? Math.floor(content.length * 0.75) : new Blob([content]).size);
  const link = make('a', { href: address, download: path.split('/').at(-1) }, path);
  const image = isImage ? [make('img', { src: address, alt: path })] : [];
  return make('figure', {}, ...image, make('figcaption', {}, link, ` ${size}`));
}
