"""The chmod command. Modes bind a workspace's commands, and never the shell itself."""

import re
from typing import NamedTuple

from sandbin.shell.call import Call
from sandbin.shell.errors import ShellError, short
from sandbin.shell.streams import Pieces
from sandbin.workspace.versions.entries import TreeEntry, is_folder

_MAX_MODE_LENGTH = 100
_UMASK = 0o022
_STICKY = 0o1000
_CLAUSE = re.compile(r"([ugoa]*)((?:[-+=](?:[ugo]|[rwxXt]*))+)")
_WHO = {"u": 0o700, "g": 0o070, "o": 0o1007, "a": 0o1777}
_PERMISSIONS = {"r": 0o444, "w": 0o222, "x": 0o111, "t": _STICKY}
_SHIFTS = {"u": 6, "g": 3, "o": 0}


class _Change(NamedTuple):
    who: str
    operator: str
    what: str  # letters such as rwx, or whose permissions to copy


def _read_mode(written: str) -> int | list[_Change]:
    if re.fullmatch("0{0,9}1?[0-7]{1,3}", written):
        return int(written, 8)
    changes = []
    for clause in written.split(","):
        if len(written) > _MAX_MODE_LENGTH or not (found := _CLAUSE.fullmatch(clause)):
            instead = "type one like 755, +x or u=rw,go-w; set-ID bits are not stored"
            raise ShellError(f"invalid mode {short(written)}", instead, 1)
        changes += [_Change(found[1], *each) for each in re.findall("([-+=])([^-+=]*)", found[2])]
    return changes


def _bits(letters: str, table: dict[str, int]) -> int:
    bits = 0
    for letter in letters:
        bits |= table.get(letter, 0)
    return bits


def _changed(entry: TreeEntry, changes: list[_Change]) -> int:
    mode = entry.mode
    for who, operator, what in changes:
        bits = (mode >> _SHIFTS[what] & 7) * 0o111 if what in _SHIFTS else _bits(what, _PERMISSIONS)
        if "X" in what and (is_folder(entry) or mode & 0o111):
            bits |= 0o111
        bits &= _bits(who, _WHO) or ~_UMASK
        if operator == "=":
            mode &= ~_bits(who or "a", _WHO)
        mode = mode & ~bits if operator == "-" else mode | bits
    return mode


def chmod(call: Call) -> Pieces:
    # A mode such as -x looks like an option.
    dashed = next((arg for arg in call.args if re.match("-[rwxXstugo]", arg)), None)
    if dashed:
        call.args.remove(dashed)
    options, names = call.options("R", {"recursive": "R"})
    if len(names) < (1 if dashed else 2):
        raise ShellError("missing operand", None, 1)
    wanted, disk = _read_mode(dashed or names.pop(0)), call.disk

    def with_mode(entry: TreeEntry) -> TreeEntry:
        disk.deadline.check()
        mode = wanted if isinstance(wanted, int) else _changed(entry, wanted)
        return entry._replace(mode=mode if is_folder(entry) else mode & ~_STICKY)

    def plan(name: str) -> None:
        top = disk.need(name)
        entries = {top.path: top.entry} if top.path else {}  # the root's mode is not stored
        if "R" in options and is_folder(top.entry):
            entries |= disk.below(top.path)
        elif not top.path and with_mode(top.entry) != top.entry:
            raise ShellError("the root's mode is fixed", "name what is in it, or add -R", 1)
        for path, entry in entries.items():
            if entry.kind != "link":
                disk.put(path, with_mode(entry))

    call.change_each(names, plan)
    return ()
