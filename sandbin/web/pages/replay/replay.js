import { byId, notify } from '../../lib/dom.js';
import { Editor } from '../../components/editor.js';
import { showFile } from '../../components/files.js';
import { RunView } from '../../components/run-view.js';
import { address, call } from '../../lib/server.js';
import { languageName, sentence } from '../../lib/words.js';

const MAX_PAUSE_MS = 800;
const view = new RunView();
const control = byId('control');

// Gives each message its time in the replay. A pause is a time without output; the samples that
// fall in a long one are squeezed into it.
function schedule({ chunks, stats, result }) {
  const marks = [...chunks.map((chunk) => ({ type: 'chunk', ...chunk })), { type: 'finished', result, t: result.durationMs }];
  const messages = [];
  let [before, at, sample] = [0, 0, 0];
  for (const mark of marks) {
    const pause = Math.max(0, mark.t - before);
    const scale = Math.min(1, MAX_PAUSE_MS / pause);
    for (; sample < stats.length && (stats[sample].t <= mark.t || mark.result); sample++) {
      messages.push({ type: 'stats', ...stats[sample], at: at + Math.min(pause, stats[sample].t - before) * scale });
    }
    [before, at] = [before + pause, at + pause * scale];
    messages.push({ ...mark, at });
  }
  return messages;
}

function play(messages) {
  const began = performance.now();
  let next = 0;
  let timer;
  const advance = (now) => {
    clearTimeout(timer);
    while (next < messages.length && messages[next].at <= now) view.take(messages[next++]);
    const ended = next === messages.length;
    byId('progress').value = ended ? 1 : now / messages.at(-1).at;
    control.textContent = ended ? 'Play again' : 'Skip to the end';
    control.onclick = () => (ended ? play(messages) : advance(Infinity));
    if (!ended) timer = setTimeout(() => advance(performance.now() - began), 15);
  };
  view.clear(messages.at(-1).result.outputEncoding);
  view.say('Replaying', 'busy');
  control.disabled = false;
  advance(0);
}

async function open() {
  try {
    notify();
    const id = location.pathname.split('/').at(-1);
    const [run, { languages }] = await Promise.all([call(`r/${id}/data`), call('languages')]);
    const created = new Date(run.createdAt);
    new Editor(byId('editor')).open(run.code, languages.find(({ name }) => name === run.language)?.source);
    byId('language').textContent = languageName(run.language);
    byId('created').dateTime = created.toISOString();
    byId('created').textContent = created.toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'short' });
    Object.assign(byId('open'), { href: address(`#from=${run.id}`), hidden: false });
    const words = ['image', 'limits', 'args', 'compileArgs'].filter((name) => run[name]).map((name) => `${name}: ${JSON.stringify(run[name])}\n`);
    byId('stdin').textContent = words.join('') + (run.stdinEncoding ? 'stdin, in base64: ' : '') + run.stdin;
    byId('given').append(...(run.files ?? []).map(showFile));
    byId('given').hidden = !byId('stdin').textContent && !run.files;
    play(schedule(run));
  } catch (problem) {
    notify(sentence(problem.message), 'Try again', open);
  }
}

open();
