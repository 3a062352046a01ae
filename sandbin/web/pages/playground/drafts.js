// What is in the editor: one of a language's drafts, or a program on loan from a link or an example.
import { byId, make, notify } from '../../lib/dom.js';
import { listDrafts, replaceDraft, restoreDraft } from './draft-store.js';
import { Editor } from '../../components/editor.js';
import { borrowOptions, keepOptions, returnOptions, showDefaults } from './options.js';
import { call } from '../../lib/server.js';
import { allTabs, thisTab } from '../../lib/storage.js';
import { languageName, sentence } from '../../lib/words.js';

const picker = byId('language');
const others = byId('drafts');
const editor = new Editor(byId('editor'), keepDraft);
const written = new Map(); // the latest edit in this tab, by language
let offer;
let shown; // the draft in the editor; undefined for a program on loan

editor.field.setAttribute('aria-describedby', 'editor-keys');

export const language = () => offer.languages.find(({ name }) => name === picker.value);
export const code = () => editor.code;

const isOffered = (wanted) => offer.languages.some(({ name }) => name === wanted);
const ownDraft = () => thisTab.load(`draft.${picker.value}`) ?? listDrafts(picker.value)[0];

function keepLanguage() {
  for (const storage of [thisTab, allTabs]) storage.save('language', picker.value);
}

function leaveLink() {
  if (location.hash) history.replaceState(null, '', location.pathname);
}

function keepDraft() {
  if (!offer) return;
  if (shown === undefined) {
    offerBack('This is a new draft. Your earlier one is kept.');
    keepOptions();
  }
  leaveLink();
  keepLanguage();
  const isKept = replaceDraft(picker.value, shown, editor.code);
  shown = editor.code;
  written.set(picker.value, shown);
  thisTab.save(`draft.${picker.value}`, shown);
  if (!isKept) notify('This browser cannot store your draft, so it may be lost when this tab closes.');
  listOthers();
}

function listOthers() {
  const drafts = [...new Set(listDrafts(picker.value))].filter((text) => text && text !== editor.code);
  const option = (text) => make('option', { value: text }, text.trim().replace(/\s+/g, ' ').slice(0, 60));
  others.replaceChildren(make('option', { value: '', hidden: true }, 'Other drafts'), ...drafts.map(option));
  others.value = '';
  others.hidden = !drafts.length;
}

function show(text) {
  editor.open(text, language().source);
  showDefaults(language().limits, offer.ceilings);
  listOthers();
}

function showDraft(text) {
  shown = text;
  thisTab.save(`draft.${picker.value}`, text);
  show(text ?? language().example ?? '');
}

function switchTo(text) {
  leaveLink();
  keepLanguage();
  returnOptions();
  notify();
  showDraft(text);
}

function offerBack(words) {
  const own = ownDraft();
  if (!own || own === editor.code) return;
  notify(words, 'Back to my draft', () => {
    switchTo(own);
    editor.field.focus();
  });
}

function lend(text, what) {
  shown = undefined;
  show(text);
  offerBack(`This is ${what}. Editing it starts a new draft.`);
}

async function openLink(id) {
  try {
    const run = await call(`r/${id}/data`);
    if (!isOffered(run.language)) throw new Error(`this server no longer has ${run.language}`);
    picker.value = run.language;
    borrowOptions(run);
    lend(run.code, 'the program from the link');
  } catch (problem) {
    notify(`The link’s program could not be opened. ${sentence(problem.message)}`);
  }
}

function onOtherTab() {
  for (const [name, text] of written) restoreDraft(name, text);
  listOthers();
}

export async function openDrafts() {
  offer = await call('languages');
  const option = ({ name, version }) => make('option', { value: name }, `${languageName(name)} ${version ?? ''}`);
  picker.replaceChildren(...offer.languages.map(option));
  picker.value = [thisTab.load('language'), allTabs.load('language'), picker.value].find(isOffered);
  picker.onchange = () => switchTo(ownDraft());
  others.onchange = () => {
    switchTo(others.value);
    editor.field.focus();
  };
  byId('example').onclick = () => lend(language().example ?? '', 'the example');
  addEventListener('storage', onOtherTab);
  showDraft(ownDraft());
  const [, id] = location.hash.match(/^#from=([\w-]+)$/) ?? [];
  if (id) await openLink(id);
}
