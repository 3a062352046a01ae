"""Read-only views of a workspace, for both `Inspector` and the HTTP routes. Every method blocks."""

import re

from sandbin._errors import BadRequest, NotFound
from sandbin._units import quote
from sandbin.model.values import read_number
from sandbin.model.workspaces import ChangeFeed, FileContent, FileVersion
from sandbin.shell.previews import PREVIEW_BYTES, content_type, preview
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.requests import read_path
from sandbin.workspace.versions import log as versions
from sandbin.workspace.versions.contents import INLINE_BYTES
from sandbin.workspace.versions.entries import TreeEntry, is_folder, quote_path, to_text
from sandbin.workspace.versions.log import TimestampedVersion
from sandbin.workspace.versions.patches import Patcher
from sandbin.workspace.versions.workspace_row import WorkspaceRow

URL_SECONDS = 900
_MAX_LIMIT = 10_000
_CURSOR = re.compile(r"([0-9a-f]{1,16})-([0-9]{1,18})-([0-9]{1,18})-([0-9]{1,18})")
_BEFORE_ALL = "0-0-0-0"


def _fields(found: TimestampedVersion) -> dict[str, object]:
    path, (commit, number, entry), at = found
    return {
        "path": f"/{to_text(path)}",
        "version": number,
        "commit": commit,
        "kind": entry.kind if entry else "deleted",
        "size": entry.size if entry else 0,
        "sha256": entry.sha256.hex() if entry and entry.sha256 else None,
        "modified_at": entry.modified_ns // 10**6 if entry and not is_folder(entry) else at or None,
    }


def _describe(found: TimestampedVersion) -> FileVersion:
    return FileVersion(**_fields(found))  # type: ignore[arg-type]


def read_shell_path(value: object, label: str = "path") -> bytes:
    """Read a path as the shell does: /work is an ordinary folder, not another name for the root."""
    return read_path(value.lstrip("/") if isinstance(value, str) else value, label)


def _limit(value: object) -> int:
    return read_number("limit", value, 1, _MAX_LIMIT) or 1000


class Inspection:
    """The views of one workspace. `workspace` is None if the workspace does not exist yet."""

    def __init__(self, stores: Stores, workspace: WorkspaceRow | None) -> None:
        self._stores = stores
        self._database = stores.database
        self._workspace = workspace

    def tree(self, path: object, *, recursive: bool, deleted: bool) -> list[FileVersion]:
        folder = read_shell_path(path)
        if not self._workspace:
            return []
        tree = self._workspace.tree(self._database)
        found = tree.listing(folder, recursive=recursive, deleted=deleted)
        if not found and (own := tree.version(folder)) and own.entry and not is_folder(own.entry):
            found = {folder: own}
        return [_describe(TimestampedVersion(*item, 0)) for item in found.items()]

    def history(
        self, path: object, limit: object = None, before: object = None
    ) -> list[FileVersion]:
        wanted, most = read_shell_path(path), _limit(limit)
        up_to = (read_number("before", before, 1) or 1 << 62) - 1
        if not self._workspace:
            return []
        return list(
            map(_describe, versions.of_path(self._database, self._workspace, wanted, most, up_to))
        )

    def _file(
        self, path: object, version: object, label: str
    ) -> tuple[WorkspaceRow, TimestampedVersion, TreeEntry | None]:
        wanted, number = read_shell_path(path), read_number(label, version, 1)
        if workspace := self._workspace:
            for found in versions.of_path(self._database, workspace, wanted, 1, number or 1 << 62):
                if is_folder(found.version.entry):
                    raise BadRequest(f"{quote_path(wanted)} is a folder; see its tree")
                if number in (None, found.version.number):
                    return workspace, found, found.version.entry
        raise NotFound(
            f"there is no {f'version {number} of ' if number else 'file '}{quote_path(wanted)}"
        )

    def read(self, path: object, version: object) -> FileContent:
        workspace, found, entry = self._file(path, version, "version")
        if not entry:
            raise NotFound(
                f"{quote_path(found.path)} was deleted in version {found.version.number}"
            )
        contents, tenant = self._stores.contents, workspace.tenant
        is_file = entry.kind == "file"
        is_large = is_file and entry.size > contents.threshold_bytes
        if url := contents.url(tenant, entry, URL_SECONDS) if is_large else None:
            content, start = None, contents.first_bytes(tenant, entry, PREVIEW_BYTES)
        else:
            content = contents.read(tenant, found.path, entry)
            start = content[:PREVIEW_BYTES]
        return FileContent(
            **_fields(found),  # type: ignore[arg-type]
            content=content,
            url=url,
            content_type=content_type(to_text(found.path), start) if is_file else None,
            preview=preview(start) if is_large else None,
        )

    def diff(self, path: object, old: object, new: object) -> str | None:
        workspace, found, after = self._file(path, new, "to")
        if old is None:  # use the latest earlier version that is still stored
            earlier = versions.of_path(
                self._database, workspace, found.path, 1, found.version.number - 1
            )
            if not earlier and found.version.number > 1:
                return None
            before = earlier[0].version.entry if earlier else None
        else:
            before = self._file(path, old, "from")[2]
        if any(
            entry and (entry.size > INLINE_BYTES or is_folder(entry)) for entry in (before, after)
        ):
            return None
        read = self._stores.contents.read
        sides = [entry and read(workspace.tenant, found.path, entry) for entry in (before, after)]
        return Patcher().unified(found.path, *sides)

    def changes(self, cursor: object, limit: object = None) -> ChangeFeed:
        """List the versions made since a cursor.

        A cursor has four parts: the workspace's id, the commit to continue from, how many of that
        commit's versions were already returned, and how often the workspace had been compacted.
        """
        workspace, most = self._workspace, _limit(limit)
        if (
            not (given := isinstance(cursor, str) and _CURSOR.fullmatch(cursor))
            and cursor is not None
        ):
            raise BadRequest(f"cursor is {quote(cursor)}; give one from an earlier answer, or none")
        if not workspace:
            return ChangeFeed(
                events=[], cursor=given[0] if given else _BEFORE_ALL, more=False, gap=False
            )
        commit, seen, compactions, gap = workspace.head + 1, 0, 0, False
        if given and int(given[1], 16) == workspace.id:
            commit, seen, compactions = map(int, given.groups()[1:])
        elif given:
            commit, gap = workspace.base + 1, cursor != _BEFORE_ALL
        if compactions != workspace.compactions and commit < workspace.oldest:
            seen, gap = 0, True
        events = versions.following(self._database, workspace, commit, seen, most + 1)
        self._workspace = self._stores.registry.find_or_none(workspace.tenant, workspace.name)
        if not self._workspace or self._workspace.compactions != workspace.compactions:
            return self.changes(cursor, limit)
        if more := len(events) > most:
            last = events.pop().version.commit
            commit, seen = (
                last,
                seen * (last == commit) + sum(e.version.commit == last for e in events),
            )
        else:
            commit, seen = workspace.head + 1, 0
        following = f"{workspace.id:x}-{commit}-{seen}-{workspace.compactions}"
        return ChangeFeed(events=list(map(_describe, events)), cursor=following, more=more, gap=gap)
