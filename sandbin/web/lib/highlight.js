// Colours source code. Every pattern that opens also matches unclosed, so the time is linear.
import { make } from './dom.js';

const HASH = /(?<![^\s;])#.*/;
const SLASHES = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;
const QUOTED = /"(?:[^"\\\n]|\\[^])*"?|'(?:[^'\\\n]|\\[^])*'?/;
const BACKTICKS = /`(?:[^`\\]|\\[^])*`?/;
const any = (...patterns) => new RegExp(patterns.map((pattern) => pattern.source).join('|'));

const GRAMMARS = {
  '.py': {
    comment: /#.*/,
    string: new RegExp(`(?:\\b[rbfRBF]{1,2})?(?:"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|${QUOTED.source})`),
    special: /@[\w.]+/,
    keywords: `and as assert async await break case class continue def del elif else except False finally
      for from global if import in is lambda match None nonlocal not or pass raise return True try while
      with yield`,
  },
  '.sh': {
    comment: HASH,
    string: /"(?:[^"\\]|\\[^])*"?|'[^']*'?/,
    special: /\$(?:\w+|\{[^}\n]*\}?|[#?@*$!])|\\./,
    keywords: `break case continue declare do done echo elif else esac exit export fi for function if in
      local printf read return set then until while`,
    indent: '    ',
    opens: /(?:\b(?:do|then|else|in)|[{(])$/,
  },
  '.js': {
    comment: SLASHES,
    string: any(QUOTED, BACKTICKS),
    keywords: `async await break case catch class const continue default delete do else export extends
      false finally for from function if import in instanceof let new null of return static super switch
      this throw true try typeof undefined var void while yield`,
    indent: '  ',
  },
  '.c': {
    comment: SLASHES,
    string: QUOTED,
    special: /#\s?\w+(?:\s?<[\w./]*>)?/,
    keywords: `bool break case char const continue default do double else enum extern false float for
      goto if inline int long NULL return short signed sizeof static struct switch true typedef union
      unsigned void volatile while`,
  },
  '.go': {
    comment: SLASHES,
    string: any(QUOTED, /`[^`]*`?/),
    keywords: `bool break byte case chan const continue default defer else error false float64 for func
      go goto if import int int64 interface map nil package range return rune select string struct switch
      true type var`,
    indent: '\t',
  },
  '.rs': {
    comment: SLASHES,
    string: /"(?:[^"\\]|\\[^])*"?|'(?:[^'\\]|\\.)'/,
    special: /\b\w{1,30}!/,
    keywords: `as break const continue else enum false fn for if impl in let loop match mod move mut pub
      ref return self Self static struct trait true type unsafe use where while`,
  },
  '.java': {
    comment: SLASHES,
    string: QUOTED,
    special: /@\w+/,
    keywords: `boolean break case catch char class continue default do double else enum extends false
      final finally float for if implements import int interface long new null package private protected
      public record return static switch this throw throws true try var void while`,
  },
  '.rb': {
    comment: HASH,
    string: QUOTED,
    special: /[@$]\w+|:[a-z_]\w*/,
    keywords: `and begin break case class def do else elsif end ensure false for if in module next nil not
      or require rescue return self then true unless until when while yield`,
    indent: '  ',
    opens: /^\s*(?:def|class|module|if|else|elsif|unless|while|begin)\b|(?:\bdo|[|{[(])$/,
  },
  '.pl': {
    comment: HASH,
    string: QUOTED,
    special: /[$@%]\w+/,
    keywords: 'else elsif for foreach if last my next our package print return sub unless until use while',
  },
};
GRAMMARS['.cpp'] = {
  ...GRAMMARS['.c'],
  keywords: `${GRAMMARS['.c'].keywords} auto catch class constexpr delete namespace new nullptr operator
    private public template this throw try typename using virtual`,
};
const PLAIN = { string: QUOTED, keywords: '' };
const NEVER = /(?!)/;

// `source` is the name of the language's source file.
export function grammarOf(source = '') {
  const grammar = GRAMMARS[source.slice(source.lastIndexOf('.'))] ?? PLAIN;
  const { comment = NEVER, string, special = NEVER } = grammar;
  const kinds = { comment, string, special, number: /\b\d[\w.]*/, word: /[A-Za-z_]\w*/ };
  const groups = Object.entries(kinds).map(([name, pattern]) => `(?<${name}>${pattern.source})`);
  return {
    tokens: new RegExp(groups.join('|'), 'g'),
    keywords: new Set(grammar.keywords.split(/\s+/)),
    indent: grammar.indent ?? '    ',
    opens: grammar.opens ?? /[:{[(]$/,
  };
}

export function highlight(code, { tokens, keywords }) {
  const fragment = document.createDocumentFragment();
  let done = 0;
  for (const { 0: text, index, groups } of code.matchAll(tokens)) {
    let kind = Object.keys(groups).find((name) => groups[name] !== undefined);
    if (kind === 'word') kind = keywords.has(text) ? 'keyword' : code[index + text.length] === '(' && 'call';
    if (!kind) continue;
    fragment.append(code.slice(done, index), make('span', { className: kind }, text));
    done = index + text.length;
  }
  fragment.append(code.slice(done));
  return fragment;
}
