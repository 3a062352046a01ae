// A terminal's grid: the part of xterm's sequences that shells, pagers and editors use.

import { AnsiReader } from '../../lib/ansi.js';
import { make } from '../../lib/dom.js';

const PIECE = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b[\]P][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*([0-~])|[^]/gu;
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}[ -/]?|[\]P][^\x07\x1b]{0,2048}\x1b?|[ -/]?)$/;
const MOST_PAST_LINES = 1000;
const PLAIN = {};
const BLANK = [' ', PLAIN];

const within = (value, least, most) => Math.max(least, Math.min(most, value));

function draw(line, cursor) {
  const runs = [];
  for (const [x, [text, style]] of line.entries()) {
    if (runs.at(-1)?.style === style && x !== cursor && x - 1 !== cursor) runs.at(-1).text += text;
    else runs.push({ text, style, className: x === cursor ? 'cursor' : '' });
  }
  return make('div', {}, ...runs.map(({ text, style, className }) => {
    const run = make('span', { className }, text);
    Object.assign(run.style, style);
    return run;
  }));
}

export class Screen {
  hasApplicationKeys = false;
  #view; #reply; #columns = 80; #rows = 24; #lines; #main; #past = []; #drawn = [];
  #x = 0; #y = 0; #top = 0; #bottom = 23; #saved = [0, 0]; #held = ''; #pen = new AnsiReader();

  constructor(view, reply) {
    [this.#view, this.#reply, this.#lines] = [view, reply, this.#blank(this.#rows)];
    view.replaceChildren();
  }

  #blank(count) {
    return Array.from({ length: count }, () => Array(this.#columns).fill(BLANK));
  }

  // Returns whether the size is another.
  resize(columns, rows) {
    if (columns === this.#columns && rows === this.#rows) return false;
    const above = this.#lines.splice(0, Math.max(0, this.#y + 1 - rows));
    if (!this.#main) this.#past.push(...above);
    [this.#columns, this.#rows, this.#top, this.#bottom] = [columns, rows, 0, rows - 1];
    const fitted = (lines) => this.#blank(rows).map((line, y) => line.map((cell, x) => lines[y]?.[x] ?? cell));
    [this.#lines, this.#main] = [fitted(this.#lines), this.#main && fitted(this.#main)];
    this.#move(this.#x, this.#y);
    this.write('');
    return true;
  }

  #move(x, y) {
    [this.#x, this.#y] = [within(x, 0, this.#columns - 1), within(y, 0, this.#rows - 1)];
  }

  // The lines from `first` to the region's end go up, or down for a negative count.
  #scroll(first, count) {
    const size = within(Math.abs(count), 0, this.#bottom + 1 - first);
    const [leaving, coming] = count > 0 ? [first, this.#bottom + 1 - size] : [this.#bottom + 1 - size, first];
    const gone = this.#lines.splice(leaving, size);
    this.#lines.splice(coming, 0, ...this.#blank(size));
    return gone;
  }

  #feed() {
    if (this.#y !== this.#bottom) return void (this.#y = Math.min(this.#y + 1, this.#rows - 1));
    const gone = this.#scroll(this.#top, 1);
    if (!this.#main && !this.#top) this.#past.push(...gone);
  }

  #setModes(modes, isOn) {
    if (modes.includes(1)) this.hasApplicationKeys = isOn;
    if (![47, 1047, 1049].some((mode) => modes.includes(mode)) || isOn === Boolean(this.#main)) return;
    if (isOn) this.#saved = [this.#x, this.#y];
    else this.#move(...this.#saved);
    [this.#lines, this.#main] = isOn ? [this.#blank(this.#rows), this.#lines] : [this.#main];
  }

  #control(whole, parameters, command) {
    const numbers = parameters.replace('?', '').split(';').map((text) => Number(text) || 0);
    const [x, y, line, n] = [Math.min(this.#x, this.#columns - 1), this.#y, this.#lines[this.#y], numbers[0] || 1];
    const cells = Array(Math.min(n, this.#columns - x)).fill(BLANK);
    const eraseLine = () => line.fill(BLANK, ...[[x], [0, x + 1], []][Math.min(2, numbers[0])]);
    if (/^[<-?]/.test(parameters)) return 'hl'.includes(command) && this.#setModes(numbers, command === 'h');
    const place = { A: [x, y - n], B: [x, y + n], C: [x + n, y], D: [x - n, y], E: [0, y + n], F: [0, y - n], G: [n - 1, y], d: [x, n - 1], H: [numbers[1] - 1 || 0, n - 1] }[command.replace('f', 'H')];
    if (place) return this.#move(...place);
    return {
      m: () => [...this.#pen.read(whole)],
      K: eraseLine,
      J: () => {
        if (numbers[0] > 2) return;
        for (const each of this.#lines.slice(...[[y + 1], [0, y], []][numbers[0]])) each.fill(BLANK);
        eraseLine();
      },
      X: () => line.fill(BLANK, x, x + n),
      P: () => line.push(...line.splice(x, cells.length).fill(BLANK)),
      '@': () => line.splice(x, Infinity, ...[...cells, ...line.slice(x)].slice(0, this.#columns - x)),
      L: () => this.#scroll(y, -n),
      M: () => this.#scroll(y, n),
      S: () => this.#scroll(this.#top, n),
      T: () => this.#scroll(this.#top, -n),
      n: () => n === 6 && this.#reply(`\x1b[${y + 1};${x + 1}R`),
      r: () => {
        this.#bottom = within((numbers[1] || this.#rows) - 1, 0, this.#rows - 1);
        this.#top = within(n - 1, 0, this.#bottom);
        this.#move(0, 0);
      },
    }[command]?.();
  }

  #put(character) {
    if (/\p{M}/u.test(character) && this.#x) {
      const [text, style] = this.#lines[this.#y][this.#x - 1];
      return void (this.#lines[this.#y][this.#x - 1] = [(text + character).slice(0, 8), style]);
    }
    const width = /[\p{Emoji_Presentation}\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uff01-\uff60]/u.test(character) ? 2 : 1;
    if (this.#x + width > this.#columns) {
      this.#x = 0;
      this.#feed();
    }
    for (const text of [character, ''].slice(0, width)) this.#lines[this.#y][this.#x++] = [text, this.#pen.style];
  }

  write(chunk) {
    const text = this.#held + chunk;
    const end = text.match(UNFINISHED)?.index ?? text.length;
    this.#held = text.slice(end);
    for (const [whole, parameters, command, escaped] of text.slice(0, end).matchAll(PIECE)) {
      if (command) this.#control(whole, parameters, command);
      else if (whole === '\n' || escaped === 'D') this.#feed();
      else if (whole === '\r') this.#x = 0;
      else if (whole === '\b') this.#move(Math.min(this.#x, this.#columns - 1) - 1, this.#y);
      else if (whole === '\t') this.#move((this.#x | 7) + 1, this.#y);
      else if (whole === '\x1b7') this.#saved = [this.#x, this.#y];
      else if (whole === '\x1b8') this.#move(...this.#saved);
      else if (whole === '\x1bM' && this.#y === this.#top) this.#scroll(this.#top, -1);
      else if (whole === '\x1bM') this.#move(this.#x, this.#y - 1);
      else if (whole >= ' ' && whole !== '\x7f') this.#put(whole);
    }
    this.#show();
  }

  #show() {
    const view = this.#view;
    const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 20;
    for (const line of this.#drawn) line.remove();
    this.#drawn = this.#lines.map((line, y) => draw(line, y === this.#y ? this.#x : -2));
    view.append(...this.#past.splice(0).slice(-MOST_PAST_LINES).map((line) => draw(line, -2)), ...this.#drawn);
    while (view.childElementCount > MOST_PAST_LINES + this.#rows) view.firstElementChild.remove();
    if (isAtEnd) view.scrollTop = view.scrollHeight;
  }
}
