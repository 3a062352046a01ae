// The address's fragment says what is shown, so links, Back and a reload all work.

import { byId, fragment, make, notify } from '../../lib/dom.js';
import { call } from '../../lib/server.js';
import { linkTo, showFile, showRows, versionRow } from '../../components/versions.js';
import { bytes, sentence } from '../../lib/words.js';

const POLL_MS = 1500;
const MOST_CHANGES = 100;

let token; // never stored: it opens every workspace of its tenant
let followed = {};
let latest = 0;

function here() {
  const place = fragment();
  return { ...place, workspace: place.workspace ?? byId('workspace').value, folder: place.folder ?? '/' };
}

const folderOf = (path) => path.slice(0, path.lastIndexOf('/')) || '/';

const inspect = (workspace, view, query) =>
  call(`workspaces/${encodeURIComponent(workspace)}/inspect/${view}?${new URLSearchParams(query)}`, { token });

function showFolder({ workspace, folder, file }, entries) {
  const names = folder.split('/').filter(Boolean);
  const crumb = (text, depth) => linkTo({ workspace, folder: `/${names.slice(0, depth).join('/')}` }, {}, text);
  byId('crumbs').replaceChildren(crumb('root', 0), ...names.flatMap((name, n) => [' / ', crumb(name, n + 1)]));
  const rank = ({ kind }) => ({ folder: 0, deleted: 2 })[kind] ?? 1;
  showRows('entries', entries.sort((a, b) => rank(a) - rank(b)), 'This folder is empty', ({ path, kind, size }) => {
    const name = path.slice(path.lastIndexOf('/') + 1);
    if (kind === 'folder') return [{ workspace, folder: path }, kind, `${name}/`, ''];
    return [{ workspace, folder, file: path }, kind, name, kind === 'file' ? bytes(size) : kind, path === file];
  });
}

function showChanges({ workspace, changes }) {
  showRows('changes', changes, 'None since this page opened', ({ path, kind, version }) => [
    { workspace, folder: folderOf(path), file: path, version }, kind, path, `v${version}`,
  ]);
}

function fail(problem) {
  if (problem.status === 401) showDoor();
  notify(sentence(problem.message));
}

async function show() {
  if (!token || !byId('workspace').options.length) return;
  const place = here();
  const turn = ++latest;
  const look = (view, query) => inspect(place.workspace, view, query);
  byId('workspace').value = place.workspace;
  try {
    // The cursor first, so that no change falls between it and the listing.
    if (followed.workspace !== place.workspace) {
      const { cursor } = await look('changes', {});
      if (turn === latest) showChanges((followed = { workspace: place.workspace, cursor, changes: [] }));
    }
    const { entries } = await look('tree', { path: place.folder, recursive: false, deleted: true });
    const { versions } = place.file ? await look('history', { path: place.file }) : { versions: [] };
    if (turn !== latest) return;
    showFolder(place, entries);
    const chosen = versions.find(({ version }) => String(version) === place.version) ?? versions[0];
    showRows('versions', versions, 'Pick a file', (version) => versionRow(place, version, version === chosen));
    await showFile(place, chosen, look, () => turn === latest);
    notify();
  } catch (problem) {
    if (turn === latest) fail(problem);
  }
}

async function follow() {
  const watched = followed;
  try {
    if (token && watched.cursor) {
      const { events, cursor } = await inspect(watched.workspace, 'changes', { cursor: watched.cursor });
      const files = events.filter(({ kind }) => kind !== 'folder').reverse();
      Object.assign(watched, { cursor, changes: [...files, ...watched.changes].slice(0, MOST_CHANGES) });
      if (watched === followed && (events.length || watched.wasLost)) {
        watched.wasLost = false;
        showChanges(watched);
        await show();
      }
    }
  } catch (problem) {
    watched.wasLost = true;
    if (watched === followed) fail(problem);
  }
  // A frame comes only while the page is in sight.
  setTimeout(() => requestAnimationFrame(follow), POLL_MS);
}

function showOnly(part) {
  for (const id of ['sign-in', 'none', 'browser']) byId(id).hidden = id !== part;
  byId('leave').hidden = part === 'sign-in';
}

function showDoor() {
  [token, followed] = [undefined, {}];
  showOnly('sign-in');
  byId('token').focus();
}

byId('sign-in').onsubmit = async (event) => {
  event.preventDefault();
  const typed = byId('token').value.trim();
  try {
    const { workspaces } = await call('workspaces', { token: typed });
    [token, byId('token').value] = [typed, ''];
    byId('workspace').replaceChildren(...workspaces.map(({ name }) => make('option', {}, name)));
    showOnly(workspaces.length ? 'browser' : 'none');
    notify();
    await show();
  } catch (problem) {
    notify(problem.status === 401 ? 'The server does not accept that token.' : sentence(problem.message));
  }
};
byId('leave').onclick = () => location.replace(location.pathname);
byId('workspace').onchange = ({ target }) => (location.hash = new URLSearchParams({ workspace: target.value }));
addEventListener('hashchange', show);
showDoor();
follow();
