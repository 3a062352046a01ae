// Follows one session's journal, and shows what can be done with it.

import { ask, doing, isUnfinished, persist, post, short, toneOf, toneOfVerdict } from './agent-api.js';
import { findGivenChange, showChanges, shownChange } from './agent-changes.js';
import { Drafts } from './agent-drafts.js';
import { showGate } from './agent-gate.js';
import { showTerminal } from './agent-terminal.js';
import { clearTranscript, transcribe } from './agent-transcript.js';
import { askFirst } from '../../components/confirm.js';
import { linkTo } from '../../components/versions.js';
import { byId, make, showFigures } from '../../lib/dom.js';
import { fragment, goTo } from '../../lib/place.js';
import { sentence } from '../../lib/words.js';

const VIEWS = { transcript: 'Transcript', changes: 'Changes', terminal: 'Terminal' };
const messages = new Drafts(byId('send').elements.text);
const briefs = new Drafts(byId('delegate').elements.message);

let followed = {}; // its id, its state, and the way to stop

const path = (rest = '') => `sessions/${encodeURIComponent(followed.id)}${rest}`;

function resultOf(result) {
  if (!result) return [make('b', { className: 'busy' }, 'working')];
  if (!result.value) return [make('b', { className: 'bad' }, 'failed'), make('p', { className: 'quiet' }, sentence(result.message))];
  const { verdict, summary, findings = [], conflicts = [], commands = [], sources = [] } = result.value;
  const details = [
    ...findings.map((found) => `${found.severity}, ${found.path}${found.line ? `:${found.line}` : ''}: ${found.message}`),
    ...commands.map(({ command, exitCode }) => `${command}: exit code ${exitCode}`),
    ...conflicts,
    ...sources,
  ];
  const className = toneOfVerdict(verdict);
  return [make('b', { className }, verdict?.replace('_', ' ') ?? 'answered'), ...[summary, ...details].map((text) => make('p', { className: 'quiet' }, text))];
}

function showView() {
  const { state, id } = followed;
  const view = Object.hasOwn(VIEWS, fragment().view) ? fragment().view : 'transcript';
  if (followed.view !== view) {
    const focused = [...byId('views').children].indexOf(document.activeElement);
    byId('views').replaceChildren(...Object.entries(VIEWS).map(([name, text]) => linkTo({ session: id, view: name }, { className: 'button', current: name === view }, text)));
    byId('views').children[focused]?.focus();
    for (const name in VIEWS) byId(`${name}-view`).hidden = name !== view;
    if (view === 'transcript') byId('transcript').scrollTop = byId('transcript').scrollHeight;
    followed.view = view;
  }
  showChanges(view === 'changes' && state);
  showGate(state);
  showTerminal(state);
}

function showState(state) {
  const { title, repository, status, harness, model, base, baseCommit, branch, parent, children, turns, result } = state;
  followed.state = state;
  byId('heading').textContent = title ?? repository;
  Object.assign(byId('status'), { textContent: status, className: `chip state ${toneOf(status)}` });
  showFigures(byId('facts'), {
    Repository: repository,
    Base: [base, baseCommit && short(baseCommit)].filter(Boolean).join(' at '),
    ...(parent ? { Parent: linkTo({ session: parent }, {}, parent.slice(0, 8)) } : { Branch: branch }),
    Harness: [harness, model].filter(Boolean).join(', '),
  });
  byId('result').hidden = !parent;
  byId('result').replaceChildren(make('h2', {}, 'Result'), make('div', {}, ...resultOf(result)));
  byId('children').replaceChildren(...children.map(({ id, kind, commit, result: brief }) =>
    make('li', {}, linkTo({ session: id }, {}, `${kind} of ${short(commit)}`), ': ', ...resultOf(brief && { value: brief.status === 'valid' && brief, message: brief.summary }))));
  byId('cancel').hidden = !turns.some(isUnfinished);
  byId('send').hidden = byId('close').hidden = byId('open-terminal').disabled = ['closed', 'failed'].includes(status);
  showView();
}

export function showSession(id, onState) {
  // Only once it is this one's, or a click would go to another session than the one shown.
  byId('session').hidden = !(id && id === followed.id && followed.state);
  if (id && id === followed.id) return followed.state && showView();
  followed.stop?.abort();
  followed = { id, stop: new AbortController() };
  showChanges();
  showGate();
  showTerminal();
  clearTranscript();
  messages.open(id);
  briefs.open(id);
  if (!id) return;
  const { signal } = followed.stop;
  let after = 0;
  let isStale = true;
  persist(signal, async (wasLost) => {
    if (isStale) {
      const state = await ask('GET', path(), { signal });
      state.given = followed.state ? followed.state.given : await findGivenChange(state, signal);
      byId('session').hidden = isStale = false;
      showState(state);
      onState(state);
    }
    const { events, next } = await ask('GET', path(`/events?after=${after}&wait=${!wasLost}`), { signal });
    transcribe(events);
    isStale = events.some(({ type, cursor }) => cursor > followed.state.cursor && !/^(agent|tool)_/.test(type));
    after = next;
  }).then(() => {
    if (!signal.aborted) showSession(); // the server refuses it, as when it was deleted elsewhere
  });
}

byId('send').onsubmit = doing(({ text }) => messages.send(() => post(path('/messages'), { text })));
byId('send').onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === 'Enter' && (ctrlKey || metaKey)) byId('send').requestSubmit();
};
byId('cancel').onclick = doing(() => ask('DELETE', path(`/turns/${followed.state.turns.find(isUnfinished).id}`)));
byId('delegate').onsubmit = doing((fields) => briefs.send(() => post(path('/children'), { ...fields, changeSet: shownChange() })));
byId('close').onclick = doing(async () => {
  if (await askFirst('Close this session? It takes no more messages.', 'Close session')) await post(path('/close'));
});
byId('delete').onclick = doing(async () => {
  const { id } = followed;
  if (!(await askFirst('Delete this session, with its transcript and changes?', 'Delete'))) return;
  await ask('DELETE', path());
  if (fragment().session === id) goTo({});
});
