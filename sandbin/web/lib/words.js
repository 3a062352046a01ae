// Numbers and verdicts as a person would say them.

const round = (number) => String(number >= 100 ? Math.round(number) : Number(number.toPrecision(3)));

export const count = (number) => number.toLocaleString('en');

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(size || 1) / 10));
  return `${round(size / 1024 ** power)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

export const time = (ms) => (ms < 1000 ? `${Math.round(ms * 10) / 10} ms` : `${round(ms / 1000)} s`);

export function span(ms) {
  const minutes = Math.round(ms / 60_000);
  if (ms < 60_000) return `${Math.max(1, Math.round(ms / 1000))} s`;
  if (minutes <= 120) return `${minutes} min`;
  return minutes < 2880 ? `${Math.round(minutes / 60)} h` : `${Math.round(minutes / 1440)} days`;
}

export const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, '.');

const LANGUAGES = {
  python: 'Python', bash: 'Bash', node: 'Node.js', c: 'C', go: 'Go', cpp: 'C++', rust: 'Rust', java: 'Java', ruby: 'Ruby', perl: 'Perl',
  typescript: 'TypeScript', csharp: 'C#', kotlin: 'Kotlin', php: 'PHP', pypy: 'PyPy', sql: 'SQL', lua: 'Lua', r: 'R', haskell: 'Haskell',
  ocaml: 'OCaml', pascal: 'Pascal', fortran: 'Fortran', scala: 'Scala', d: 'D', lisp: 'Common Lisp', elixir: 'Elixir',
  multifile: 'Multi-file',
};
export const languageName = (name) => (Object.hasOwn(LANGUAGES, name) ? LANGUAGES[name] : name);

const VERDICTS = {
  ok: ['Finished', 'good'],
  error: ['Failed', 'bad'],
  compile_error: ['Did not compile', 'bad'],
  wrong_answer: ['Wrong answer', 'bad'],
  checker_error: ['The checker failed', 'bad'],
  timeout: ['Out of time', 'limit'],
  memory_limit: ['Out of memory', 'limit'],
  output_limit: ['Too much output', 'limit'],
  chunk_limit: ['Too many writes', 'limit'],
  killed: ['Stopped', 'limit'],
  setup_failed: ['No sandbox', 'bad'],
  spawn_failed: ['Could not start', 'bad'],
};

// Its title, and the class that colours it.
export const verdict = (name) => VERDICTS[name] ?? [name, 'bad'];
