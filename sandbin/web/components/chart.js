// A small line chart. Its labels are HTML, so they keep their size while the lines stretch.
import { make } from '../lib/dom.js';

function svg(tag, attributes) {
  const element = document.createElementNS('http://www.w3.org/2000/svg', tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function roundUp(value, unit) {
  const power = 10 ** Math.floor(Math.log10(value / unit));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * power * unit >= value) * power * unit;
}

// Stretches of points that have a value.
function stretches(points) {
  const found = [[]];
  for (const point of points) {
    if (point[1] === null) found.push([]);
    else found.at(-1).push(point);
  }
  return found.filter((stretch) => stretch.length);
}

export class Chart {
  #canvas = svg('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', 'aria-hidden': 'true' });
  #ceiling = make('span', { className: 'ceiling' });
  #blank = make('span', { className: 'blank' });
  #axis = make('div', { className: 'axis' });
  #options;
  #latest;

  // `lines` gives each line's name and colour. The scale reaches at least `unit`.
  constructor(title, options) {
    this.#options = options;
    this.#latest = options.lines.map(({ tone }) => make('span', { className: `latest ${tone}` }));
    this.element = make(
      'figure',
      { className: 'chart' },
      make('figcaption', {}, make('span', {}, title), ...this.#latest),
      make('div', { className: 'plot' }, this.#canvas, this.#ceiling, this.#blank),
      this.#axis,
    );
  }

  // Each of `series` is a list of [x, y], with x from 0 to 1 and y null for a gap.
  draw(series, { axis = [], blank = '' } = {}) {
    const { lines, format, unit, logarithmic } = this.#options;
    const values = series.flat().map(([, y]) => y).filter((y) => y !== null);
    const top = roundUp(values.reduce((a, b) => Math.max(a, b), unit), unit);
    const height = (y) => (logarithmic ? Math.log1p(y / unit) / Math.log1p(top / unit) : y / top);
    this.#ceiling.textContent = values.length ? format(top) + (logarithmic ? ', log scale' : '') : '';
    this.#blank.textContent = values.length ? '' : blank;
    this.#axis.replaceChildren(...(values.length ? axis : []).map((label) => make('span', {}, label)));
    this.#canvas.replaceChildren();
    lines.forEach(({ name = '', tone }, n) => {
      const parts = stretches(series[n]);
      this.#latest[n].textContent = parts.length ? `${name} ${format(parts.at(-1).at(-1)[1])}` : '';
      for (const part of parts) {
        const line = part.map(([x, y]) => `${(x * 100).toFixed(2)},${(100 - height(y) * 100).toFixed(2)}`);
        const floor = `V100H${part[0][0] * 100}Z`;
        this.#canvas.append(
          svg('path', { class: `area ${tone}`, d: `M${line.join('L')}${floor}` }),
          svg('path', { class: `stroke ${tone} ${part.length > 1 ? '' : 'dot'}`, d: `M${line.join('L')}h0` }),
        );
      }
    });
  }
}
