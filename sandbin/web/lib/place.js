// Reads and writes queries, and the address's fragment, which has the same form.
//
// In a name from the server, each byte that is not UTF-8 is a lone surrogate from U+DC80 to U+DCFF.
// URLSearchParams would turn all of those into U+FFFD.

const STRAY_BYTE = /[\udc80-\udcff]/gu;
const NEXT = '%[89ab][\\da-f]';
const ONE_CHARACTER = new RegExp(`%[cd][\\da-f]${NEXT}|%e[\\da-f](?:${NEXT}){2}|%f[0-7](?:${NEXT}){3}|%[\\da-f]{2}`, 'gi');

const hexOf = (stray) => (stray.charCodeAt(0) - 0xdc00).toString(16).toUpperCase();
const encodeCharacter = (character) => (character.match(STRAY_BYTE) ? `%${hexOf(character)}` : encodeURIComponent(character.toWellFormed()));
const encode = (value) => Array.from(String(value), encodeCharacter).join('');

function decodeCharacter(escapes) {
  try {
    return decodeURIComponent(escapes);
  } catch {
    return escapes.replace(/%(..)/g, (_, hex) => String.fromCharCode(0xdc00 + parseInt(hex, 16)));
  }
}

const decode = (text) => text.replaceAll('+', ' ').replace(ONE_CHARACTER, decodeCharacter);

// Fields that are undefined are left out.
export const toQuery = (fields) =>
  Object.entries(fields).filter(([, value]) => value !== undefined).map(([name, value]) => `${encode(name)}=${encode(value)}`).join('&');

export const fragment = () =>
  Object.fromEntries(Array.from(location.hash.slice(1).matchAll(/([^&=]+)=([^&]*)/g), ([, name, value]) => [decode(name), decode(value)]));

export const goTo = (place) => void (location.hash = toQuery(place));

// A name for a person to read, with each stray byte as \xNN.
export const readable = (name) => name.replace(STRAY_BYTE, (stray) => `\\x${hexOf(stray)}`);
