"""Describes a sandbox's files in E2B's terms."""

import contextlib
import posixpath
import stat

from sandbin._errors import BadRequest, NotFound
from sandbin.api.compat.e2b.guest import Guest, User
from sandbin.api.compat.e2b.wire import as_time
from sandbin.model.wire import Json
from sandbin.model.workspaces import FileInfo

METADATA_PREFIX = "user.e2b."  # of the extended attributes that hold a file's metadata
_KINDS = {
    "file": ("FILE_TYPE_FILE", stat.S_IFREG),
    "folder": ("FILE_TYPE_DIRECTORY", stat.S_IFDIR),
    "link": ("FILE_TYPE_SYMLINK", stat.S_IFLNK),
    "other": ("FILE_TYPE_UNSPECIFIED", stat.S_IFIFO),
}
_MAX_LINKS = 8


def as_text(name: str) -> str:
    """The protocol's strings must be UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


async def _follow(guest: Guest, user: User, link: FileInfo) -> tuple[str, FileInfo]:
    """Returns where a link leads, and what is there, or the link itself if nothing is."""
    info, path = link, link.path
    with contextlib.suppress(NotFound, BadRequest):
        for _ in range(_MAX_LINKS):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), info.target or ""))
            [info] = await guest.files(user).describe("stat", path)
            if info.kind != "link":
                return path, info
    return path, link


async def entry_of(guest: Guest, user: User, info: FileInfo, xattrs: dict[str, str]) -> Json:
    target, content = await _follow(guest, user, info) if info.kind == "link" else ("", info)
    return ({"symlinkTarget": as_text(target), "isSymlink": True} if target else {}) | {
        "name": as_text(posixpath.basename(info.path)),
        "path": as_text(info.path),
        "type": _KINDS[content.kind][0],
        "size": str(info.size),
        "mode": content.mode & 0o777,
        "permissions": stat.filemode(_KINDS[info.kind][1] | info.mode),
        "owner": await guest.name_of("passwd", info.uid),
        "group": await guest.name_of("group", info.gid),
        "modifiedTime": as_time(info.modified_at),
        "metadata": {
            as_text(name.removeprefix(METADATA_PREFIX)): as_text(value)
            for name, value in xattrs.items()
            if name.startswith(METADATA_PREFIX)
        },
    }


async def entry_at(guest: Guest, user: User, path: str) -> Json:
    [found] = await guest.files(user).describe_with_xattrs("stat", path)
    return await entry_of(guest, user, *found)
