// The address's fragment says what is shown, so links, Back and a reload all work.

import { ask, complain, doing, post } from './agent-api.js';
import { showConnections } from './agent-connections.js';
import { showSession } from './agent-session.js';
import { isSignedIn, signIn } from '../../components/sign-in.js';
import { showRows } from '../../components/versions.js';
import { byId, make, notify, repeat } from '../../lib/dom.js';
import { fragment, goTo } from '../../lib/place.js';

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
  if (!isSignedIn()) return;
  const { session, page } = fragment();
  const part = session ? 'session' : page === 'connections' ? page : 'new';
  for (const id of ['new', 'connections']) byId(id).hidden = id !== part;
  notify();
  showList();
  showSession(session, onSession);
  Promise.all([refreshList(), part === 'connections' && showConnections()]).catch(complain);
}

// The second click of a double click would act again, on whatever the first one left.
function ignoreSecondClick(event) {
  if (event.detail < 2 || !event.target.closest('button')) return;
  event.preventDefault();
  event.stopPropagation();
}

byId('console').addEventListener('click', ignoreSecondClick, { capture: true });
form.elements.harness.onchange = ({ target }) => (byId('command').hidden = target.value !== 'command');
form.onsubmit = doing(async ({ command, connections, review, ...fields }) => {
  const task = form.elements.message.value;
  const { id } = await post('sessions', {
    ...fields,
    command: fields.harness === 'command' && command ? ['sh', '-c', command] : undefined,
    connections: connections?.split(/[\s,]+/).filter(Boolean),
    requires: review && ['review'],
  });
  if (form.elements.message.value !== task) return refreshList(); // the next task is being written
  form.elements.message.value = '';
  if (!form.hidden) goTo({ session: id });
});
addEventListener('hashchange', show);

const { harnesses, services } = await signIn('api/harnesses');
form.elements.harness.replaceChildren(...harnesses.map(({ name }) => make('option', {}, name)));
byId('connect').elements.service.replaceChildren(...services.map((name) => make('option', {}, name)));
byId('console').hidden = false;
show();
repeat(() => refreshList().catch(() => {}), LIST_MS);
