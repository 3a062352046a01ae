// One run on the page, live or replayed: its state, output, graphs and figures.
import { Chart } from './chart.js';
import { byId, make, showFigures } from '../lib/dom.js';
import { fromBase64, showFile } from './files.js';
import { Output } from './output.js';
import { bytes, time, verdict } from '../lib/words.js';

export class RunView {
  #status = Object.assign(byId('status'), { role: 'status' });
  #output = new Output(byId('output'));
  #memory = new Chart('Memory', { lines: [{ tone: 'limit' }], format: bytes, unit: 1 << 20 });
  #cpu = new Chart('CPU', { lines: [{ tone: 'busy' }], format: (share) => `${Math.round(share)}%`, unit: 10 });
  #figures = make('dl', { className: 'figures' });
  #warnings = make('details', { className: 'warnings', open: true });
  #samples;
  #shown;
  #decoders;
  #frame = 0;
  #blank;

  constructor() {
    byId('usage').className = 'usage';
    byId('usage').append(this.#memory.element, this.#cpu.element, this.#figures);
    byId('output').before(this.#warnings);
    this.clear();
  }

  // `encoding` is the output's.
  clear(encoding) {
    this.#decoders = encoding === 'base64' && { stdout: new TextDecoder(), stderr: new TextDecoder() };
    this.#samples = [];
    this.#shown = { stdout: 0, stderr: 0 };
    this.#blank = '';
    this.#warnings.hidden = true;
    this.#output.clear();
    this.#drawGraphs();
    this.#showResult();
  }

  say(title, tone = '', detail = '') {
    this.#status.className = `status ${tone}`;
    this.#status.replaceChildren(make('strong', {}, title), make('span', {}, detail));
  }

  // Returns a function that puts back what the status says now.
  keepStatus() {
    const [className, children] = [this.#status.className, [...this.#status.children]];
    return () => Object.assign(this.#status, { className }).replaceChildren(...children);
  }

  echo(text) {
    this.#output.write('stdin', text);
  }

  // Takes the stream's messages, without repeats.
  take(message) {
    if (message.type === 'queued') {
      this.say('Waiting', 'busy', message.position ? `${message.position} ahead in the queue.` : 'It is next.');
    } else if (message.type === 'started') {
      this.say('Running', 'busy');
    } else if (message.type === 'chunk') {
      this.#shown[message.stream] += message.text.length;
      this.#write(message.stream, message.text);
    } else if (message.type === 'stats') {
      this.#samples.push(message);
      this.#frame ||= requestAnimationFrame(() => this.#drawGraphs());
    } else if (message.type === 'finished') {
      this.#finish(message.result);
    }
  }

  #write(stream, text) {
    this.#output.write(stream, this.#decoders ? this.#decoders[stream].decode(fromBase64(text), { stream: true }) : text);
  }

  #finish(result) {
    // A short run ends before anyone watches, and a compiler's complaint is never streamed.
    for (const stream of ['stdout', 'stderr']) {
      const rest = result[stream].slice(this.#shown[stream]);
      if (rest) this.#write(stream, rest);
    }
    for (const { index, passed, message } of result.cases ?? []) {
      this.#output.write(passed ? 'stdout' : 'stderr', `Case ${index}: ${passed ? 'passed' : message}\n`);
    }
    for (const file of result.files ?? []) this.#output.attach(showFile(file));
    if (result.filesTruncated) this.#output.attach(make('p', { className: 'quiet' }, 'Some files were too large or too many to bring back.'));
    if (result.compile?.exitCode === 0) this.#showWarnings(result.compile);
    this.say(...verdict(result.reason === 'heap' ? 'memory_limit' : result.verdict), result.message);
    this.#blank = result.durationMs && result.durationMs < 100 ? 'Too quick to sample' : '';
    this.#drawGraphs();
    this.#showResult(result);
  }

  #showWarnings({ stdout, stderr }) {
    const text = (stdout + stderr).trimEnd();
    this.#warnings.hidden = !text;
    this.#warnings.replaceChildren(make('summary', {}, 'Compiler warnings'), make('pre', { tabIndex: 0 }, text));
  }

  #showResult(result) {
    const ran = result?.durationMs > 0;
    const compile = result?.compile;
    showFigures(this.#figures, {
      Time: ran ? time(result.durationMs) : '–',
      'CPU time': ran ? time(result.cpuMs) : '–',
      Peak: ran ? bytes(result.peakBytes) : '–',
      ...(compile ? { Compile: compile.cached ? 'cached' : time(compile.durationMs) } : { Start: ran ? result.start : '–' }),
    });
  }

  #drawGraphs() {
    this.#frame = 0;
    const samples = this.#samples;
    const end = samples.at(-1)?.t ?? 0;
    const line = (value) => {
      const points = samples.map((sample, n) => [sample.t / end, value(sample, samples[n - 1] ?? { t: 0, cpuMs: 0 })]);
      return [points.length ? [[0, points[0][1]], ...points] : []];
    };
    const labels = { axis: ['0', time(end)], blank: this.#blank };
    this.#memory.draw(line((now) => now.memBytes), labels);
    this.#cpu.draw(line((now, before) => (100 * (now.cpuMs - before.cpuMs)) / (now.t - before.t || 1)), labels);
  }
}
