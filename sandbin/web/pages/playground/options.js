// The panel of limits, image and first input. An empty limit means the default that it shows.
import { byId, make } from '../../lib/dom.js';
import { call } from '../../lib/server.js';
import { allTabs, thisTab } from '../../lib/storage.js';

const MIB = 1 << 20;
const TYPING_MS = 30_000; // the usual 5 s is too short for a person to answer a prompt
const TERMINAL = { terminal: { columns: 80, rows: 24 }, env: { PAGER: 'cat' } }; // the output cannot show a pager
const MOST_LINE_BYTES = 4095; // a terminal drops the rest
// The label, the unit and the least value.
const USUAL_LIMITS = {
  wallClockMs: ['Time, s', 1000, 1],
  memoryBytes: ['Memory, MiB', MIB, 4 * MIB],
  cpuPercent: ['CPU, %', 1, 1],
  pids: ['Processes', 1, 1],
  outputBytes: ['Output, KiB', 1024, 0],
};
// The others are shown only when a link sets them.
const LIMITS = {
  ...USUAL_LIMITS,
  cpuMs: ['CPU time, ms', 1, 1],
  maxChunks: ['Writes', 1, 1],
  fileSizeBytes: ['A file, MiB', MIB, 1],
  tmpfsBytes: ['All files, MiB', MIB, 1],
  openFiles: ['Open files', 1, 4],
  stackBytes: ['Stack, MiB', MIB, MIB],
  collectBytes: ['Pictures, MiB', MIB, 0],
};
// What a link's run may have that the panel cannot edit.
const EXTRAS = { files: 'files', args: 'arguments', compileArgs: 'compiler arguments', stdinEncoding: 'binary input' };
const form = byId('options');
const fields = {};
let defaults = {};
let images = [];
let extras; // defined while the options are a link's

export const LONG_LINE = 'A terminal takes lines of up to 4,095 bytes. For longer ones, turn it off under Limits.';
export const hasLongLine = (text) => text.split('\n').some((line) => new TextEncoder().encode(line).length > MOST_LINE_BYTES);

function reveal(open) {
  form.hidden = !open;
  byId('show-options').ariaExpanded = String(open);
}

// `chosen` is listed even if the server lacks it, so that the run is refused and does not go elsewhere.
function showImages(chosen) {
  const names = [...new Set([...images, chosen])].filter(Boolean);
  const option = (name) => make('option', { value: name }, name || 'None: the server’s own software');
  byId('image').replaceChildren(...['', ...names].map(option));
  byId('image').value = chosen;
  byId('images').hidden = !names.length;
}

function showExtras() {
  const names = Object.keys(EXTRAS).filter((name) => extras?.[name]).map((name) => EXTRAS[name]);
  byId('brought').hidden = !names.length;
  byId('brought').firstChild.textContent = `Also sent, from the link: ${names.join(', ')}.`;
}

function show({ stdin = '', closeStdin = false, terminal = true, image = '', ...rest } = {}) {
  for (const [name, field] of Object.entries(fields)) {
    field.value = rest[name] ?? '';
    field.parentElement.hidden = !(name in USUAL_LIMITS || field.value);
  }
  byId('first-input').value = stdin;
  byId('close-input').checked = closeStdin;
  byId('terminal').checked = terminal;
  showImages(image);
  extras = rest.extras;
  showExtras();
  if (stdin || closeStdin || image || extras) reveal(true); // or they would be sent unseen
}

function chosen() {
  return {
    ...Object.fromEntries(Object.entries(fields).map(([name, field]) => [name, field.value])),
    stdin: byId('first-input').value,
    closeStdin: byId('close-input').checked,
    terminal: byId('terminal').checked,
    image: byId('image').value,
    extras,
  };
}

// A link's options stay in this tab, and never replace the user's own.
export function keepOptions() {
  thisTab.save('options', chosen());
  if (!extras) allTabs.save('options', chosen());
}

// Shows the options of a permalink's run. One saved without `closeStdin` gets EOF if it had input.
export function borrowOptions(run) {
  const { files, args, compileArgs, stdin, stdinEncoding } = run;
  const limits = Object.entries(run.limits ?? {}).map(([name, value]) => [name, value / LIMITS[name][1]]);
  show({
    ...Object.fromEntries(limits),
    stdin: stdinEncoding ? '' : stdin,
    closeStdin: run.closeStdin ?? Boolean(stdin),
    terminal: Boolean(run.terminal),
    image: run.image,
    extras: { files, args, compileArgs, ...(stdinEncoding && { stdin, stdinEncoding }) },
  });
}

export function returnOptions() {
  if (!extras) return;
  show(allTabs.load('options'));
  keepOptions();
}

export function showDefaults(limits, ceilings) {
  defaults = {
    wallClockMs: Math.max(limits.wallClockMs, Math.min(TYPING_MS, ceilings.wallClockMs)),
    maxChunks: ceilings.maxChunks,
  };
  for (const [name, [, unit]] of Object.entries(LIMITS)) {
    fields[name].placeholder = (defaults[name] ?? limits[name]) / unit || '';
    fields[name].max = ceilings[name] ? ceilings[name] / unit : '';
  }
}

// The page works without images, so a failure to list them is not shown.
export async function offerImages() {
  ({ images } = await call('images/_usable').catch(() => ({ images })));
  showImages(byId('image').value);
}

// The request's fields, or nothing if one is wrong, which the browser then points out.
export function readOptions() {
  const { stdin, closeStdin, terminal, image } = chosen();
  byId('first-input').setCustomValidity(terminal && !closeStdin && hasLongLine(stdin) ? LONG_LINE : '');
  if (!form.checkValidity()) {
    reveal(true);
    form.reportValidity();
    return undefined;
  }
  const limits = { ...defaults };
  for (const [name, field] of Object.entries(fields)) {
    if (field.value) limits[name] = Math.round(field.valueAsNumber * LIMITS[name][1]);
  }
  return { limits, stdin, closeStdin, image: image || undefined, ...(terminal && TERMINAL), ...extras };
}

for (const [name, [label, unit, least]] of Object.entries(LIMITS)) {
  fields[name] = make('input', { type: 'number', step: unit > 1 ? 'any' : 1, min: least / unit });
  byId('limits').append(make('label', {}, label, fields[name]));
}
show(thisTab.load('options') ?? allTabs.load('options'));
byId('show-options').onclick = () => reveal(form.hidden);
byId('drop-brought').onclick = () => {
  extras = {};
  showExtras();
  keepOptions();
};
form.onsubmit = (event) => event.preventDefault();
form.oninput = keepOptions;
