"""Suggests alternatives to the commands and syntax that this shell does not support."""

import re

from sandbin.shell.errors import ShellError, short

_WRITE = "write a file with cat > /path/file <<'EOF', and change one with sed -i"
_PLAIN = "type each command out, and join them with ;, && or ||"
_BY_NAMES = {
    "vi vim nvim nano emacs ed code patch apply_patch edit write": _WRITE,
    "less more view bat open type read": "use cat FILE, or sed -n '1,50p' FILE",
    "rg ag ack search": "use grep -rn PATTERN",
    "fd locate": "use find / -name 'NAME*'",
    "jq yq": "use grep -n '\"NAME\"' FILE",
    "awk gawk column paste": "use cut -d ' ' -f 1, grep -o or sed",
    "tr rev": "use sed 's/old/new/g'",
    "nl": "use cat -n FILE",
    "tac": "use cat -n FILE | sort -rn | cut -f 2-",
    "ll la dir stat file du df": "use ls -l, or wc -c FILE",
    "cmp comm": "use diff OLD NEW",
    "ln rsync install": "use cp FROM TO",
    "rename": "use mv FROM TO",
    "del unlink shred trash": "use rm FILE",
    "truncate": "type : > FILE",
    "git log undo": "use history FILE, diff FILE and restore FILE@v1",
    "chmod chown chgrp umask sudo su": "leave it out, since all files here are yours",
    "export unset env source . alias eval local declare": "type each value out",
    "for while until do done case esac function time { }": f"use xargs -I {{}}, or {_PLAIN}",
    "if then else elif fi [[": "type [ -f FILE ] && COMMAND || COMMAND",
    "set exit sleep wait clear exec": "leave it out",
    "man info which whereis": "type help",
}
_ADVICE = {name: advice for names, advice in _BY_NAMES.items() for name in names.split()}


def unknown_command(name: str) -> ShellError:
    if re.match(r"\w+=", name):
        return ShellError(f"{short(name)}: there are no variables", _ADVICE["export"])
    if name.startswith(("(", "$", "`")) or name.endswith("()"):
        return ShellError(f"{short(name)}: there are no subshells, variables or functions", _PLAIN)
    instead = _ADVICE.get(name, "type help for the commands, which only read and write files")
    return ShellError(
        f"{short(name)}: command not found; this shell runs no programs", instead, 127
    )
