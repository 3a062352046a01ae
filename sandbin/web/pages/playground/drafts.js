// What is in the editor: a draft for each language, or a program on loan from a link or an example.
import { byId, make, notify } from '../../lib/dom.js';
import { Editor } from '../../components/editor.js';
import { showDefaults, showInput } from './options.js';
import { call } from '../../lib/server.js';
import { load, save } from '../../lib/storage.js';
import { languageName, sentence } from '../../lib/words.js';

const picker = byId('language');
const editor = new Editor(byId('editor'), keepDraft);
let offer;
let displaced; // the draft that the next edit replaces

editor.field.setAttribute('aria-describedby', 'editor-keys');

export const language = () => offer.languages.find(({ name }) => name === picker.value);
export const code = () => editor.code;

function keepDraft() {
  if (!offer) return;
  if (displaced) offerBack(displaced, 'Your edit has replaced your earlier draft.');
  displaced = undefined;
  if (location.hash) history.replaceState(null, '', location.pathname);
  save('language', picker.value);
  if (!save(`draft.${picker.value}`, editor.code)) notify('This browser cannot store your draft, so a reload will lose it.');
}

function offerBack(own, text) {
  notify(text, 'Back to my draft', () => {
    show(own);
    keepDraft();
    notify();
    editor.field.focus();
  });
}

function show(text) {
  displaced = undefined;
  editor.open(text, language().source);
  showDefaults(language().limits, offer.ceilings);
}

const draft = () => load(`draft.${picker.value}`);

// The draft is replaced only by an edit, and can be had back until the notice goes.
function lend(text, what) {
  const own = draft();
  show(text);
  if (!own || own === text) return;
  displaced = own;
  offerBack(own, `This is ${what}. Editing it replaces your draft.`);
}

async function openLink(id) {
  try {
    const run = await call(`r/${id}/data`);
    if (!offer.languages.some(({ name }) => name === run.language)) throw new Error(`this server no longer has ${run.language}`);
    picker.value = run.language;
    showInput(run.stdinEncoding ? '' : run.stdin, Boolean(run.stdin));
    lend(run.code, 'the program from the link');
    if (run.files || run.args || run.compileArgs || run.stdinEncoding) {
      byId('notice').hidden = false;
      byId('notice').append(make('span', {}, 'Its files, arguments and binary input are not brought here.'));
    }
  } catch (problem) {
    notify(`The link’s program could not be opened. ${sentence(problem.message)}`);
  }
}

export async function openDrafts() {
  offer = await call('languages');
  const option = ({ name, version }) => make('option', { value: name }, `${languageName(name)} ${version ?? ''}`);
  picker.replaceChildren(...offer.languages.map(option));
  if (offer.languages.some(({ name }) => name === load('language'))) picker.value = load('language');
  picker.onchange = () => {
    save('language', picker.value);
    notify();
    show(draft() ?? language().example ?? '');
  };
  byId('example').onclick = () => lend(language().example ?? '', 'the example');
  show(draft() ?? language().example ?? '');
  const [, id] = location.hash.match(/^#from=([\w-]+)$/) ?? [];
  if (id) await openLink(id);
}
