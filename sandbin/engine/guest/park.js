// Runs in the guest's node as it starts, and holds it there until the program has been written.
// Returning lets node load main.js by itself, as a script or as a module.
'use strict';
const fs = require('fs');

const GATE = 3;

// Writes to a full pipe would otherwise queue in memory, and be lost at process.exit().
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);

// Workers and forked children must not wait here too.
process.execArgv.splice(process.execArgv.indexOf('--require'), 2);
delete require.cache[__filename];

if (require('worker_threads').isMainThread) {
  fs.writeSync(GATE, '.');
  if (fs.readSync(GATE, Buffer.alloc(1)) !== 1) process.exit(1);
  fs.closeSync(GATE);
}
