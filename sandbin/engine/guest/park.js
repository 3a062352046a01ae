// Runs in the guest's node as it starts, and holds it there until the program has been written.
// Returning lets node load main.js by itself, as a script or as a module.
'use strict';
const fs = require('fs');

const GATE = 3;

delete require.cache[__filename];

// Workers load this file too.
if (require('worker_threads').isMainThread) {
  // Or forked children would inherit the flag, and wait here.
  process.execArgv.splice(process.execArgv.indexOf('--require'), 2);
  // Writes to a full pipe would otherwise queue in memory, and be lost at process.exit().
  for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);

  fs.writeSync(GATE, '.');
  if (fs.readSync(GATE, Buffer.alloc(1)) !== 1) process.exit(1);
  fs.closeSync(GATE);
}
