// Shows a run's output. It draws a little in each frame, into blocks that the browser lays
// out only while they are in sight, so no amount of it freezes the page.
import { AnsiReader } from '../lib/ansi.js';
import { make } from '../lib/dom.js';

const FRAME_MS = 25;
const PIECE = 2048; // characters
const BLOCK_WEIGHT = 8192;
const SPAN_WEIGHT = 16; // what an element costs, in characters
const MAX_BLOCKS = 400;
const models = new WeakMap(); // an empty span for each style, which is quicker to copy than to make

export class Output {
  #box;
  #readers;
  #waiting = [];
  #frame = 0;
  #following = true;
  #block;
  #line; // the unfinished one, always the block's last child
  #weight;
  #returned;

  constructor(box) {
    this.#box = Object.assign(box, { className: 'output', role: 'log', ariaLabel: 'Output', ariaLive: 'off', tabIndex: 0 });
    let lastTop = 0;
    box.addEventListener('scroll', () => {
      const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 30;
      if (atEnd || box.scrollTop < lastTop) this.#following = atEnd;
      lastTop = box.scrollTop;
    });
    // A block's height is only an estimate until it comes into sight.
    box.addEventListener('contentvisibilityautostatechange', () => this.#follow(), true);
    this.clear();
  }

  #follow() {
    if (this.#following) this.#box.scrollTop = this.#box.scrollHeight;
  }

  clear() {
    this.#readers = { stdout: new AnsiReader(), stderr: new AnsiReader(), stdin: new AnsiReader() };
    this.#waiting = [];
    this.#following = true;
    this.#returned = false;
    this.#block = this.#line = undefined;
    delete this.#box.dataset.dropped;
    this.#box.replaceChildren();
    this.#openBlock();
  }

  write(stream, text) {
    this.#waiting.push({ stream, text });
    this.#box.ariaBusy = 'true';
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  // Goes below all the text.
  attach(element) {
    this.#box.append(element);
    element.addEventListener('load', () => this.#follow(), true);
    this.#follow();
  }

  #draw() {
    const began = performance.now();
    while (this.#waiting.length && performance.now() - began < FRAME_MS) {
      const next = this.#waiting[0];
      const size = PIECE + (next.text.codePointAt(PIECE - 1) > 0xffff);
      const reader = this.#readers[next.stream];
      for (const part of reader.read(next.text.slice(0, size))) this.#put(part, next.stream, reader.style);
      next.text = next.text.slice(size);
      if (!next.text) this.#waiting.shift();
    }
    this.#follow();
    this.#box.ariaBusy = String(this.#waiting.length > 0);
    this.#frame = this.#waiting.length ? requestAnimationFrame(() => this.#draw()) : 0;
  }

  #put(text, stream, style) {
    if (text === '\r') {
      this.#returned = stream;
      return;
    }
    if (text === '\b') {
      const last = this.#line.lastChild;
      if (last?.className !== stream) return;
      last.firstChild.data = last.firstChild.data.replace(/.$/u, '');
      if (!last.firstChild.data) last.remove();
      return;
    }
    if (this.#returned === stream) {
      // As progress bars do. What another stream wrote there stays.
      if (text[0] !== '\n') for (const span of this.#line.querySelectorAll(`.${stream}`)) span.remove();
      this.#returned = false;
    }
    const cut = text.lastIndexOf('\n') + 1;
    if (cut) {
      this.#append(text.slice(0, cut), stream, style);
      this.#line.before(...this.#line.children);
      if (this.#weight > BLOCK_WEIGHT) this.#openBlock();
    }
    if (cut < text.length) this.#append(text.slice(cut), stream, style);
    if (this.#weight > 2 * BLOCK_WEIGHT) this.#breakLongLine();
  }

  #append(text, stream, style) {
    const last = this.#line.lastChild;
    this.#weight += text.length;
    if (last?.madeWith === style) {
      last.firstChild.appendData(text);
      return;
    }
    if (!models.has(style)) {
      models.set(style, make('span', { className: stream }));
      Object.assign(models.get(style).style, style);
    }
    const span = models.get(style).cloneNode();
    span.madeWith = style;
    span.textContent = text;
    this.#line.append(span);
    this.#weight += SPAN_WEIGHT;
  }

  // A line that was only drawn over many times is short, and stays where it is.
  #breakLongLine() {
    const weight = this.#line.textContent.length + this.#line.children.length * SPAN_WEIGHT;
    if (weight > BLOCK_WEIGHT / 2) this.#openBlock();
    else this.#weight = BLOCK_WEIGHT;
  }

  #openBlock() {
    if (this.#block) {
      const text = this.#block.textContent;
      const rows = Math.max(text.split('\n').length - 1, Math.ceil(text.length / 80));
      this.#block.style.containIntrinsicHeight = `auto ${rows}lh`;
      this.#block.style.contentVisibility = '';
    }
    this.#line = make('span');
    const before = this.#block;
    this.#block = make('div', {}, this.#line);
    this.#block.style.contentVisibility = 'visible'; // its height is what the view follows
    this.#weight = 0;
    if (before) before.after(this.#block);
    else this.#box.append(this.#block);
    if (this.#box.children.length > MAX_BLOCKS) {
      this.#box.firstChild.remove();
      this.#box.dataset.dropped = 'Earlier output is not shown here. The run’s result has all of it.';
    }
  }
}
