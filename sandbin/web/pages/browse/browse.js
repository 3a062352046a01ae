// The address's fragment says what is shown, so links, Back and a reload all work.

import { callSignedIn, isSignedIn, signIn } from '../../components/sign-in.js';
import { clearFile, linkTo, showFile, showRows, versionRow } from '../../components/versions.js';
import { byId, make, notify, repeat } from '../../lib/dom.js';
import { fragment, goTo, readable, toQuery } from '../../lib/place.js';
import { bytes, count, sentence } from '../../lib/words.js';

const CHANGES_MS = 1500;
const WORKSPACES_MS = 3000;
const MOST_CHANGES = 100;
const ENTRIES_A_PAGE = 2000;
const VERSIONS_A_PAGE = 200;

const chooser = byId('workspace');
let names = [];
let followed = {};
let latest = 0;
let hasFailed = false;

function here() {
  const place = fragment();
  return { ...place, workspace: place.workspace ?? (chooser.value || names[0]), folder: place.folder ?? '/' };
}

const folderOf = (path) => path.slice(0, path.lastIndexOf('/')) || '/';
const inspect = (workspace, view, query) => callSignedIn(`workspaces/${encodeURIComponent(workspace)}/inspect/${view}?${toQuery(query)}`);
const pageLink = (place, text) => linkTo(place, { className: 'button' }, text);

function showFolder(place, entries) {
  const { workspace, folder, file } = place;
  const parts = folder.split('/').filter(Boolean);
  const crumb = (text, depth) => linkTo({ workspace, folder: `/${parts.slice(0, depth).join('/')}` }, {}, readable(text));
  byId('crumbs').replaceChildren(crumb('root', 0), ...parts.flatMap((name, n) => [' / ', crumb(name, n + 1)]));

  const rank = ({ kind }) => ({ folder: 0, deleted: 2 })[kind] ?? 1;
  entries.sort((a, b) => rank(a) - rank(b));
  const pages = Math.ceil(entries.length / ENTRIES_A_PAGE);
  const pageOfFile = Math.floor(entries.findIndex(({ path }) => path === file) / ENTRIES_A_PAGE) + 1;
  const page = Math.max(1, Math.min(parseInt(place.page, 10) || pageOfFile, pages));
  const skipped = (page - 1) * ENTRIES_A_PAGE;
  const rows = entries.slice(skipped, skipped + ENTRIES_A_PAGE);
  const start = toQuery({ workspace, folder, page });
  if (byId('entries').dataset.start !== start) byId('entries').scrollTop = 0;
  byId('entries').dataset.start = start;
  showRows('entries', rows, 'This folder is empty', ({ path, kind, size }) => {
    const name = path.slice(path.lastIndexOf('/') + 1);
    if (kind === 'folder') return [{ workspace, folder: path }, kind, `${name}/`, ''];
    return [{ workspace, folder, file: path }, kind, name, kind === 'file' ? bytes(size) : kind, path === file];
  });
  byId('entry-pages').replaceChildren(...[
    pages > 1 && make('small', {}, `${count(skipped + 1)} to ${count(skipped + rows.length)} of ${count(entries.length)}`),
    page > 1 && pageLink({ ...place, page: page - 1 }, 'Previous'),
    page < pages && pageLink({ ...place, page: page + 1 }, 'Next'),
  ].filter(Boolean));
}

// `versions` has one more than a page if there are older ones.
function showVersions(place, versions, chosen) {
  const rows = versions.slice(0, VERSIONS_A_PAGE);
  const from = (before) => ({ ...place, version: undefined, before });
  showRows('versions', rows, 'Pick a file', (version) => versionRow(place, version, version === chosen));
  byId('version-pages').replaceChildren(...[
    place.before && pageLink(from(undefined), 'Newest'),
    versions.length > rows.length && pageLink(from(rows.at(-1).version), 'Older'),
  ].filter(Boolean));
}

function showChanges({ workspace, changes }) {
  showRows('changes', changes, 'None since this page opened', ({ path, kind, version }) => [
    { workspace, folder: folderOf(path), file: path, version }, kind, path, `v${version}`,
  ]);
}

// What was shown may belong to another place, or be gone, so none of it stays.
function clear() {
  latest += 1;
  for (const id of ['crumbs', 'entries', 'entry-pages', 'versions', 'version-pages', 'changes']) byId(id).replaceChildren();
  clearFile();
}

function fail(problem) {
  hasFailed = true;
  clear();
  notify(sentence(problem.message));
}

async function show() {
  if (!isSignedIn()) return;
  hasFailed = false;
  if (!names.length) {
    followed = {};
    clear();
    return notify();
  }
  const place = here();
  const turn = ++latest;
  const look = (view, query) => inspect(place.workspace, view, query);
  chooser.value = place.workspace;
  try {
    // The cursor first, so that no change falls between it and the listing.
    if (followed.workspace !== place.workspace) {
      followed = {};
      const { cursor } = await look('changes', {});
      if (turn === latest) followed = { workspace: place.workspace, cursor, changes: [] };
    }
    const { entries } = await look('tree', { path: place.folder, recursive: false, deleted: true });
    const { versions } = place.file ? await look('history', { path: place.file, before: place.before, limit: VERSIONS_A_PAGE + 1 }) : { versions: [] };
    if (turn !== latest) return;
    const chosen = versions.find(({ version }) => String(version) === place.version) ?? versions[0];
    showChanges(followed);
    showFolder(place, entries);
    showVersions(place, versions, chosen);
    await showFile(place, chosen, look, () => turn === latest);
    if (turn === latest) notify();
  } catch (problem) {
    if (turn === latest) fail(problem);
  }
}

async function followChanges() {
  const watched = followed;
  try {
    const { events, cursor } = watched.cursor ? await inspect(watched.workspace, 'changes', { cursor: watched.cursor }) : { events: [] };
    if (watched !== followed) return;
    const files = events.filter(({ kind }) => kind !== 'folder').reverse();
    if (cursor) Object.assign(watched, { cursor, changes: [...files, ...watched.changes].slice(0, MOST_CHANGES) });
    if (events.length || hasFailed) await show();
  } catch (problem) {
    if (watched === followed) fail(problem);
  }
}

async function showWorkspaces({ workspaces }) {
  [byId('none').hidden, byId('browser').hidden] = [workspaces.length > 0, !workspaces.length];
  const listed = workspaces.map(({ name }) => name);
  if (JSON.stringify(listed) === JSON.stringify(names)) return;
  const { workspace } = here();
  names = listed;
  chooser.replaceChildren(...names.map((name) => make('option', { selected: name === workspace }, name)));
  if (followed.workspace !== workspace || !names.includes(workspace)) await show();
}

chooser.onchange = () => goTo({ workspace: chooser.value });
addEventListener('hashchange', show);
showWorkspaces(await signIn('workspaces'));
repeat(followChanges, CHANGES_MS);
repeat(() => callSignedIn('workspaces').then(showWorkspaces, fail), WORKSPACES_MS);
