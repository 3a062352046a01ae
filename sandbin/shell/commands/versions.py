"""history, diff and restore."""

import re
from collections.abc import Iterator

from sandbin._errors import NotFound
from sandbin._units import MIB, format_bytes
from sandbin.shell import streams
from sandbin.shell.call import NULL, Call, count
from sandbin.shell.commands.listing import when
from sandbin.shell.disk import (
    Found,
    ShellFileSystem,
    is_a_folder,
    later_than,
    split_version,
)
from sandbin.shell.errors import ShellError, quoted, short, to_bytes
from sandbin.shell.streams import Pieces
from sandbin.workspace.versions import log as versions
from sandbin.workspace.versions.entries import TreeEntry, differ, is_folder
from sandbin.workspace.versions.log import TimestampedVersion
from sandbin.workspace.versions.patches import Patcher, text_lines

_MAX_ROWS = 10_000
_MAX_COMPARED_BYTES = 4 * MIB


def _latest(disk: ShellFileSystem, typed: str, limit: int) -> list[TimestampedVersion]:
    path = disk.find(typed)[0]
    if not (found := versions.of_path(disk.stores.database, disk.draft().workspace, path, limit)):
        disk.need(typed)
    return found


def history(call: Call) -> Iterator[bytes]:
    options, names = call.options("n:")
    limit, disk = min(_MAX_ROWS, count(options.last("n", "100"), "-n")), call.disk
    for name in names or ".":
        path, entry = disk.find(name)
        found = _latest(disk, name, limit + 1)
        if is_folder(entry) or all(is_folder(v.entry) for _, v, _ in found if v.entry):
            found = versions.in_folder(
                disk.stores.database, disk.draft().workspace, path, limit + 1
            )
        for path, (_, number, entry), at in found[:limit]:
            what = (
                "deleted" if not entry else "folder" if is_folder(entry) else f"{entry.size} bytes"
            )
            yield to_bytes(f"{f'v{number}':<5} {when(at)} {what:>14}  {call.disk.display(path)}\n")
        if len(found) > limit and "n" not in options:
            yield f"[for older ones, type: history -n 1000 {short(name)}]\n".encode()


def _last_change(call: Call, name: str) -> list[str]:
    """Return the names of the old and new versions that `diff NAME` compares."""
    plain, number = split_version(name)
    if number is not None and not call.disk.find(name)[1]:
        return [name, plain]
    if is_folder(call.disk.find(name)[1]):
        raise is_a_folder(name)
    [(_, latest, _)] = _latest(call.disk, name, 1)
    older = f"{name}@v{latest.number - 1}"
    found = versions.numbered(
        call.disk.stores.database,
        call.disk.draft().workspace,
        call.disk.find(name)[0],
        latest.number - 1,
    )
    is_new = latest.number == 1 or (found and not found.version.entry)
    return [NULL if is_new else older, f"{name}@v{latest.number}" if latest.entry else NULL]


def _side(call: Call, name: str) -> bytes:
    source = call.open(name)
    if (source.size or 0) > _MAX_COMPARED_BYTES or (
        len(data := streams.whole(source.pieces, call.deadline)) > _MAX_COMPARED_BYTES
    ):
        problem = f"{short(name)} has over {format_bytes(_MAX_COMPARED_BYTES)}"
        raise ShellError(problem, "write a part of each with head or grep, and compare those")
    return data


def diff(call: Call) -> Iterator[bytes]:
    options, names = call.options("uU:q", {"unified": "u", "brief": "q", "color": "color"}, 2)
    if len(names) not in (1, 2):
        raise ShellError("it compares two files")
    try:
        sides = names if names[1:] else _last_change(call, names[0])
        old, new = (_side(call, name) for name in sides)
    except ShellError as refusal:
        call.report_error(refusal, 2)
        return
    if old == new:
        return
    call.status, before, after = 1, text_lines(old), text_lines(new)
    if "q" in options or before is None or after is None:
        what = "Files" if "q" in options else "Binary files"
        yield to_bytes(f"{what} {sides[0]} and {sides[1]} differ\n")
    elif names[1:] and not options.keys() & "uU":
        yield from map(to_bytes, Patcher().normal(before, after))
    else:
        context = count(options.last("U", options.last("u") or "3"), "the context", 2)
        yield to_bytes(f"--- {sides[0]}\n+++ {sides[1]}\n")
        yield from map(to_bytes, Patcher().hunks(before, after, context))


def _earlier(disk: ShellFileSystem, name: str) -> Found:
    plain, number = split_version(name)
    if number is not None and not disk.find(name)[1]:
        return disk.old_version(plain, number)
    found = _latest(disk, name, 100)
    for steps_back, (path, (_, number, entry), _) in enumerate(found):
        if number + steps_back != found[0].version.number:  # a version was compacted away
            break
        if entry and differ(entry, found[0].version.entry):
            return Found(path, entry)
    instead = f"see history {quoted(name)}, and restore a file or a version from that"
    raise ShellError(f"{short(name)} has no change to undo", instead, 1)


def _as_it_was(disk: ShellFileSystem, name: str, folder: bytes) -> dict[bytes, TreeEntry]:
    """Return the entries that a folder held just before it was removed."""
    draft = disk.draft()
    if draft.entry(folder) or not (removal := draft.version(folder)):
        raise is_a_folder(name)
    try:
        return draft.workspace.tree(disk.stores.database, removal.commit - 1).below(folder)
    except NotFound:
        problem = f"{short(name)}: its history was compacted"
        raise ShellError(problem, f"restore single files from history {short(name)}", 1) from None


def restore(call: Call) -> Pieces:
    disk, names = call.disk, call.options("")[1]
    if len(names) == 2 and re.fullmatch("v?[0-9]+", names[1]):
        names = ["@".join(names)]
    if not names:
        raise ShellError("missing operand", None, 1)

    def plan(name: str) -> bytes | None:
        path, entry = _earlier(disk, name)
        there = disk.draft().entry(path)
        if is_folder(there):
            raise is_a_folder(call.disk.display(path))
        held = _as_it_was(disk, name, path) if is_folder(entry) else {}
        for each, old in {path: entry, **held}.items():
            disk.put(each, old if is_folder(old) else old._replace(modified_ns=later_than(there)))
        return None if is_folder(entry) else path

    call.change_each(names, plan)
    return ()
