"""The du command. There are no disk blocks, so it adds up the sizes of files."""

from collections.abc import Iterator

from sandbin._units import KIB, MIB
from sandbin.shell.call import Call, Options, count
from sandbin.shell.disk import Found
from sandbin.shell.errors import ShellError, to_bytes
from sandbin.workspace.versions.entries import is_folder, parents

_LONG = {
    "summarize": "s",
    "human-readable": "h",
    "all": "a",
    "bytes": "b",
    "total": "c",
    "max-depth": "d",
    "apparent-size": "apparent-size",
}
_UNITS = {"b": 1, "k": KIB, "m": MIB}


def _human(size: int) -> str:
    """Round up as GNU does, with one decimal below 10."""
    if size < KIB:
        return str(size)
    for power, letter in enumerate("KMGTPE", 1):
        if (tenths := -(-size * 10 // KIB**power)) < 100:
            return f"{tenths // 10}.{tenths % 10}{letter}"
        if (whole := -(-size // KIB**power)) < KIB:
            return f"{whole}{letter}"
    return str(size)


def _row(size: int, name: bytes, options: Options) -> bytes:
    unit = next((key for key in reversed(options) if key == "h" or key in _UNITS), "k")
    return f"{_human(size) if unit == 'h' else -(-size // _UNITS[unit])}\t".encode() + name + b"\n"


def _measure(call: Call, top: Found, counted: set[bytes]) -> list[tuple[Found, int]]:
    """Return each entry that is not in `counted` with its total size, a folder after its files."""
    entries = {top.path: top.entry} | (call.disk.below(top.path) if is_folder(top.entry) else {})
    paths = sorted(entries.keys() - counted, key=_contents_first)
    sizes = {path: entries[path].size for path in paths}
    for path in paths[:-1]:
        call.deadline.check()
        sizes[next(parents(path), b"")] += sizes[path]
    counted.update(paths)
    return [(Found(path, entries[path]), sizes[path]) for path in paths]


def _contents_first(path: bytes) -> tuple[bool, bytes]:
    return not path, path.replace(b"/", b"\0\0") + b"\0\1"


def du(call: Call) -> Iterator[bytes]:
    options, names = call.options("shabckmd:", _LONG)
    most_depth = count(options.last("d", "0" if "s" in options else "1000"), "-d")
    if "s" in options and ("a" in options or most_depth):
        raise ShellError("-s goes with neither -a nor -d", "leave -s out", 1)
    counted: set[bytes] = set()  # as in GNU's du, what is named twice counts once
    total = 0
    for name in names or ".":
        try:
            top = call.disk.need(name, follow=False)
        except ShellError as refusal:
            call.report_error(refusal)
            continue
        prefix, skip = to_bytes(name.rstrip("/") + "/"), len(top.path and top.path + b"/")
        for (path, entry), size in _measure(call, top, counted):
            if path == top.path:
                total += size
                yield _row(size, to_bytes(name), options)
            elif path.count(b"/", skip) < most_depth and ("a" in options or is_folder(entry)):
                yield _row(size, prefix + path[skip:], options)
    if "c" in options:
        yield _row(total, b"total", options)
