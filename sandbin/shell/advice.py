"""Suggests alternatives to the commands and syntax that this shell does not support."""

import re

from sandbin.shell.errors import ShellError, short

_WRITE = "write a file with cat > /path/file <<'EOF', and change one with sed -i"
_PLAIN = "type each command out, and join them with ;, && or ||"
_LOOP = f"use find -exec or xargs -I {{}}, or {_PLAIN}"
_BY_NAMES = {
    "vi vim nvim nano emacs ed code patch apply_patch edit write": _WRITE,
    "less more view bat open type read": "use cat FILE, or sed -n '1,50p' FILE",
    "ripgrep ag ack search": "use rg -n PATTERN",
    "fd locate": "use find . -name 'NAME*', or rg --files -g 'NAME*'",
    "jq yq": "use grep -n '\"NAME\"' FILE",
    "awk gawk column paste": "use cut -d ' ' -f 1, grep -o or sed",
    "rev": "use sed 's/old/new/g'",
    "dos2unix": "use tr -d '\\r' < FILE > FILE",
    "ll la dir file": "use ls -l, or stat FILE",
    "df ncdu": "use du -sh FOLDER",
    "od xxd hexdump": "use cat -A FILE",
    "md5sum sha1sum shasum cksum": "use sha256sum FILE",
    "readlink": "use realpath PATH",
    "sh bash": "type the commands themselves; find takes several -exec in a row",
    "cmp comm": "use diff OLD NEW",
    "ln rsync install": "use cp FROM TO",
    "rename": "use mv FROM TO",
    "del unlink shred trash": "use rm FILE",
    "truncate": "type : > FILE",
    "git log undo": "use history FILE, diff FILE and restore FILE@v1",
    "umask setfacl": "use chmod MODE PATH",
    "chown chgrp sudo su": "leave it out, since all files here are yours",
    "export unset env source . alias eval local declare": "type each value out",
    "for while until do done case esac function time { }": _LOOP,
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
