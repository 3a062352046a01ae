// Runs JavaScript or TypeScript cells in a live session, as a guest. channel.py describes the frames.
'use strict';

const fs = require('fs');
const inspector = require('inspector');
const { createRequire, stripTypeScriptTypes } = require('module');
const util = require('util');
const vm = require('vm');

const [FD, ANSWERS_FD] = [3, 4];
const SLOT = Symbol.for('sandbin');
const session = new inspector.Session();
let count = 0;
let interrupt = () => {};

function frame(kind, text = '') {
  return `${kind} ${Buffer.byteLength(text)}\n${text}`;
}

function send(text) {
  const data = Buffer.from(text);
  for (let done = 0; done < data.length; ) done += fs.writeSync(ANSWERS_FD, data, done);
}

function show(value, ending) {
  send(frame('format:text/plain', util.inspect(value)) + frame(ending));
}

// Returns the value behind one of the inspector's references.
function valueOf({ objectId, unserializableValue, value }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value;
  const functionDeclaration = "function () { 'use strict'; globalThis[Symbol.for('sandbin')] = this; }";
  session.post('Runtime.callFunctionOn', { objectId, functionDeclaration });
  session.post('Runtime.releaseObject', { objectId });
  return globalThis[SLOT];
}

const requireHere = createRequire(`${process.cwd()}/`);
const IMPORT = /^([ \t]*)import\s+(?:([\w$*{][\w$\s,*{}]*?)\s*from\s*)?(['"][^'"\n]+['"])/gm;

function withoutTypes(code) {
  if (stripTypeScriptTypes) return stripTypeScriptTypes(code);
  try {
    requireHere.resolve('typescript');
  } catch {
    throw new Error('TypeScript cells need node 22.13 or later, or `npm install typescript`');
  }
  const compilerOptions = { target: 'esnext', module: 'preserve', verbatimModuleSyntax: true };
  return requireHere('typescript').transpileModule(code, { compilerOptions }).outputText;
}

// A cell is a script, where `import` is no statement. Each becomes a call that keeps its lines.
function withoutImports(code) {
  return code.replace(IMPORT, (whole, indent, clause = '', name) => {
    const call = `await globalThis[Symbol.for('sandbin.import')](${name})`;
    const [, usual, all, named] = /^([\w$]*)[\s,]*(?:\*\s*as\s+([\w$]+))?(\{[^]*\})?/.exec(clause);
    const targets = [usual && `{ default: ${usual} }`, all, named?.replace(/\s+as\s+/g, ': ')];
    const declared = targets.filter(Boolean).map((target) => `var ${target} = ${call};`);
    const statement = (declared.join(' ') || `void (${call});`).replace(/\n/g, ' ');
    return indent + statement + whole.replace(/[^\n]/g, '');
  });
}

function asScript(code) {
  const plain = process.argv[2] === 'typescript' ? withoutTypes(code) : code;
  try {
    new vm.Script(`(async () => {${plain}\n})`); // if this parses, any `import` is only text
    return plain;
  } catch {
    return withoutImports(plain);
  }
}

// The inspector's REPL mode allows top-level await, and declaring a name again.
function evaluate(code) {
  const expression = `${asScript(code)}\n//# sourceURL=cell-${++count}`;
  return new Promise((resolve, reject) => {
    interrupt = () => reject(Object.assign(new Error('The cell was interrupted'), { name: 'Interrupted' }));
    globalThis[SLOT] = () => {
      send(frame('began'));
      session.post('Runtime.evaluate', { expression, replMode: true }, (failure, answer) => {
        if (failure) interrupt();
        else if (answer.exceptionDetails) reject(valueOf(answer.exceptionDetails.exception));
        else resolve([valueOf(answer.result)]); // in a list, or a promise would be awaited
      });
    };
    try {
      vm.runInThisContext("globalThis[Symbol.for('sandbin')]()", { breakOnSigint: true });
    } catch {
      interrupt();
    }
  });
}

function describe(thrown) {
  const isError = util.types.isNativeError(thrown);
  const lines = String(isError ? thrown.stack : util.inspect(thrown)).split('\n');
  const own = lines.findIndex((line) => /^ +at .*(node:inspector|\.sandbin)/.test(line));
  return (
    frame('name', isError ? String(thrown.name) : 'Error') +
    frame('message', isError ? String(thrown.message) : lines.join('\n')) +
    frame('traceback', `${lines.slice(0, own < 0 ? undefined : own).join('\n')}\n`)
  );
}

async function run(code) {
  let failure = '';
  try {
    const [value] = await evaluate(code);
    if (value !== undefined) show((globalThis._ = value), 'result');
  } catch (thrown) {
    failure = describe(thrown);
  }
  send(failure + frame('done'));
}

session.connect();
process.on('SIGINT', () => interrupt());
process.on('uncaughtException', (error) => console.error(error));
for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true);
process.removeAllListeners('warning');
process.on('warning', (it) => it.name === 'ExperimentalWarning' || console.error(String(it)));
globalThis.require = requireHere;
globalThis[Symbol.for('sandbin.import')] = vm.constants
  ? vm.runInThisContext('(name) => import(name)', {
      filename: `${process.cwd()}/cell`,
      importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
    })
  : (name) => import(requireHere.resolve(name));
globalThis.display = (...values) => values.forEach((value) => show(value, 'display'));

// A thread of the pool reads, so that timers go on.
let received = Buffer.alloc(0);
fs.createReadStream('', { fd: FD })
  .on('data', (data) => {
    received = Buffer.concat([received, data]);
    const start = received.indexOf('\n') + 1;
    if (start && received.length - start >= Number(received.subarray(0, start).toString().split(' ')[1])) {
      const code = received.subarray(start).toString();
      received = Buffer.alloc(0);
      run(code);
    }
  })
  .on('end', () => process.exit());
send(frame('ready'));
