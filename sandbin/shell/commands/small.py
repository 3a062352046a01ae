"""cd, pwd, date, test, true and false."""

import re
import time
from collections.abc import Callable

from sandbin.shell.call import Call
from sandbin.shell.errors import ShellError, short, to_bytes
from sandbin.shell.streams import Pieces
from sandbin.workspace.versions.entries import TreeEntry

_TESTS: dict[str, Callable[[TreeEntry], bool]] = {
    "-e": bool,
    "-r": bool,
    "-w": bool,
    "-x": lambda entry: bool(entry.mode & 0o100),
    "-f": lambda entry: entry.kind == "file",
    "-d": lambda entry: entry.kind == "folder",
    "-s": lambda entry: entry.kind == "folder" or entry.size > 0,
}


def nothing(call: Call) -> Pieces:
    call.status = int(call.name == "false")
    return ()


def pwd(call: Call) -> Pieces:
    return [to_bytes(f"{call.disk.cwd}\n")]


def date(call: Call) -> Pieces:
    options, given = call.options("uI", {"utc": "u"})
    usual = "+%F" if "I" in options else "+%a %b %e %H:%M:%S UTC %Y"
    if given[1:] or not (shape := given[0] if given else usual).startswith("+"):
        raise ShellError("it only tells the time", None, 1)
    now = time.time()

    def filled(field: re.Match[str]) -> str:
        if field[1] not in "aAbBdeFHjmMSTYy":
            return {"s": str(int(now)), "Z": "UTC", "z": "+0000", "%": "%"}.get(field[1], field[0])
        return time.strftime(field[0], time.gmtime(now))

    return [to_bytes(re.sub("%(.)", filled, shape[1:1000]) + "\n")]


def cd(call: Call) -> Pieces:
    disk, (typed, *others) = call.disk, call.options("LP")[1] or [call.disk.root]
    if others:
        raise ShellError("too many arguments", "put quotes around a name with spaces", 1)
    wanted = disk.last_cwd if typed == "-" else typed or "."
    if disk.need(wanted).entry.kind != "folder":
        raise ShellError(f"{short(typed)}: Not a directory", f"read it with cat {short(typed)}", 1)
    disk.cwd, disk.last_cwd = disk.display(disk.absolute(wanted)), disk.cwd
    return pwd(call) if typed == "-" else ()


def test(call: Call) -> Pieces:
    args = list(call.args)
    if call.name == "[" and (not args or args.pop() != "]"):
        raise ShellError("the last word must be ]")
    negated = args[:1] == ["!"]
    if len(args := args[negated:]) != 2 or args[0] not in _TESTS:
        raise ShellError("only files can be tested")
    try:
        holds = _TESTS[args[0]](call.disk.need(args[1], versioned=True).entry)
    except ShellError:
        holds = False
    call.status = int(holds == negated)
    return ()
