"""The whitelist. Nothing else can be a command."""

from sandbin.shell.call import Call, Definition
from sandbin.shell.commands import (
    editing,
    find,
    grep,
    listing,
    ordering,
    printing,
    reading,
    sed,
    small,
    versions,
)
from sandbin.shell.refusals import Refusal, short, to_text
from sandbin.shell.streams import Pieces, whole
from sandbin.shell.tokens import Word, tokenize

_ABOUT = """Your own files, which last. Every write is a new version, so nothing is lost.
This shell runs no programs and has no network, variables or loops.
It has pipes, &&, ||, ;, globs, >, >>, <, 2>&1 and here-documents. Folders are made as needed.
Write a file with: cat > /notes/todo.md <<'EOF'
Wherever a file is read, FILE@v2 is its second version.
"""


def manual() -> str:
    usages = dict.fromkeys(definition.usage for definition in COMMANDS.values())
    return _ABOUT + "".join(f"  {usage}\n" for usage in usages)


def _help(call: Call) -> Pieces:
    named = [f"{COMMANDS[name].usage}\n" for name in call.args if name in COMMANDS]
    return [("".join(named) or manual()).encode()]


def _xargs(call: Call) -> Pieces:
    args = list(call.args)
    flags = [args.pop(0) for _ in range(2) if args and args[0] in ("-0", "-r")]
    name, *given = args or ["echo"]
    if name not in COMMANDS or name in ("xargs", "cd"):
        raise Refusal(f"it cannot take {short(name)}", None, 1 if name[:1] == "-" else 127)
    text = to_text(whole(call.open("-").pieces, call.deadline))
    if "-0" in flags:
        names = list(filter(None, text.split("\0")))
    else:
        spared = text.translate({ord(c): f"\\{c}" for c in "|&;<>#$"})
        names = [token.text for token in tokenize(spared) if isinstance(token, Word)]
    if not names and "-r" in flags:
        return ()
    inner = call.another(name, COMMANDS[name].usage, given + names)
    inner.stdin = call.open("-")._replace(pieces=())
    output = COMMANDS[name].run(inner)

    def passed_on() -> Pieces:
        yield from output
        call.status, call.has_failed = 123 * bool(inner.status), inner.has_failed

    return passed_on()


_GREP = (
    "grep [-rinlLcvwxoqhHEF] [-A N] [-B N] [-C N] [-m N] [--include=GLOB] [--exclude=GLOB] "
    "[--exclude-dir=GLOB] PATTERN [PATH...]"
)
_FIND = (
    "find [PATH...] [-name|-iname|-path GLOB] [-type f|d] [-maxdepth N] [-mindepth N] [-empty] "
    "[-size +N] [-mmin -N] [-mtime -N] [-newer FILE] [!|-o] [-prune] [-print0] [-delete]"
)
_TEST = "[ -e|-f|-d|-s PATH ], true, false"
COMMANDS = {
    "ls": Definition(listing.ls, "ls [-laAdRrtSF] [--offset N] [PATH...]"),
    "tree": Definition(listing.tree, "tree [-ad] [-L DEPTH] [PATH]"),
    "find": Definition(find.find, _FIND),
    "cat": Definition(reading.cat, "cat [-n] FILE..."),
    "head": Definition(reading.head, "head [-n N] [-c N] FILE..."),
    "tail": Definition(reading.tail, "tail [-n N] [-n +N] [-c N] FILE..."),
    "wc": Definition(reading.wc, "wc [-lwcm] FILE..."),
    **dict.fromkeys(("grep", "egrep", "fgrep"), Definition(grep.grep, _GREP)),
    "sed": Definition(sed.sed, "sed [-nEi] 's/OLD/NEW/g; 1,5p; /TEXT/d; 3a TEXT' FILE..."),
    "sort": Definition(ordering.sort, "sort [-rnufs] [-t CHAR] [-k N[,N]] FILE..."),
    "uniq": Definition(ordering.uniq, "uniq [-cdui] FILE"),
    "cut": Definition(ordering.cut, "cut [-d CHAR] -f LIST FILE..., or cut -c LIST FILE..."),
    "echo": Definition(printing.echo, "echo [-ne] TEXT"),
    "printf": Definition(printing.printf, "printf FORMAT [VALUE...]"),
    "tee": Definition(editing.tee, "tee [-a] FILE..."),
    "touch": Definition(editing.touch, "touch FILE..."),
    "mkdir": Definition(editing.mkdir, "mkdir [-p] FOLDER..."),
    "cp": Definition(editing.cp, "cp [-rn] FROM... TO"),
    "mv": Definition(editing.mv, "mv [-n] FROM... TO"),
    "rm": Definition(editing.rm, "rm [-rf] PATH..."),
    "rmdir": Definition(editing.rmdir, "rmdir FOLDER..."),
    "history": Definition(versions.history, "history [-n N] [PATH]"),
    "diff": Definition(versions.diff, "diff [-uq] OLD NEW, or diff FILE for its last change"),
    "restore": Definition(versions.restore, "restore FILE@v2, or restore PATH to undo a change"),
    "cd": Definition(small.cd, "cd [FOLDER]"),
    "pwd": Definition(small.pwd, "pwd"),
    "xargs": Definition(_xargs, "xargs [-0r] COMMAND"),
    **dict.fromkeys(("[", "test"), Definition(small.test, _TEST)),
    **dict.fromkeys(("true", "false", ":"), Definition(small.nothing, _TEST)),
    "help": Definition(_help, "help [COMMAND]"),
}
