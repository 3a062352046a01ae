// Joins the page to a session's turn that is a terminal.

import { ask, complain, doing, isUnfinished, persist, post } from './agent-api.js';
import { byId, make } from '../../lib/dom.js';
import { Screen } from './screen.js';

const LINE_PIXELS = 18;
const ARROWS = { ArrowUp: 'A', ArrowDown: 'B', ArrowRight: 'C', ArrowLeft: 'D', Home: 'H', End: 'F' };
const KEYS = { Enter: '\r', Backspace: '\x7f', Tab: '\t', Escape: '\x1b', Delete: '\x1b[3~', PageUp: '\x1b[5~', PageDown: '\x1b[6~' };
const [view, keys] = [byId('screen'), byId('keys')];

let session;
let joined = {};

function size() {
  const pen = make('canvas').getContext('2d');
  pen.font = `13px ${getComputedStyle(view).fontFamily}`;
  const columns = Math.floor(view.clientWidth / pen.measureText('0').width);
  return columns ? { columns, rows: Math.max(2, Math.floor(view.clientHeight / LINE_PIXELS)) } : { columns: 80, rows: 24 };
}

// One request at a time, so that keys keep their order.
async function tell({ text = '', ...resize }) {
  const own = joined;
  if (!own.screen) return;
  own.unsent = { ...own.unsent, ...resize, text: (own.unsent?.text ?? '') + text };
  if (own.isSending) return;
  for (own.isSending = true; own.unsent && own === joined;) {
    const body = own.unsent;
    own.unsent = undefined;
    await ask('POST', `${own.path}/input`, { body }).catch((problem) => problem.status === 409 || complain(problem));
  }
  own.isSending = false;
}

function fit() {
  if (!joined.screen || !view.clientWidth) return;
  const { columns, rows } = size();
  if (joined.screen.resize(columns, rows)) tell({ columns, rows });
}

export function showTerminal(state) {
  session = state?.id;
  const turn = state?.turns.find((each) => each.terminal && isUnfinished(each));
  const path = turn && `sessions/${session}/turns/${turn.id}`;
  byId('no-terminal').hidden = Boolean(turn);
  byId('terminal').hidden = byId('terminal-bar').hidden = !turn;
  byId('terminal-state').textContent = turn?.status === 'queued' ? 'It waits for the turns before it.' : 'Later turns wait until you exit. Shift+Tab leaves the terminal.';
  if (path === joined.path) return;
  joined.stop?.abort();
  joined = { path, stop: new AbortController() };
  if (!turn) return;
  const { signal } = joined.stop;
  let after = 0;
  // A question in what is replayed was answered long ago.
  const reply = (text) => after && view.clientWidth && tell({ text });
  const screen = (joined.screen = new Screen(view, reply));
  keys.focus();
  fit();
  persist(signal, async () => {
    const { text, next, ended } = await ask('GET', `${path}/screen?after=${after}`, { signal });
    screen.write(text);
    if (next && !after && view.clientWidth) tell(size()); // which it could not take while it waited
    after = next;
    return ended;
  });
}

keys.onkeydown = (event) => {
  const { key, ctrlKey, altKey, metaKey, shiftKey, isComposing } = event;
  if (isComposing || metaKey || (shiftKey && (key === 'Tab' || ctrlKey)) || (ctrlKey && (altKey || key === 'v'))) return;
  let text = KEYS[key] ?? (ARROWS[key] && `\x1b${joined.screen.hasApplicationKeys ? 'O' : '['}${ARROWS[key]}`);
  if (ctrlKey && /^[a-z[\\\] ]$/i.test(key)) text = String.fromCharCode(key.charCodeAt(0) & 31);
  if (!text) return;
  event.preventDefault();
  tell({ text });
};
keys.oninput = ({ isComposing }) => {
  if (isComposing || !keys.value) return;
  tell({ text: keys.value.replaceAll('\n', '\r') });
  keys.value = '';
};
keys.addEventListener('compositionend', keys.oninput);
view.onclick = () => getSelection().isCollapsed && keys.focus();
new ResizeObserver(fit).observe(view);
byId('open-terminal').onclick = doing(() => post(`sessions/${session}/terminal`));
byId('end-terminal').onclick = doing(() => ask('DELETE', joined.path));
