// Runs in the guest's node as it starts, and holds it there until the program has been written.
// Returning lets node load main.js by itself, as a script or as a module.
'use strict';
const fs = require('fs');
const { Writable } = require('stream');
const { performance } = require('perf_hooks');

const GATE = 3;

// Clocks that count from node's start leave out the wait here.
function rebaseClocks() {
  const clocks = { parkedMs: 0 };
  const { uptime } = process;
  const { now, timeOrigin } = performance;
  const prototype = Object.getPrototypeOf(performance);
  process.uptime = () => uptime() - clocks.parkedMs / 1000;
  prototype.now = () => now.call(performance) - clocks.parkedMs;
  Object.defineProperty(prototype, 'timeOrigin', { get: () => timeOrigin + clocks.parkedMs });
  return clocks;
}

// Node compiles each of its own functions on first use. This uses the usual ones before the run.
function rehearse() {
  const sink = new Writable({ write: (_text, _encoding, done) => done() });
  for (let round = 0; round < 2; round++) {
    new console.Console(sink).log(round, 'text', [1.5]);
    process.stdout._write('', 'utf8', () => {});
    fs.statSync(fs.realpathSync(__filename));
  }
}

// Freeing the heap takes longer than most programs, and only a native addon could tell. The
// kernel frees it anyway, as it does after process.exit().
function leaveQuickly(code) {
  const last = process._exiting && process.listenerCount('exit') === 1;
  const addon = Object.keys(require.cache).some((path) => path.endsWith('.node'));
  if (code === 0 && last && process.mainModule && !addon) process.reallyExit(0);
}

function park() {
  rehearse();
  process.on('exit', leaveQuickly);

  const clocks = rebaseClocks();
  const go = Buffer.alloc(1);
  fs.writeSync(GATE, '.');
  const parkedAt = performance.now();
  if (fs.readSync(GATE, go) !== 1) process.exit(1);
  clocks.parkedMs = performance.now() - parkedAt;
  if (go[0]) process.argv.push(...fs.readFileSync(GATE, 'utf8').split('\0').slice(0, -1));
  fs.closeSync(GATE);
}

delete require.cache[__filename];

// Workers load this file too.
if (require('worker_threads').isMainThread) {
  // Or forked children would inherit the flags, and wait here.
  const own = process.execArgv.indexOf('--require');
  const sized = Number(process.execArgv[own - 1]?.startsWith('--max-old-space-size') ?? 0);
  process.execArgv.splice(own - sized, 2 + sized);
  // Writes to a full pipe would otherwise queue in memory, and be lost at process.exit().
  for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);

  if (process.env.SANDBIN_UNPARKED) delete process.env.SANDBIN_UNPARKED;
  else park();
}
