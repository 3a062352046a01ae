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
const extend = (base, keywords) => ({ ...GRAMMARS[base], keywords: `${GRAMMARS[base].keywords} ${keywords}` });
// Where an apostrophe is also part of a name, or quotes a form.
const DOUBLE_QUOTED = /"(?:[^"\\\n]|\\[^])*"?/;
Object.assign(GRAMMARS, {
  '.ts': extend('.js', 'any as boolean declare enum implements interface number private public readonly string type'),
  '.cs': extend('.java', 'bool foreach in is namespace out override ref string struct using'),
  '.kt': extend('.java', 'data fun in is object override val when'),
  '.scala': extend('.java', 'def given match object override then trait val with yield'),
  '.d': extend('.java', 'alias auto bool foreach immutable module string struct unittest'),
  '.php': { ...extend('.js', 'as echo elseif fn foreach match use'), special: /\$\w+|<\?php/ },
  '.exs': extend('.rb', 'cond defmodule defp fn import receive with'),
  '.sql': {
    comment: /--.*/,
    string: QUOTED,
    keywords: `and as by create delete from group having in insert into join limit not null on or order select set
      table union update values where with`.replace(/\w+/g, (word) => `${word} ${word.toUpperCase()}`),
  },
  '.lua': {
    comment: /--.*/,
    string: QUOTED,
    keywords: 'and break do else elseif end false for function if in local nil not or repeat return then true until while',
  },
  '.r': { comment: /#.*/, string: QUOTED, keywords: 'break else FALSE for function if in NA next NULL repeat TRUE while' },
  '.hs': {
    comment: /--.*/,
    string: DOUBLE_QUOTED,
    keywords: 'case class data deriving do else if import in instance let module newtype of then type where',
  },
  '.ml': {
    comment: /\(\*[^]*?(?:\*\)|$)/,
    string: DOUBLE_QUOTED,
    keywords: 'and begin do done else end for fun function if in let match module of open rec then to type when while with',
  },
  '.pas': {
    comment: /\/\/.*|\{[^}]*\}?/,
    string: /'[^'\n]*'?/,
    keywords: 'array begin case const do else end for function if of procedure program record repeat then to type until uses var while',
  },
  '.f90': {
    comment: /!.*/,
    string: QUOTED,
    keywords: 'call contains do else end function if implicit integer module none print program read real subroutine then use',
  },
  '.lisp': { comment: /;.*/, string: DOUBLE_QUOTED, keywords: 'cond defmacro defun defvar do dolist dotimes if lambda let loop setf unless when' },
});
const PLAIN = { string: QUOTED, keywords: '' };
const NEVER = /(?!)/;

// `source` is the name of the language's source file.
export function grammarOf(source = '') {
  const grammar = GRAMMARS[source === 'run' ? '.sh' : source.slice(source.lastIndexOf('.'))] ?? PLAIN;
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
