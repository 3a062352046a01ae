// The panel of limits and first input. An empty limit means the default that it shows.
import { byId, make } from '../../lib/dom.js';
import { load, save } from '../../lib/storage.js';

const MIB = 1 << 20;
const TYPING_MS = 30_000; // the usual 5 s is too short for a person to answer a prompt
// The label, the unit and the least value.
const LIMITS = {
  wallClockMs: ['Time, s', 1000, 1],
  memoryBytes: ['Memory, MiB', MIB, 4 * MIB],
  cpuPercent: ['CPU, %', 1, 1],
  pids: ['Processes', 1, 1],
  outputBytes: ['Output, KiB', 1024, 0],
};
const form = byId('options');
const fields = {};
let defaults = {};

for (const [name, [label, unit, least]] of Object.entries(LIMITS)) {
  fields[name] = make('input', { type: 'number', step: unit > 1 ? 'any' : 1, min: least / unit, value: load('options')?.[name] ?? '' });
  byId('limits').append(make('label', {}, label, fields[name]));
}
showInput(load('options')?.stdin ?? '', load('options')?.closeStdin ?? false);

function reveal(open) {
  form.hidden = !open;
  byId('show-options').ariaExpanded = String(open);
}

byId('show-options').onclick = () => reveal(form.hidden);
form.onsubmit = (event) => event.preventDefault();
form.oninput = () => {
  const typed = Object.entries(fields).map(([name, field]) => [name, field.value]);
  save('options', { ...Object.fromEntries(typed), stdin: byId('first-input').value, closeStdin: byId('close-input').checked });
};

export function showInput(stdin, closeStdin) {
  byId('first-input').value = stdin;
  byId('close-input').checked = closeStdin;
  if (stdin || closeStdin) reveal(true); // or it would be sent unseen
}

export function showDefaults(limits, ceilings) {
  defaults = { wallClockMs: Math.max(limits.wallClockMs, Math.min(TYPING_MS, ceilings.wallClockMs)) };
  for (const [name, [, unit]] of Object.entries(LIMITS)) {
    fields[name].placeholder = (defaults[name] ?? limits[name]) / unit;
    fields[name].max = ceilings[name] / unit;
  }
}

// The request's fields, or nothing if one is wrong, which the browser then points out.
export function readOptions() {
  if (!form.checkValidity()) {
    reveal(true);
    form.reportValidity();
    return undefined;
  }
  const limits = { ...defaults };
  for (const [name, field] of Object.entries(fields)) {
    if (field.value) limits[name] = Math.round(field.valueAsNumber * LIMITS[name][1]);
  }
  return { limits, stdin: byId('first-input').value, closeStdin: byId('close-input').checked };
}
