"""ls and tree."""

import itertools
import stat
import time
from collections.abc import Iterator

from sandbin._units import format_bytes
from sandbin.shell.call import Call, Options, count
from sandbin.shell.disk import Found
from sandbin.shell.errors import ShellError, to_bytes, to_text
from sandbin.shell.patterns.matching import Pattern
from sandbin.shell.patterns.nodes import Choice
from sandbin.shell.patterns.parser import MAX_LENGTH, read_glob, too_complex
from sandbin.shell.streams import Pieces
from sandbin.workspace.versions.entries import FOLDER, TreeEntry, split

_LS_OPTIONS = {
    "all": "a",
    "almost-all": "A",
    "recursive": "R",
    "reverse": "r",
    "directory": "d",
    "classify": "F",
    "human-readable": "h",
    "color": "color",
    "offset": "offset:",
}
_TYPES = {"file": stat.S_IFREG, "folder": stat.S_IFDIR, "link": stat.S_IFLNK}
_Named = tuple[bytes, Found]


def when(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(max(0, ms) // 1000))


def mode_letters(entry: TreeEntry) -> str:
    return stat.filemode(_TYPES[entry.kind] | entry.mode)


def _suffix(entry: TreeEntry, options: Options) -> bytes:
    if entry.kind == "folder":
        return b"/" * bool(options.keys() & "Fp")
    if "F" not in options or (entry.kind == "link" and "l" in options):
        return b""
    return b"@" if entry.kind == "link" else b"*" * bool(entry.mode & 0o111)


def _row(call: Call, name: bytes, found: Found, options: Options) -> bytes:
    entry, name = found.entry, name + _suffix(found.entry, options)
    if "l" not in options:
        return name + b"\n"
    mode, is_folder = mode_letters(entry), entry.kind == "folder"
    version = None if is_folder else call.disk.draft().version(found.path)
    size = (
        format_bytes(entry.size).replace(" ", "")
        if "h" in options and entry.size > 1023
        else entry.size
    )
    number, modified = (f"v{version.number}", when(entry.modified_ns // 10**6)) if version else "--"
    target = b" -> " + call.disk.read(found) if entry.kind == "link" else b""
    return f"{mode} {number:>4} {size:>9} {modified:>19} ".encode() + name + target + b"\n"


def _ordered(named: list[_Named], options: Options) -> list[_Named]:
    named.sort()
    if "S" in options:
        named.sort(key=lambda item: -item[1].entry.size)
    elif "t" in options:
        named.sort(key=lambda item: -item[1].entry.modified_ns)
    return named[::-1] if "r" in options else named


def _folder(call: Call, title: bytes, folder: bytes, options: Options) -> Iterator[bytes]:
    children, skip = call.disk.children(folder), len(folder and folder + b"/")
    if not options:
        yield from [path[skip:] + b"\n" for path in children if not path.startswith(b".", skip)]
        return
    named = [(path[skip:], Found(path, entry)) for path, entry in children.items()]
    if "a" in options:
        named += [(name, Found(folder, FOLDER)) for name in (b".", b"..")]
    elif "A" not in options:
        named = [item for item in named if not item[0].startswith(b".")]
    named = _ordered(named, options)
    yield from (_row(call, name, found, options) for name, found in named)
    for name, found in named if "R" in options else ():
        if found.entry.kind == "folder" and name not in (b".", b".."):
            below = title.rstrip(b"/") + b"/" + name
            yield from (b"\n", below + b":\n")
            yield from _folder(call, below, found.path, options)


def _listing(call: Call, options: Options, names: list[str]) -> Iterator[bytes]:
    files: list[_Named] = []
    folders: list[_Named] = []
    for name in names or ".":
        try:
            found = call.disk.need(name, follow=False)
            if found.entry.kind == "link" and not options.keys() & "ldF":
                path, entry = call.disk.find(name)
                found = Found(path, entry) if entry else found
        except ShellError as refusal:
            call.report_error(refusal, 2)
            continue
        is_opened = found.entry.kind == "folder" and "d" not in options
        (folders if is_opened else files).append((to_bytes(name), found))
    yield from (_row(call, *item, options) for item in _ordered(files, options))
    for place, (title, found) in enumerate(_ordered(folders, options)):
        if files or place:
            yield b"\n"
        if len(names) > 1 or "R" in options:
            yield title + b":\n"
        yield from _folder(call, title, found.path, options)


def ls(call: Call) -> Pieces:
    options, names = call.options("laAdRrtSFph1", _LS_OPTIONS, 2)
    offset = count(options.last("offset", "0"), "--offset", 2)
    return itertools.islice(_listing(call, options, names), min(offset, 1 << 62), None)


def tree(call: Call) -> Iterator[bytes]:
    options, names = call.options("adFL:I:", {"noreport": "noreport"})
    depth, counts = count(options.last("L", "1000"), "-L"), {"folders": 0, "files": 0}
    globs = "|".join(options.get("I", []))
    if len(globs) > MAX_LENGTH:
        raise too_complex()
    unwanted = Pattern(Choice([read_glob(text) for text in globs.split("|")]), call.deadline)

    def branches(folder: bytes, indent: str, level: int) -> Iterator[bytes]:
        children = [
            Found(path, entry)
            for path, entry in call.disk.children(folder).items()
            if ("a" in options or not split(path)[1].startswith(b"."))
            and ("d" not in options or entry.kind == "folder")
            and not (globs and unwanted.is_in(to_text(split(path)[1])))
        ]
        for child in children:
            is_last, is_folder = child is children[-1], child.entry.kind == "folder"
            counts["folders" if is_folder else "files"] += 1
            name = split(child.path)[1] + _suffix(child.entry, options)
            target = b" -> " + call.disk.read(child) if child.entry.kind == "link" else b""
            yield f"{indent}{'└' if is_last else '├'}── ".encode() + name + target + b"\n"
            if is_folder and level < depth:
                yield from branches(child.path, indent + ("    " if is_last else "│   "), level + 1)

    for name in names or ".":
        try:
            found = call.disk.need(name)
        except ShellError as refusal:
            call.report_error(refusal, 2)
            continue
        yield to_bytes(f"{name}\n")
        counts["folders" if found.entry.kind == "folder" else "files"] += 1
        yield from branches(found.path, "", 1)
    folders, files = counts.values()
    report = f"\n{folders} director{'y' if folders == 1 else 'ies'}"
    report += f", {files} file{'s' * (files != 1)}" * ("d" not in options)
    yield f"{report}\n".encode() * ("noreport" not in options)
