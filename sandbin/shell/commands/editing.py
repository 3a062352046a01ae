"""The commands that change files. Each makes one commit, and none copies any content."""

from sandbin.shell.call import NULL, Call
from sandbin.shell.disk import Found, ShellFileSystem, later_than
from sandbin.shell.errors import ShellError, quoted, short
from sandbin.shell.streams import Pieces, whole
from sandbin.workspace.versions.entries import FOLDER, TreeEntry, fits, is_folder, split

_LONG = {"recursive": "r", "force": "f", "parents": "p", "no-clobber": "n", "append": "a"}


def _operands(call: Call, letters: str, least: int = 1) -> tuple[set[str], list[str]]:
    options, names = call.options(letters, {k: v for k, v in _LONG.items() if v in letters})
    if len(names) < least and not (call.name == "rm" and "f" in options):
        raise ShellError("missing operand", None, 1)
    return set(options), names


def _failed(name: str, problem: str, instead: str) -> ShellError:
    return ShellError(f"{short(name)}: {problem}", instead, 1)


def tee(call: Call) -> Pieces:
    flags, names = _operands(call, "a", 0)
    data = whole(call.open("-").pieces, call.deadline)
    names = [name for name in names if name != NULL]
    if call.fail_if_upstream_failed(data):
        return ()
    call.change_each(names, lambda name: call.disk.write(name, data, append="a" in flags))
    return [data]


def touch(call: Call) -> Pieces:
    def plan(name: str) -> None:
        path, entry = call.disk.find(name)
        if not entry and "c" not in flags:
            call.disk.write(name, b"")
        elif entry and entry.kind == "file":
            call.disk.put(path, entry._replace(modified_ns=later_than(entry)))

    flags, names = _operands(call, "cam")
    call.change_each(names, plan)
    return ()


def mkdir(call: Call) -> Pieces:
    def plan(name: str) -> None:
        path, entry = call.disk.find(name)
        if not entry:
            call.disk.put(path, FOLDER)
        elif entry.kind != "folder":
            raise _failed(name, "File exists", "choose another name")
        elif "p" not in flags:
            raise _failed(name, "File exists", "just use it, or type mkdir -p")

    flags, names = _operands(call, "pv")
    call.change_each(names, plan)
    return ()


def _with_all_in_it(disk: ShellFileSystem, found: Found) -> dict[bytes, TreeEntry]:
    return {found.path: found.entry} | (disk.below(found.path) if is_folder(found.entry) else {})


def _check_removable(name: str, found: Found) -> None:
    if not found.path or name.rstrip("/").rpartition("/")[2] in (".", ".."):
        raise _failed(
            name,
            "this folder must stay",
            f"name what is in it: {name.rstrip('/') and quoted(name.rstrip('/'))}/*",
        )


def rm(call: Call) -> Pieces:
    def plan(name: str) -> None:
        if "f" in flags and not (name and call.disk.find(name, follow=False)[1]):
            return
        found = call.disk.need(name, follow=False)
        if is_folder(found.entry) and not flags & {"r", "R"}:
            raise _failed(name, "Is a directory", f"type rm -r {quoted(name)}")
        _check_removable(name, found)
        call.disk.draft().changes |= dict.fromkeys(_with_all_in_it(call.disk, found))

    flags, names = _operands(call, "rRfv")
    call.change_each(names, plan)
    return ()


def rmdir(call: Call) -> Pieces:
    def plan(name: str) -> None:
        found = call.disk.need(name, follow=False)
        if not is_folder(found.entry):
            raise _failed(name, "Not a directory", f"type rm {quoted(name)}")
        _check_removable(name, found)
        if call.disk.children(found.path):
            raise _failed(name, "Directory not empty", f"type rm -r {quoted(name)}")
        call.disk.put(found.path, None)

    call.change_each(_operands(call, "v")[1], plan)
    return ()


def _destination(
    disk: ShellFileSystem, name: str, source: Found, target: str, *, of_many: bool
) -> str:
    there = disk.find(target)[1]
    if of_many and not is_folder(there) and not target.endswith("/"):
        raise _failed(target, "Not a directory", "end it with / to make it, or name one source")
    if is_folder(there) or (target.endswith("/") and (of_many or not is_folder(source.entry))):
        own_name = name.rstrip("/").rpartition("/")[2]
        if own_name not in ("", ".", "..") and not disk.find(name, follow=False)[1]:  # FILE@vN
            own_name = own_name.rpartition("@")[0]
        return f"{target}/{'.' if own_name == '..' else own_name}"
    return target


def _place(
    disk: ShellFileSystem, name: str, source: Found, target: bytes
) -> dict[bytes, TreeEntry]:
    """Return the entries to create at `target`, by path, after checking for conflicts."""
    if is_folder(source.entry) and (not source.path or target.startswith(source.path + b"/")):
        raise _failed(name, "a folder cannot go into itself", "choose a place outside it")
    placed = {
        (target + path[len(source.path) :]).lstrip(b"/"): entry
        for path, entry in _with_all_in_it(disk, source).items()
    }
    (draft := disk.draft()).read_ahead(filter(None, placed))
    for path, entry in placed.items():
        if not fits(path):
            raise _failed(name, "File name too long", "choose a shorter path")
        if (there := draft.entry(path)) and is_folder(there) != is_folder(entry):
            clash = split(path)[1].decode(errors="replace")
            raise _failed(clash, f"a {there.kind} has that name", "rm it first, or choose another")
    return placed


def _transfer(call: Call, letters: str) -> Pieces:
    disk, moves = call.disk, call.name == "mv"
    flags, (*sources, target) = _operands(call, letters, 2)
    recursive = moves or bool(flags & {"r", "R", "a"})

    def plan(name: str) -> None:
        if name == NULL and not moves:
            disk.write(target, b"")
            return
        source = disk.need(name, follow=not recursive, versioned=not moves)
        if is_folder(source.entry) and not recursive:
            raise _failed(name, "Is a directory", "type cp -r")
        if moves:
            _check_removable(name, source)
        typed = _destination(disk, name, source, target, of_many=len(sources) > 1)
        path, there = disk.find(typed, follow=not moves and source.entry.kind != "link")
        if there and "n" in flags and (moves or not is_folder(there)):
            return
        if path == source.path and there == source.entry:
            raise _failed(name, "it would replace itself", "choose another name")
        if moves and is_folder(there) and disk.children(path):
            raise _failed(typed, "Directory not empty", f"type mv {quoted(name)}/* {quoted(typed)}")
        placed = _place(disk, name, source, path)
        disk.put(path, there or source.entry)  # done first: it fails if a parent is a file
        changes = (draft := disk.draft()).changes
        if moves:
            changes |= dict.fromkeys(_with_all_in_it(disk, source))
        for new, entry in placed.items():
            if not (old := draft.entry(new)) or not (is_folder(old) or "n" in flags) or new == path:
                is_fresh = not (moves or is_folder(entry) or flags & {"a", "p"})
                changes[new] = entry._replace(modified_ns=later_than(old)) if is_fresh else entry
        changes.pop(b"", None)

    call.change_each(sources, plan)
    return ()


def cp(call: Call) -> Pieces:
    return _transfer(call, "rRafnpv")


def mv(call: Call) -> Pieces:
    return _transfer(call, "fnv")
