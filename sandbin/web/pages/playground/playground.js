import { byId, notify } from '../../lib/dom.js';
import { code, language, openDrafts } from './drafts.js';
import { IMAGE_GLOBS } from '../../components/files.js';
import { canGetKey, currentKey, refreshQuota, showKeys } from './keys.js';
import { LiveRun } from './live-run.js';
import { hasLongLine, LONG_LINE, offerImages, readOptions } from './options.js';
import { RunView } from '../../components/run-view.js';
import { address, call } from '../../lib/server.js';
import { thisTab } from '../../lib/storage.js';
import { sentence, span } from '../../lib/words.js';

const PROMPT_MS = 250;
const PLOTTING = ['python', 'pypy'];
const view = new RunView();
const line = byId('line');
let run;
let hasTerminal = false;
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

// The tab remembers its latest run, so that a reload or Back shows it again.
function follow(latest) {
  thisTab.save('run', latest);
  view.clear();
  showLink();
  run = new LiveRun(latest.id, listener);
  hasTerminal = latest.hasTerminal;
  enable(['stop'], true);
  allowTyping(latest.mayType);
}

function endRun() {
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
    thisTab.save('run');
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

async function stopEarlierRun() {
  run.leave();
  const { result } = (await run.stop()) ?? {};
  if (result) listener.take({ type: 'finished', result });
  else view.say('Stopped', 'limit');
  endRun();
}

// The last run stays on the page until the server has accepted this one.
async function start() {
  const options = !starting && !byId('run').disabled && readOptions();
  if (!options) return;
  const { name, compiled } = language();
  const body = { language: name, code: code(), collect: IMAGE_GLOBS, plots: PLOTTING.includes(name), ...options };
  starting = mayTakeFocus = true;
  if (run) await stopEarlierRun();
  const restoreStatus = view.keepStatus();
  notify();
  view.say('Starting', 'busy');
  byId('status').scrollIntoView({ block: matchMedia('(max-width: 860px)').matches ? 'center' : 'nearest' });
  try {
    const { runId } = await call('runs', { method: 'POST', key: currentKey(), body });
    if (compiled) view.say('Compiling', 'busy');
    follow({ id: runId, mayType: !options.closeStdin, hasTerminal: Boolean(options.terminal), from: location.hash });
  } catch (problem) {
    restoreStatus();
    notify(...explain(problem));
  }
  starting = false;
  refreshQuota();
}

// Returns whether it was sent. A terminal echoes it by itself.
function type(text) {
  if (hasTerminal && hasLongLine(text)) {
    notify(LONG_LINE);
    return false;
  }
  if (text) run.send({ type: 'stdin', text });
  if (text && !hasTerminal) view.echo(text);
  line.value = '';
  return true;
}

function closeInput() {
  if (!type(line.value)) return;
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
    offerImages();
    await Promise.all([openDrafts(), refreshQuota()]);
    enable(['run'], true);
    view.say('Ready', '', 'Each run gets a sandbox of its own, with no network.');
    const latest = thisTab.load('run');
    if (latest && [latest.from, ''].includes(location.hash)) follow(latest); // not beside another link's program
  } catch (problem) {
    notify(sentence(problem.message), 'Try again', open);
  }
}

byId('run').onclick = ({ detail }) => detail > 1 || start(); // a double click counts once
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
  if (type(line.value.slice(0, line.selectionStart) + pasted.slice(0, cut))) line.value = pasted.slice(cut) + after;
};
addEventListener('pointerdown', () => (mayTakeFocus = false));
addEventListener('keydown', (event) => {
  if (!event.repeat) mayTakeFocus = false;
  if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey) || byId('keys').open) return;
  event.preventDefault();
  if (!event.repeat) start();
});
open();
