"""basename, dirname and realpath."""

from collections.abc import Iterator

from sandbin.shell.call import Call
from sandbin.shell.errors import ShellError, to_bytes


def _operands(call: Call) -> list[str]:
    if not (names := call.options("")[1]):
        raise ShellError("missing operand", None, 1)
    return names


def basename(call: Call) -> Iterator[bytes]:
    path, *suffixes = _operands(call)
    if suffixes[1:]:
        raise ShellError("it takes one path", "pipe several to xargs -n 1 basename", 1)
    name = path.rstrip("/").rpartition("/")[2] or path[:1]
    yield to_bytes((name.removesuffix("".join(suffixes)) or name) + "\n")


def dirname(call: Call) -> Iterator[bytes]:
    for path in _operands(call):
        folder = path.rstrip("/").rpartition("/")[0].rstrip("/")
        yield to_bytes((folder or ("/" if path.startswith("/") else ".")) + "\n")


def realpath(call: Call) -> Iterator[bytes]:
    for name in _operands(call):
        try:
            yield to_bytes(call.disk.display(call.disk.find(name)[0]) + "\n")
        except ShellError as refusal:
            call.report_error(refusal)
