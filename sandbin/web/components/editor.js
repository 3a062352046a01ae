// A textarea over a highlighted copy of its text, so typing, undo and touch are the browser's own.
import { make } from '../lib/dom.js';
import { grammarOf, highlight } from '../lib/highlight.js';

const MAX_HIGHLIGHTED = 30_000; // characters; past this, typing would lag

export class Editor {
  #numbers = make('pre', { className: 'numbers', ariaHidden: 'true' });
  #copy = make('pre', { ariaHidden: 'true' });
  #grammar = grammarOf();
  #lineCount = 0;
  #tabLeaves = false;
  #box;

  // Without `onEdit`, it is read-only.
  constructor(box, onEdit) {
    this.#box = box;
    this.field = make('textarea', {
      ariaLabel: 'Code', wrap: 'off', spellcheck: false, autocapitalize: 'off', readOnly: !onEdit,
    });
    this.field.setAttribute('autocorrect', 'off');
    box.className = 'editor';
    box.append(this.#numbers, make('div', { className: 'sheet' }, this.#copy, this.field));
    this.field.addEventListener('scroll', () => this.#passScrollOn());
    if (!onEdit) return;
    this.field.addEventListener('keydown', (event) => this.#onKey(event));
    this.field.addEventListener('input', () => {
      this.#paint();
      onEdit();
    });
  }

  get code() {
    return this.field.value;
  }

  open(code, source) {
    this.#grammar = grammarOf(source);
    this.field.value = code;
    this.field.setSelectionRange(0, 0);
    this.#paint();
    this.#box.scrollTo(0, 0);
  }

  #paint() {
    const text = `${this.code}\n`;
    this.#copy.replaceChildren(text.length > MAX_HIGHLIGHTED ? text : highlight(text, this.#grammar));
    const lineCount = this.code.split('\n').length;
    if (lineCount === this.#lineCount) return;
    this.#lineCount = lineCount;
    this.#numbers.textContent = Array.from({ length: lineCount }, (_, n) => n + 1).join('\n');
  }

  // The textarea must never scroll by itself, or it would part from its copy.
  #passScrollOn() {
    this.#box.scrollBy(this.field.scrollLeft, this.field.scrollTop);
    this.field.scrollTo(0, 0);
  }

  #replace(start, end, text) {
    if (start === end && !text) return;
    this.field.setSelectionRange(start, end);
    // Only this old call keeps the undo history.
    if (document.execCommand(text ? 'insertText' : 'delete', false, text)) return;
    this.field.setRangeText(text, start, end, 'end');
    this.field.dispatchEvent(new Event('input'));
  }

  #onKey(event) {
    if (event.key === 'Shift') return;
    const tabLeaves = this.#tabLeaves;
    this.#tabLeaves = event.key === 'Escape';
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;

    const { selectionStart: start, selectionEnd: end, value } = this.field;
    const { indent, opens } = this.#grammar;
    const lineStart = start && value.lastIndexOf('\n', start - 1) + 1;
    const before = value.slice(lineStart, start);
    const atIndent = start === end && !before.trim() && before.endsWith(indent);
    if (event.key === 'Tab' && !tabLeaves) {
      if (start === end && !event.shiftKey) this.#replace(start, end, indent);
      else this.#shiftLines(lineStart, event.shiftKey);
    } else if (event.key === 'Enter') {
      const deeper = opens.test(before.trimEnd()) ? indent : '';
      this.#replace(start, end, `\n${before.match(/^[ \t]*/)[0]}${deeper}`);
    } else if (atIndent && (event.key === 'Backspace' || event.key === '}')) {
      this.#replace(start - indent.length, end, event.key === '}' ? '}' : '');
    } else {
      return;
    }
    event.preventDefault();
  }

  #shiftLines(lineStart, outward) {
    const { selectionStart: start, selectionEnd: end, value } = this.field;
    const { indent } = this.#grammar;
    const lineEnd = `${value}\n`.indexOf('\n', Math.max(start, end - 1));
    const lines = value.slice(lineStart, lineEnd);
    const level = new RegExp(`^(?:\t| {1,${indent === '\t' ? 4 : indent.length}})`, 'gm');
    const shifted = outward ? lines.replace(level, '') : lines.replace(/^(?=.)/gm, indent);
    if (shifted === lines) return;
    this.#replace(lineStart, lineEnd, shifted);
    const caret = Math.max(lineStart, start + shifted.length - lines.length);
    if (start === end) this.field.setSelectionRange(caret, caret);
    else this.field.setSelectionRange(lineStart, lineStart + shifted.length);
  }
}
