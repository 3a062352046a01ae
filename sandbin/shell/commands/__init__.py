"""The table of the shell's commands. Nothing outside it can be run."""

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
from sandbin.shell.commands.xargs import xargs
from sandbin.shell.streams import Pieces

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
    return xargs(call, COMMANDS)


_GREP = (
    "grep [-rinlLcvwxoqhHEF] [-A N] [-B N] [-C N] [-m N] [--include=GLOB] [--exclude=GLOB] "
    "[--exclude-dir=GLOB] PATTERN [PATH...], with -e before a PATTERN that starts with -"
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
    "date": Definition(small.date, "date [+FORMAT], in UTC"),
    "xargs": Definition(_xargs, "xargs [-0r] [-n N] [-I {}] COMMAND"),
    **dict.fromkeys(("[", "test"), Definition(small.test, _TEST)),
    **dict.fromkeys(("true", "false", ":"), Definition(small.nothing, _TEST)),
    "help": Definition(_help, "help [COMMAND]"),
}
