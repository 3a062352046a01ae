// The address's fragment says what is shown, so links, Back and a reload all work.

import { ask, complain, doing, login, post } from './agent-api.js';
import { showConnections } from './agent-connections.js';
import { showSession } from './agent-session.js';
import { byId, fragment, make, notify } from '../../lib/dom.js';
import { showRows } from '../../components/versions.js';

const LIST_MS = 4000;
const form = byId('new');
let listed = [];

function showList() {
  const ids = new Set(listed.map(({ id }) => id));
  const family = (session) => [session, ...listed.filter(({ parent }) => parent === session.id).flatMap(family)];
  const rows = listed.filter(({ parent }) => !ids.has(parent)).flatMap(family);
  showRows('sessions', rows, 'No session yet', ({ id, parent, title, repository, status }) => [
    { session: id }, parent ? 'child' : '', title ?? repository, status, id === fragment().session,
  ]);
}

async function refreshList() {
  const { sessions } = await ask('GET', 'sessions?limit=200');
  if (JSON.stringify(sessions) === JSON.stringify(listed)) return;
  listed = sessions;
  showList();
}

function onSession({ id, status, title }) {
  const row = listed.find((session) => session.id === id);
  if (!row || (row.status === status && row.title === title)) return;
  Object.assign(row, { status, title });
  showList();
}

function show() {
  if (!login.token) return;
  const { session, page } = fragment();
  const part = session ? 'session' : page === 'connections' ? page : 'new';
  for (const id of ['new', 'connections']) byId(id).hidden = id !== part;
  notify();
  showList();
  showSession(session, onSession);
  Promise.all([refreshList(), part === 'connections' && showConnections()]).catch(complain);
}

function showDoor() {
  login.token = undefined;
  showSession();
  [byId('sign-in').hidden, byId('console').hidden, byId('leave').hidden] = [false, true, true];
  byId('token').focus();
}

async function keepListFresh() {
  if (login.token) await refreshList().catch(() => {});
  // A frame comes only while the page is in sight.
  setTimeout(() => requestAnimationFrame(keepListFresh), LIST_MS);
}

byId('sign-in').onsubmit = async (event) => {
  event.preventDefault();
  const token = byId('token').value.trim();
  try {
    const { harnesses, services } = await ask('GET', 'harnesses', { token });
    [login.token, byId('token').value] = [token, ''];
    form.elements.harness.replaceChildren(...harnesses.map(({ name }) => make('option', {}, name)));
    byId('connect').elements.service.replaceChildren(...services.map((name) => make('option', {}, name)));
    [byId('sign-in').hidden, byId('console').hidden, byId('leave').hidden] = [true, false, false];
    show();
  } catch (problem) {
    complain(problem.status === 401 ? { status: 401, message: 'the server does not accept that token' } : problem);
  }
};
form.elements.harness.onchange = ({ target }) => (byId('command').hidden = target.value !== 'command');
form.onsubmit = doing(async ({ command, connections, review, ...fields }) => {
  const { id } = await post('sessions', {
    ...fields,
    command: fields.harness === 'command' && command ? ['sh', '-c', command] : undefined,
    connections: connections?.split(/[\s,]+/).filter(Boolean),
    requires: review && ['review'],
  });
  form.elements.message.value = '';
  location.hash = new URLSearchParams({ session: id });
});
byId('leave').onclick = () => location.replace(location.pathname);
login.onRefused = showDoor;
addEventListener('hashchange', show);
showDoor();
keepListFresh();
