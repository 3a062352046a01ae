// Shows lists of versions, and one version's content or what it changed.

import { byId, make } from '../lib/dom.js';
import { readable, toQuery } from '../lib/place.js';
import { address } from '../lib/server.js';
import { bytes } from '../lib/words.js';

const TONES = { '+': 'good', '-': 'bad', '@': 'busy' };

export function linkTo(place, { className = '', current }, ...children) {
  const link = make('a', { href: `#${toQuery(place)}`, className }, ...children);
  if (current) link.setAttribute('aria-current', 'true');
  return link;
}

// `shape` gives each item's place, kind, name, detail, and whether it is the one shown.
export function showRows(id, items, ifNone, shape) {
  const list = byId(id);
  const focused = list.contains(document.activeElement) && document.activeElement.href;
  const links = items.map(shape).map(([place, className, name, detail, current]) =>
    linkTo(place, { className, current }, make('span', { className: 'name' }, readable(name)), make('small', {}, detail)));
  const rows = links.length ? links : [make('span', { className: 'quiet' }, ifNone)];
  list.replaceChildren(...rows.map((row) => make('li', {}, row)));
  links.find(({ href }) => href === focused)?.focus();
}

export function versionRow(place, { version, kind, size, modifiedAt }, current) {
  const when = new Date(modifiedAt).toLocaleString([], { month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23' });
  return [{ ...place, version }, kind, `v${version} · ${kind === 'file' ? bytes(size) : kind}`, modifiedAt ? when : '', current];
}

async function contentOf({ path, version, kind }, look) {
  if (kind === 'deleted') return { remark: ['It was deleted. Earlier versions still have its content.'] };
  const { content, encoding, url, size } = await look('read', { path, version });
  if (url) {
    const link = make('a', { className: 'button', href: address(url.replace(/^\//, '')), download: readable(path.split('/').pop()) }, 'Download');
    return { remark: [`${bytes(size)} is too large to show.`, link] };
  }
  if (encoding !== 'utf8') return { remark: [`${bytes(size)} that are not text.`] };
  if (kind === 'link') return { remark: [`A link to ${content}`] };
  return content ? { lines: [make('span', {}, content)] } : { remark: ['It is empty.'] };
}

async function changesOf({ path, version }, look) {
  const { patch } = await look('diff', { path, to: version });
  if (!patch) return { remark: [patch === '' ? 'Its content did not change.' : 'It can only be compared with a version that is kept, and if both are small text.'] };
  return { lines: diffLines(patch.slice(0, -1)) };
}

// Of one file's patch, without its last newline.
export function diffLines(patch) {
  const lines = patch.slice(patch.indexOf('\n@@') + 1).split('\n');
  const runs = []; // one element for lines of a kind, since there may be 100,000
  for (const line of lines) {
    if (runs.at(-1)?.mark === line[0]) runs.at(-1).text += `\n${line}`;
    else runs.push({ mark: line[0], text: line });
  }
  return runs.map(({ mark, text }) => make('span', { className: TONES[mark] ?? '' }, text));
}

export function clearFile() {
  for (const id of ['title', 'views', 'remark', 'text']) byId(id).replaceChildren();
}

export async function showFile(place, chosen, look, isStillWanted) {
  const { view, ...plain } = place;
  let shown = { remark: [place.file ? 'There is no such file.' : 'Pick a file to see it, and each of its versions.'] };
  if (chosen?.kind === 'folder') {
    shown = { remark: ['It was a folder.', linkTo({ workspace: place.workspace, folder: chosen.path }, { className: 'button' }, 'Open it')] };
  } else if (chosen) {
    shown = await (view === 'diff' ? changesOf : contentOf)(chosen, look);
  }
  if (!isStillWanted()) return;
  const tab = (target, name, current) => linkTo(target, { className: 'button', current }, name);
  const focused = [...byId('views').children].indexOf(document.activeElement);
  byId('title').textContent = readable(place.file ?? '');
  byId('views').replaceChildren(...(chosen ? [tab(plain, 'Content', view !== 'diff'), tab({ ...plain, view: 'diff' }, `Diff of v${chosen.version}`, view === 'diff')] : []));
  byId('views').children[focused]?.focus();
  byId('remark').replaceChildren(...(shown.remark ?? []));
  byId('text').replaceChildren(...(shown.lines ?? []));
  [byId('remark').hidden, byId('text').hidden] = [!shown.remark, !shown.lines];
}
