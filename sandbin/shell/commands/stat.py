"""The stat command."""

import re
from collections.abc import Iterator, Mapping

from sandbin.shell.call import Call
from sandbin.shell.commands.listing import mode_letters, when
from sandbin.shell.disk import Found
from sandbin.shell.errors import ShellError, short, to_bytes, to_text
from sandbin.shell.escapes import PRINTF, unescape
from sandbin.workspace.versions.entries import is_folder

_LONG = {"format": "c", "printf": "printf:", "dereference": "L"}
_DIRECTIVE = re.compile(r"%(-?(?:[1-9][0-9]{0,2})?)(T?.?)", re.S)
_KINDS = {"file": "regular file", "folder": "directory", "link": "symbolic link"}
_USUAL = "  File: %n\n  Size: %s\t%F\nAccess: (%a/%A)\nModify: %y\n"
_MAX_FORMAT_LENGTH = 1000


def fill_format(shape: str, fields: Mapping[str, object]) -> bytes:
    """Replace each directive, such as %s or %-8s, with its field."""
    if len(shape) > _MAX_FORMAT_LENGTH:
        raise ShellError("the format is too long", "use a shorter one", 1)

    def filled(directive: re.Match[str]) -> str:
        if directive[0] == "%%":
            return "%"
        if directive[2] not in fields:
            known = " ".join(f"%{letter}" for letter in fields)
            raise ShellError(f"the format has {short(directive[0])}", f"use {known}", 1)
        return f"%{directive[1]}s" % fields[directive[2]]

    return to_bytes(_DIRECTIVE.sub(filled, shape))


def _fields(name: str, found: Found) -> dict[str, object]:
    entry = found.entry
    seconds, nanoseconds = divmod(entry.modified_ns, 10**9)
    is_empty = entry.kind == "file" and not entry.size
    return {
        "n": name,
        "s": entry.size,
        "F": "regular empty file" if is_empty else _KINDS[entry.kind],
        "a": f"{entry.mode:o}",
        "A": mode_letters(entry),
        "y": "-" if is_folder(entry) else f"{when(seconds * 1000)}.{nanoseconds:09} +0000",
        "Y": seconds,
    }


def stat(call: Call) -> Iterator[bytes]:
    options, names = call.options("Lc:", _LONG)
    if not names:
        raise ShellError("missing operand", None, 1)
    shape = options.last("c") + "\n" if "c" in options else _USUAL
    if "printf" in options:
        shape = to_text(unescape(options.last("printf"), PRINTF))
    for name in names:
        try:
            found = call.disk.need(name, follow="L" in options, versioned=True)
        except ShellError as refusal:
            call.report_error(refusal)
        else:
            yield fill_format(shape, _fields(name, found))
