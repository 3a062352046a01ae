// Runs in the guest's node as it starts, and pauses it until the program has been written.
// Returning lets node load main.js by itself, as a script or as a module, and end as it always does.
'use strict';
const fs = require('fs');
const { Writable } = require('stream');
const perfHooks = require('perf_hooks');
const threads = require('worker_threads');

const { performance } = perfHooks;
const [GATE, STDIN_FILE] = [3, 4];
const [ARGUMENTS_FOLLOW, STDIN_IS_FILE, VARIABLES_FOLLOW] = [1, 2, 4];
const PARKED_KEY = 'sandbin.parkedMs';

// Puts `call(original, self, args)` in place of a method or a getter, if this node has it.
function intercept(object, name, call) {
  let property;
  while (object && !(property = Object.getOwnPropertyDescriptor(object, name))) {
    object = Object.getPrototypeOf(object);
  }
  const kind = property?.get ? 'get' : 'value';
  if (typeof property?.[kind] !== 'function' || !property.configurable) return;
  const proxy = new Proxy(property[kind], { apply: call });
  Object.defineProperty(object, name, { ...property, [kind]: proxy });
}

// Subtracts the time spent parked from the clocks that node counts from its own start.
function rebaseClocks(parked) {
  const adjust = (object, name, change) =>
    intercept(object, name, (original, self, args) => change(original.apply(self, args), self));
  const earlier = (ms) => (ms < 0 ? ms : ms - parked.ms); // -1 stands for not yet
  adjust(process, 'uptime', (seconds) => seconds - parked.ms / 1000);
  adjust(performance, 'now', earlier);
  adjust(performance, 'timeOrigin', (ms) => ms + parked.ms);
  adjust(globalThis.Event?.prototype, 'timeStamp', earlier);
  const laterSteps = threads.isMainThread ? [] : ['environment', 'bootstrapComplete'];
  for (const name of ['duration', 'loopStart', 'loopExit', ...laterSteps]) {
    adjust(performance.nodeTiming, name, earlier);
  }
  // Marks and measures are given the right time when they are made. Node makes the other entries.
  const rebased = (ms, entry) => (/^(mark|measure)$/.test(entry.entryType) ? ms : earlier(ms));
  adjust(perfHooks.PerformanceEntry?.prototype, 'startTime', rebased);
  const inJson = (json, entry) => ({ ...json, startTime: entry.startTime });
  adjust(ownEntryPrototype(), 'toJSON', inJson);
  rebaseUserTiming();
}

// Returns the prototype of node's own performance entries, whose class has no public name.
function ownEntryPrototype() {
  const observer = new perfHooks.PerformanceObserver(() => {});
  observer.observe({ entryTypes: ['function'] });
  performance.timerify(() => {})();
  const [entry] = observer.takeRecords?.() ?? [];
  observer.disconnect();
  return entry && Object.getPrototypeOf(entry);
}

function rebaseUserTiming() {
  if (!perfHooks.PerformanceMark) return; // before node 16, they take no time of their own
  const now = performance.now.bind(performance);
  const startingNow = (args) => {
    const [name, options] = args;
    if (!args.length || typeof (options ?? {}) !== 'object' || options?.startTime != null) return args;
    return [name, { detail: options?.detail, startTime: now() }];
  };
  const endingNow = (args) => {
    const [name, from, endMark] = args;
    const options = typeof from === 'string' ? { start: from } : from ?? {};
    const { start, end, duration, detail } = options;
    const hasEnd = (endMark ?? end) !== undefined || (start !== undefined && duration !== undefined);
    return hasEnd || !args.length ? args : [name, { start, detail, end: now() }];
  };
  intercept(performance, 'mark', (mark, self, args) => mark.apply(self, startingNow(args)));
  intercept(performance, 'measure', (measure, self, args) => measure.apply(self, endingNow(args)));
  const Mark = new Proxy(perfHooks.PerformanceMark, {
    construct: (mark, args, target) => Reflect.construct(mark, startingNow(args), target),
  });
  Mark.prototype.constructor = perfHooks.PerformanceMark = Mark;
  if ('PerformanceMark' in globalThis) globalThis.PerformanceMark = Mark;
}

// Calls commonly used functions before the run, since node compiles each on first use.
function rehearse() {
  const sink = new Writable({ write: (_text, _encoding, done) => done() });
  for (let round = 0; round < 2; round++) {
    new console.Console(sink).log(round, 'text', [1.5]);
    process.stdout._write('', 'utf8', () => {});
    fs.statSync(fs.realpathSync(__filename));
  }
}

// Node has no dup2, but a new descriptor takes the lowest free number.
function takeStdinFile() {
  fs.closeSync(0);
  if (fs.openSync(`/proc/self/fd/${STDIN_FILE}`, 'r') !== 0) throw new Error('stdin was lost');
}

function setVariables(variables) {
  for (const variable of variables) {
    const split = variable.indexOf('=');
    process.env[variable.slice(0, split)] = variable.slice(split + 1);
  }
}

function park() {
  const parked = { ms: 0 };
  const go = Buffer.alloc(1);
  rehearse();
  rebaseClocks(parked);
  fs.writeSync(GATE, '.');
  const parkedAt = performance.now();
  if (fs.readSync(GATE, go) !== 1) process.exit(1);
  parked.ms = performance.now() - parkedAt;
  threads.setEnvironmentData?.(PARKED_KEY, parked);
  if (go[0] & ARGUMENTS_FOLLOW) {
    const words = fs.readFileSync(GATE, 'utf8').split('\0').slice(0, -1);
    if (go[0] & VARIABLES_FOLLOW) setVariables(words.splice(words.lastIndexOf('')).slice(1));
    process.argv.push(...words);
  }
  if (go[0] & STDIN_IS_FILE) takeStdinFile();
  fs.closeSync(STDIN_FILE);
  fs.closeSync(GATE);
}

delete require.cache[__filename];

// Remove our flags from execArgv, or forked children would inherit them and wait here.
const own = process.execArgv.indexOf(__filename) - 1;
const sized = Number(process.execArgv[own - 1]?.startsWith('--max-old-space-size') ?? 0);
if (own >= 0) process.execArgv.splice(own - sized, 2 + sized);

if (threads.isMainThread) {
  // Writes to a full pipe would otherwise queue in memory, and be lost at process.exit().
  for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);

  if (process.env.SANDBIN_UNPARKED) delete process.env.SANDBIN_UNPARKED;
  else park();
} else if (threads.getEnvironmentData?.(PARKED_KEY)) {
  rebaseClocks(threads.getEnvironmentData(PARKED_KEY)); // workers load this file too
}
