"""The table of the shell's commands. Nothing outside it can be run."""

from sandbin.shell.call import Call, Definition
from sandbin.shell.commands import (
    chmod,
    du,
    editing,
    find,
    grep,
    listing,
    names,
    nl,
    ordering,
    printing,
    reading,
    rg,
    sed,
    small,
    stat,
    tr,
    versions,
)
from sandbin.shell.commands.xargs import xargs
from sandbin.shell.streams import Pieces

_ABOUT = """Your own files, which last. Every write is a new version, so nothing is lost.
This shell runs no programs and has no network, variables or loops.
It has pipes, &&, ||, ;, globs, >, >>, <, 2>&1 and here-documents. Folders are made as needed.
Write a file with: cat > notes/todo.md <<'EOF'
Wherever a file is read, FILE@v2 is its second version.
"""


def manual() -> str:
    usages = dict.fromkeys(definition.usage for definition in COMMANDS.values())
    return _ABOUT + "".join(f"  {usage}\n" for usage in usages)


def _help(call: Call) -> Pieces:
    named = [f"{COMMANDS[name].usage}\n" for name in call.args if name in COMMANDS]
    return [("".join(named) or manual()).encode()]


def _find(call: Call) -> Pieces:
    return find.find(call, COMMANDS)


def _xargs(call: Call) -> Pieces:
    return xargs(call, COMMANDS)


_GREP = (
    "grep [-rinlLcvwxoqhHEFP] [-A N] [-B N] [-C N] [-m N] [--include=GLOB] [--exclude=GLOB] "
    "[--exclude-dir=GLOB] PATTERN [PATH...], with -e before a PATTERN that starts with -"
)
_RG = (
    "rg [-niSlcvwxoqFHIu] [-A N] [-B N] [-C N] [-m N] [-g GLOB] [-t TYPE] [-T TYPE] [-d DEPTH] "
    "[--hidden] [--no-ignore] [-e] PATTERN [PATH...], or rg --files [PATH...]"
)
_FIND = (
    "find [PATH...] [-name|-iname|-path GLOB] [-type f|d] [-maxdepth N] [-mindepth N] [-empty] "
    "[-size +N] [-mmin -N] [-mtime -N] [-newer FILE] [!|-o] [-prune] [-print0] [-delete] "
    "[-printf FORMAT] [-exec COMMAND {} \\;|+]"
)
_TEST = "[ -e|-f|-d|-s|-x PATH ], true, false"
COMMANDS = {
    "ls": Definition(listing.ls, "ls [-laAdRrtSF] [--offset N] [PATH...]"),
    "tree": Definition(listing.tree, "tree [-ad] [-L DEPTH] [-I GLOB] [PATH]"),
    "find": Definition(_find, _FIND),
    "stat": Definition(stat.stat, "stat [-L] [-c '%n %s %F %a %A %y %Y'] PATH..."),
    "du": Definition(du.du, "du [-shabckm] [-d DEPTH] [PATH...]"),
    "cat": Definition(reading.cat, "cat [-nA] FILE..."),
    "tac": Definition(reading.tac, "tac FILE..."),
    "nl": Definition(nl.nl, "nl [-ba] [-n ln|rn|rz] [-w N] [-s TEXT] [-v N] [-i N] FILE..."),
    "head": Definition(reading.head, "head [-n N] [-c N] FILE..."),
    "tail": Definition(reading.tail, "tail [-n N] [-n +N] [-c N] FILE..."),
    "wc": Definition(reading.wc, "wc [-lwcm] FILE..."),
    "sha256sum": Definition(reading.sha256sum, "sha256sum FILE..."),
    **dict.fromkeys(("grep", "egrep", "fgrep"), Definition(grep.grep, _GREP)),
    "rg": Definition(rg.rg, _RG),
    "sed": Definition(sed.sed, "sed [-nEi] 's/OLD/NEW/g; 1,5p; /TEXT/d; 3a TEXT' FILE..."),
    "sort": Definition(ordering.sort, "sort [-rnhufs] [-t CHAR] [-k N[,N]] FILE..."),
    "uniq": Definition(ordering.uniq, "uniq [-cdui] FILE"),
    "cut": Definition(ordering.cut, "cut [-d CHAR] -f LIST FILE..., or cut -c LIST FILE..."),
    "tr": Definition(tr.tr, "tr [-cdst] SET [SET] < FILE"),
    "echo": Definition(printing.echo, "echo [-ne] TEXT"),
    "printf": Definition(printing.printf, "printf FORMAT [VALUE...]"),
    "tee": Definition(editing.tee, "tee [-a] FILE..."),
    "touch": Definition(editing.touch, "touch FILE..."),
    "mkdir": Definition(editing.mkdir, "mkdir [-p] FOLDER..."),
    "cp": Definition(editing.cp, "cp [-rn] FROM... TO"),
    "mv": Definition(editing.mv, "mv [-n] FROM... TO"),
    "rm": Definition(editing.rm, "rm [-rf] PATH..."),
    "rmdir": Definition(editing.rmdir, "rmdir FOLDER..."),
    "chmod": Definition(chmod.chmod, "chmod [-R] +x|755|u=rw,go-w PATH..."),
    "history": Definition(versions.history, "history [-n N] [PATH]"),
    "diff": Definition(versions.diff, "diff [-uq] OLD NEW, or diff FILE for its last change"),
    "restore": Definition(versions.restore, "restore FILE@v2, or restore PATH to undo a change"),
    "cd": Definition(small.cd, "cd [FOLDER]"),
    "pwd": Definition(small.pwd, "pwd"),
    "basename": Definition(names.basename, "basename PATH [SUFFIX]"),
    "dirname": Definition(names.dirname, "dirname PATH..."),
    "realpath": Definition(names.realpath, "realpath PATH..."),
    "date": Definition(small.date, "date [+FORMAT], in UTC"),
    "xargs": Definition(_xargs, "xargs [-0r] [-n N] [-I {}] COMMAND"),
    **dict.fromkeys(("[", "test"), Definition(small.test, _TEST)),
    **dict.fromkeys(("true", "false", ":"), Definition(small.nothing, _TEST)),
    "help": Definition(_help, "help [COMMAND]"),
}
