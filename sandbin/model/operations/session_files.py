"""The operations on a live session's files. Each docstring is its summary in OpenAPI."""

import contextlib
import posixpath
from typing import Annotated, Any

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.model.operations import A, Endpoint, Flag, Whole, by_name
from sandbin.model.operations.workspaces import OnSession, Received, User
from sandbin.model.schema import Check, Fields, between
from sandbin.model.workspaces import FileEvent, FileInfo

_SESSION = "/workspaces/{name}/session"
_WATCH = f"{_SESSION}/watches/{{id}}"


def _read_path(label: str, value: object) -> str:
    """Makes a path absolute. Bytes that are not UTF-8 arrive as Python's surrogate escapes."""
    with contextlib.suppress(UnicodeEncodeError):
        if isinstance(value, str) and "\0" not in value:
            names = posixpath.join("/work", value).split("/")
            path = "/" + "/".join(name for name in names if name not in ("", "."))
            if len(path.encode(errors="surrogateescape")) < 4096:
                return path
    raise BadRequest(f"{label} is {quote(value)}; it must be a path of less than 4096 bytes")


SandboxPath = Annotated[
    Any, Check(_read_path, type="string", description="Absolute, or from /work")
]


class OnSessionFile(OnSession[A]):
    path: SandboxPath
    user: User | None = None


class ReadSessionFile(OnSessionFile[bytes]):
    """Read a file as it is now"""

    endpoint = Endpoint("read_live", "GET", f"{_SESSION}/file")
    offset: Whole = 0
    length: Whole = 1 << 62


class WriteSessionFile(OnSessionFile[Received]):
    """Write a file in the session"""

    endpoint = Endpoint("write_live", "PUT", f"{_SESSION}/file")
    mode: str | None = None
    upload: str | None = None
    more: Flag = False


class RemoveSessionPath(OnSessionFile[None]):
    """Remove a file or a folder in the session"""

    endpoint = Endpoint("remove_live", "DELETE", f"{_SESSION}/file")


class StatSessionPath(OnSessionFile[FileInfo]):
    """Describe a path as it is now"""

    endpoint = Endpoint("stat_live", "GET", f"{_SESSION}/stat")


class ListSessionFolder(OnSessionFile[list[FileInfo]]):
    """List a folder as it is now"""

    endpoint = Endpoint("entries_live", "GET", f"{_SESSION}/entries", key="entries")
    depth: Annotated[int, between(1, 4096)] = 1


class MoveSessionPath(OnSessionFile[None]):
    """Move a file or a folder in the session"""

    endpoint = Endpoint("move_live", "POST", f"{_SESSION}/move")
    to: SandboxPath


class MakeSessionFolder(OnSessionFile[bool]):
    """Make a folder, and those above it"""

    endpoint = Endpoint("mkdir_live", "POST", f"{_SESSION}/folders", key="created")


class StartWatch(OnSessionFile[str]):
    """Start to note the changes in a folder"""

    endpoint = Endpoint("watch", "POST", f"{_SESSION}/watches", 201, key="id")
    recursive: Flag = False


class OnWatch(OnSession[A]):
    id: str


class FileEventPage(Fields):
    events: list[FileEvent]
    next: int


class ReadWatch(OnWatch[FileEventPage]):
    """Wait for changes"""

    endpoint = Endpoint("watch_events", "GET", _WATCH, is_repeatable=True)
    after: Whole = 0
    wait_ms: Annotated[int, between(0, 20_000)] = 20_000


class StopWatch(OnWatch[None]):
    """End a watch"""

    endpoint = Endpoint("stop_watch", "DELETE", _WATCH)


SESSION_FILE_OPERATIONS = by_name(globals())
