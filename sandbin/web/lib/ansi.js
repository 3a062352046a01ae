// Reads one stream's escape sequences. Colours become a style; every other sequence is dropped.

const NAMES = ['soft', 'red', 'green', 'yellow', 'blue', 'magenta', 'cyan', 'ink'];
const SEQUENCE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z\\^-~])|[\x00-\x08\x0b-\x1f\x7f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/]?)$/;
const MOST_PARAMETERS = 256; // characters
const SWITCHES = { 1: 'bold', 2: 'dim', 3: 'italic', 4: 'underline', 7: 'inverse', 9: 'struck' };

function indexed(number) {
  if (number < 16) return `var(--${NAMES[number % 8]})`;
  if (number > 231) return `rgb(${Array(3).fill(8 + (number - 232) * 10)})`;
  const level = (step) => (Math.floor((number - 16) / step) % 6);
  return `rgb(${[36, 6, 1].map(level).map((value) => value && 55 + value * 40)})`;
}

// Takes the arguments of a 38 or 48 off the front of `codes`.
function extended(codes) {
  return codes.shift() === 5 ? indexed((codes.shift() ?? 0) & 255) : `rgb(${codes.splice(0, 3)})`;
}

function restyled(before, parameters) {
  let pen = { ...before };
  const codes = parameters.replace('::', ':').replace(/(^|;)4:(\d)/g, (_, at, kind) => at + (kind === '0' ? 24 : 4)).split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const part = code % 60 >= 40 ? 'back' : 'fore';
    if (code === 0) pen = {};
    else if (code === 22) pen.bold = pen.dim = false;
    else if (code in SWITCHES || code - 20 in SWITCHES) pen[SWITCHES[code % 20]] = code < 20;
    else if (code === 38 || code === 48) pen[part] = extended(codes);
    else if (code === 58) extended(codes); // an underline's colour
    else if (code === 39 || code === 49) delete pen[part];
    else if (code % 60 >= 30 && code % 60 < 48 && code % 10 < 8) pen[part] = indexed(code % 10);
  }
  return pen;
}

function styleOf({ fore, back, bold, dim, italic, underline, inverse, struck }) {
  if (inverse) [fore, back] = [back, fore ?? 'var(--ink)'];
  // The named colours are all made to stand out from the page, so none can be read on another.
  if (back?.startsWith('var') && !fore?.startsWith('rgb')) fore = 'var(--well)';
  const style = {
    color: fore,
    backgroundColor: back,
    fontWeight: bold && '700',
    opacity: dim && '0.7',
    fontStyle: italic && 'italic',
    textDecoration: [underline && 'underline', struck && 'line-through'].filter(Boolean).join(' '),
  };
  return Object.fromEntries(Object.entries(style).filter(([, value]) => value));
}

export class AnsiReader {
  #held = '';
  #pen = {};
  #key = '';
  #known = new Map(); // programs go between a few styles, over and over
  style = {}; // the same object for as long as it holds

  #restyle(parameters) {
    const change = `${this.#key} ${parameters}`;
    if (!this.#known.has(change)) {
      if (this.#known.size > 1000) this.#known.clear();
      const pen = restyled(this.#pen, parameters);
      this.#known.set(change, [pen, JSON.stringify(pen), styleOf(pen)]);
    }
    [this.#pen, this.#key, this.style] = this.#known.get(change);
  }

  // Yields runs of text, and '\r' and '\b' by themselves.
  *read(chunk) {
    const text = (this.#held + chunk).replaceAll('\r\n', '\n'); // as a terminal ends each line
    const end = text.match(UNFINISHED)?.index ?? text.length;
    this.#held = text.slice(end);
    let done = 0;
    for (const { 0: whole, 1: parameters, 2: command, index } of text.slice(0, end).matchAll(SEQUENCE)) {
      if (index > done) yield text.slice(done, index);
      done = index + whole.length;
      if (command === 'm' && parameters.length <= MOST_PARAMETERS) this.#restyle(parameters);
      else if (whole === '\r' || whole === '\b') yield whole;
      else if (command === 'G' && Number(parameters) <= 1) yield '\r';
    }
    if (end > done) yield text.slice(done, end);
  }
}
