import { Chart } from '../../components/chart.js';
import { byId, make, notify, showFigures } from '../../lib/dom.js';
import { call } from '../../lib/server.js';
import { bytes, count, languageName, sentence, span, time, verdict } from '../../lib/words.js';

const POLL_MS = 1000;
const FEWEST_STEPS = 30;

const rate = new Chart('Runs a second', {
  lines: [{ name: 'finished', tone: 'good' }, { name: 'refused', tone: 'bad' }],
  format: count,
  unit: 1,
});
const latency = new Chart('From acceptance to result', {
  lines: [{ name: 'median', tone: 'busy' }, { name: 'p95', tone: 'limit' }],
  format: time,
  unit: 1,
  logarithmic: true,
});
byId('rate').append(rate.element);
byId('latency').append(latency.element);

// Each row is [name, value, {of, tone, bare}]. Without `of`, a bar is its share of the largest.
function showBars(id, rows) {
  const largest = Math.max(1, ...rows.map(([, value]) => value));
  const cells = rows.flatMap(([name, value, { of, tone = '', bare } = {}]) => {
    const bar = make('div', { className: tone });
    bar.style.width = value ? `max(3px, ${(100 * value) / (of || largest)}%)` : 0;
    const shown = of === undefined ? count(value) : `${count(value)} of ${count(of)}`;
    return [make('span', {}, name), bare ? make('div') : make('div', { className: 'track' }, bar), make('span', { className: 'count' }, shown)];
  });
  byId(id).replaceChildren(...(cells.length ? cells : [make('span', { className: 'quiet' }, 'None yet')]));
}

const ranked = (counts) => Object.entries(counts).sort(([, a], [, b]) => b - a);
const byLanguage = (entries) => entries.map(([name, value]) => [languageName(name), value]);

function showCounters({ uptimeMs, accepted, submitted, rejected, finished, averages, keysIssued, queue, workers }) {
  byId('uptime').textContent = `Up ${span(uptimeMs)}`;
  showFigures(byId('tiles'), {
    Accepted: count(accepted),
    Finished: count(finished.total),
    Refused: count(submitted - accepted),
    'Mean time': time(averages.durationMs),
    'Mean CPU time': time(averages.cpuMs),
    'Mean peak memory': bytes(averages.peakBytes),
  });
  showBars('verdicts', ranked(finished.byVerdict).map((row) => [...row, { tone: verdict(row[0])[1] }]));
  showBars('languages', byLanguage(ranked(finished.byLanguage)));
  showBars('refusals', ranked(rejected).map((row) => [...row, { tone: 'bad' }]));
  byId('cluster').hidden = !workers;
  showBars('workers', (workers ?? []).map(({ host, pid, running, slots }) => [`${host} (${pid})`, running, { of: slots, tone: 'busy' }]));
  showBars('queue', [
    ['Running', queue.running, { of: queue.maxConcurrency, tone: 'busy' }],
    ['Waiting', queue.waiting, { of: queue.maxQueueLength, tone: 'busy' }],
    ['Active keys', queue.keys, { bare: true }],
    ['Keys issued', keysIssued, { bare: true }],
  ]);
}

function showRecent({ stepMs, steps, pool }) {
  const width = Math.max(FEWEST_STEPS, steps.length) - 1;
  const line = (value) => steps.map((step, n) => [1 - (steps.length - 1 - n) / width, value(step)]);
  const labels = { axis: [`${span((width + 1) * stepMs)} ago`, 'now'], blank: 'No runs lately' };
  rate.draw(['finished', 'refused'].map((name) => line((step) => (step[name] * 1000) / stepMs)), labels);
  latency.draw(['p50Ms', 'p95Ms'].map((name) => line((step) => step[name])), labels);
  showBars('pool', byLanguage(Object.entries(pool.parked)));
  showBars('starts', ranked(pool.byStart));
}

async function refresh() {
  try {
    const [counters, recent] = await Promise.all([call('metrics/data'), call('metrics/recent')]);
    showCounters(counters);
    showRecent(recent);
    notify();
  } catch (problem) {
    if (problem.status === 401) {
      notify('The login is no longer accepted.', 'Log in again', () => location.reload());
      return;
    }
    notify(`${sentence(problem.message)} These figures are old; trying again…`);
  }
  // A frame comes only while the page is in sight.
  setTimeout(() => requestAnimationFrame(refresh), POLL_MS);
}

refresh();
