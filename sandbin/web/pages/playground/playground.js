import { byId, notify } from '../../lib/dom.js';
import { code, language, openDrafts } from './drafts.js';
import { IMAGE_GLOBS } from '../../components/files.js';
import { canGetKey, currentKey, refreshQuota, showKeys } from './keys.js';
import { LiveRun } from './live-run.js';
import { readOptions } from './options.js';
import { RunView } from '../../components/run-view.js';
import { address, call } from '../../lib/server.js';
import { sentence, span } from '../../lib/words.js';

const PROMPT_MS = 250;
const view = new RunView();
const line = byId('line');
let run;
let starting = false;
let promptTimer;
let mayTakeFocus = false;

// A control that is disabled while it has the focus would leave the keyboard nowhere. In the output,
// what is still being typed does no harm.
function enable(ids, enabled) {
  for (const id of ids) {
    if (!enabled && document.activeElement === byId(id)) byId('output').focus({ preventScroll: true });
    byId(id).disabled = !enabled;
  }
}

function allowTyping(allowed) {
  enable(['line', 'send', 'eof'], allowed);
  line.placeholder = allowed ? 'Type a line, and press Enter' : 'Input, while it runs';
}

function showLink(id) {
  const link = id ? address(`r/${id}`) : '';
  byId('link').value = byId('replay').href = link;
  byId('replay').hidden = !id;
  byId('copy').textContent = 'Copy';
  enable(['link', 'copy'], Boolean(id));
}

// For this tab only, so that a reload takes the run up again.
function remember(id) {
  try {
    sessionStorage.setItem('sandbin.run', id);
  } catch { /* storage is turned off */ }
}

function remembered() {
  try {
    return sessionStorage.getItem('sandbin.run');
  } catch {
    return '';
  }
}

function follow(id, mayType) {
  remember(id);
  run = new LiveRun(id, listener);
  enable(['stop'], true);
  allowTyping(mayType);
}

function endRun() {
  remember('');
  run = undefined;
  enable(['stop'], false);
  allowTyping(false);
}

// A program that stops in the middle of a line is probably asking something.
function watchForPrompt({ text }) {
  clearTimeout(promptTimer);
  if (!text.endsWith('\n')) promptTimer = setTimeout(() => mayTakeFocus && line.focus(), PROMPT_MS);
}

const listener = {
  take(message) {
    view.take(message);
    if (message.type === 'chunk') watchForPrompt(message);
    if (message.type !== 'finished') return;
    endRun();
    showLink(message.result.saved && message.result.id);
  },
  onConnection(up) {
    notify(up ? undefined : 'The connection was lost. The run goes on, and this page is reconnecting…');
  },
  onLost(why) {
    if (!why) {
      view.say('Disconnected', 'bad');
      notify('The server cannot be reached. If the run has ended, its result is waiting there.', 'Try again', () => run.connect());
      return;
    }
    endRun();
    view.say('Lost', 'bad');
    notify(why === 'unknown run id' ? 'The server no longer knows this run. It may have been restarted.' : sentence(why));
  },
};

function explain({ message, answer }) {
  const keys = canGetKey() ? ['Get a key', showKeys] : [];
  switch (answer.verdict) {
    case 'rate_limited':
      return [`You have used this hour’s runs. More come in ${span(answer.retryAfterMs)}.`, ...keys];
    case 'unauthorized':
      return ['This server runs code only for those with a key.', 'Enter a key', showKeys];
    case 'queue_full':
      return ['The server is busy, and its queue is full. This cost none of your quota.', 'Try again', start];
    case 'key_limit':
      return ['You already have as many runs going as this server allows at once.', 'Try again', start];
    case 'bad_request':
      return [`The server refused this run: ${message}.`];
    default:
      return [sentence(message), 'Try again', start];
  }
}

async function start() {
  const options = !starting && !byId('run').disabled && readOptions();
  if (!options) return;
  starting = mayTakeFocus = true;
  if (run) {
    run.leave();
    await run.stop();
  }
  endRun();
  notify();
  showLink();
  view.clear();
  view.say('Starting', 'busy');
  byId('status').scrollIntoView({ block: matchMedia('(max-width: 860px)').matches ? 'center' : 'nearest' });
  try {
    const body = { language: language().name, code: code(), collect: IMAGE_GLOBS, ...options };
    const { runId } = await call('runs', { method: 'POST', key: currentKey(), body });
    if (language().compiled) view.say('Compiling', 'busy');
    follow(runId, !options.closeStdin);
  } catch (problem) {
    view.say('Not started', 'bad');
    notify(...explain(problem));
  }
  starting = false;
  refreshQuota();
}

function type(text) {
  if (text) {
    run.send({ type: 'stdin', text });
    view.echo(text);
  }
  line.value = '';
}

function closeInput() {
  type(line.value);
  run.send({ type: 'stdin_close' });
  allowTyping(false);
}

async function copyLink() {
  byId('link').select();
  // The clipboard API is for HTTPS and localhost only.
  const copied = await navigator.clipboard?.writeText(byId('link').value).then(() => true, () => false);
  if (copied || document.execCommand('copy')) byId('copy').textContent = 'Copied';
}

async function open() {
  try {
    notify();
    await Promise.all([openDrafts(), refreshQuota()]);
    enable(['run'], true);
    view.say('Ready', '', 'Each run gets a sandbox of its own, with no network.');
    if (remembered()) follow(remembered(), true);
  } catch (problem) {
    notify(sentence(problem.message), 'Try again', open);
  }
}

byId('run').onclick = start;
byId('stop').onclick = () => run.stop();
byId('eof').onclick = closeInput;
byId('copy').onclick = copyLink;
byId('typing').onsubmit = (event) => {
  event.preventDefault();
  type(`${line.value}\n`);
};
line.onkeydown = (event) => {
  if (!event.ctrlKey || event.key.toLowerCase() !== 'd') return;
  event.preventDefault();
  closeInput();
};
// A one-line field would join pasted lines into one.
line.onpaste = (event) => {
  const pasted = event.clipboardData.getData('text').replace(/\r\n?/g, '\n');
  const cut = pasted.lastIndexOf('\n') + 1;
  if (!cut) return;
  event.preventDefault();
  const after = line.value.slice(line.selectionEnd);
  type(line.value.slice(0, line.selectionStart) + pasted.slice(0, cut));
  line.value = pasted.slice(cut) + after;
};
addEventListener('pointerdown', () => (mayTakeFocus = false));
addEventListener('keydown', (event) => {
  if (!event.repeat) mayTakeFocus = false;
  if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey) || byId('keys').open) return;
  event.preventDefault();
  if (!event.repeat) start();
});
open();
