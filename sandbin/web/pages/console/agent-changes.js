// Shows one change set, and approves it. It never swaps under its reader, who approves what is shown.

import { ask, doing, persist, post, short } from './agent-api.js';
import { figures } from './agent-transcript.js';
import { byId, make } from '../../lib/dom.js';
import { fragment, goTo, readable } from '../../lib/place.js';
import { diffLines } from '../../components/versions.js';
import { bytes } from '../../lib/words.js';

const MOST_BYTES = 4 << 20;
// What would hide code, or reorder it.
const UNSEEN = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\p{Default_Ignorable_Code_Point}]|\r(?!\n|$)/gu;
const UNSHOWN = 'Its content is not shown. One NUL byte makes a file binary, so this may be code.';

let shown = {};

const visible = (text) => text.replace(UNSEEN, (mark) => `‹U+${mark.codePointAt(0).toString(16).toUpperCase().padStart(4, '0')}›`);
const path = ({ session, change }) => `sessions/${change.owner ?? session}/changes/${change.id}`;

function heading({ path: name, status, oldMode, mode, binary }) {
  const kind = { 100755: 'executable', 120000: 'link', 160000: 'submodule' }[mode];
  const notes = [status, binary && 'binary', oldMode && mode && oldMode !== mode ? `mode ${oldMode} → ${mode}` : kind];
  return make('h3', {}, visible(readable(name)).replaceAll('\n', '‹U+000A›'), make('small', {}, notes.filter(Boolean).join(', ')));
}

function hunks(text) {
  const lines = make('pre');
  for (const run of diffLines(visible(text))) lines.append(run); // too many to be arguments
  return lines;
}

async function load(wanted) {
  const { files } = await ask('GET', path(wanted));
  const isLarge = wanted.change.bytes > MOST_BYTES;
  const patch = isLarge ? '' : await (await ask('GET', `${path(wanted)}/patch`, { raw: true })).text();
  if (wanted !== shown) return;
  const parts = `\n${patch.slice(0, -1)}`.split('\ndiff --git ').slice(1);
  const sections = files.map((file) => {
    // A file that becomes a link, or the reverse, has two parts.
    const changesKind = file.mode && file.oldMode && file.mode.slice(0, 2) !== file.oldMode.slice(0, 2);
    const texts = parts.splice(0, changesKind ? 2 : 1).filter((part) => part.includes('\n@@'));
    return make('section', {}, heading(file), file.binary && file.mode ? make('p', { className: 'notice' }, UNSHOWN) : '', ...texts.map(hunks));
  });
  byId('diff').replaceChildren(isLarge ? make('p', { className: 'notice' }, `At ${bytes(wanted.change.bytes)} it is too large to show. Download it to read it.`) : '');
  for (const section of sections) byId('diff').append(section);
  wanted.isLoaded = true;
  showChanges(wanted.state);
}

// The change set that a child was given, if any. It belongs to an ancestor, which is its `owner`.
export async function findGivenChange({ parent, baseCommit }, signal) {
  if (!parent) return undefined;
  const above = await ask('GET', `sessions/${parent}`, { signal });
  const change = above.changeSets.find(({ commit, earlierCommits }) => [commit, ...earlierCommits].includes(baseCommit));
  return change ? { ...change, owner: parent } : findGivenChange({ parent: above.parent, baseCommit }, signal);
}

// The id of the change set on the screen, if it is the session's own.
export const shownChange = () => (shown.change?.owner ? undefined : shown.change?.id);

export function showChanges(state) {
  if (!state) return void (shown = {});
  const choices = state.given ? [state.given, ...state.changeSets] : state.changeSets;
  const wanted = fragment().change ?? shown.change?.id ?? state.given?.id ?? state.changeSet;
  const change = choices.find(({ id }) => id === wanted) ?? choices.at(-1);
  [byId('unchanged').hidden, byId('change-bar').hidden] = [Boolean(change), !change];
  byId('newer').hidden = !change || change === state.given || change.id === state.changeSet;
  if (!change || change.commit !== shown.change?.commit) {
    byId('diff').replaceChildren();
    shown = { session: state.id, change };
    const own = shown;
    if (change) persist({ get aborted() { return own !== shown; } }, () => load(own).then(() => true));
  }
  if (!change) return;
  shown.state = state;
  const option = (each) => make('option', { value: each.id, selected: each === change }, `${each.owner ? 'Under review' : `Turn ${each.turn}`}: ${figures(each)}${each.id === state.changeSet ? ' (latest)' : ''}${each.outdated ? ' (before the rebase)' : ''}`);
  byId('change').replaceChildren(...choices.map(option));
  const isApproved = state.approval?.commit === change.commit;
  Object.assign(byId('approve'), {
    textContent: `${isApproved ? 'Approved' : 'Approve'} ${short(change.commit)}`,
    disabled: isApproved || change.outdated || !shown.isLoaded || state.status === 'merged',
    hidden: Boolean(state.parent),
  });
}

byId('change').onchange = ({ target }) => goTo({ ...fragment(), change: target.value });
byId('approve').onclick = doing(() => post(`sessions/${shown.session}/approval`, { commit: shown.change.commit }));
byId('download').onclick = doing(async () => {
  const download = `${short(shown.change.commit)}.patch`;
  const href = URL.createObjectURL(await ask('GET', `${path(shown)}/patch`, { raw: true }));
  make('a', { href, download }).click();
  URL.revokeObjectURL(href);
});
