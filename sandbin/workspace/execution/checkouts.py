"""A cache of workspaces as real files, used as overlays' lower layers. Every method blocks.

Guests never write here. Nothing is fsynced, so a checkout from before a reboot is rebuilt.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import shutil
import socket
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from sandbin._errors import Conflict
from sandbin.engine.host.uids import UidAllocator
from sandbin.store.database import Sql
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions.entries import TreeEntry
from sandbin.workspace.versions.holders import try_lock
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_CACHE = "checkouts-v1"
_UNSEEN = object()
_REVIEW_S = 60
_LET_GO_S = 10  # a command holds its checkout for a moment after it releases its lease
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@functools.cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _remove(folder: int, name: bytes | str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        os.chmod(name, 0o700, dir_fd=folder)  # permissions apply to a rootless supervisor
        below = os.open(name, _FOLDER, dir_fd=folder)
        try:
            for child in os.listdir(below):
                _remove(below, child)
        finally:
            os.close(below)
        os.rmdir(name, dir_fd=folder)


class _Cursor:
    """Moves between folders by file descriptor, so that it never follows a symlink."""

    def __init__(self, root: int) -> None:
        self._open = [(b"", root, 0)]  # name, descriptor, and the mode to restore on leaving

    def enter(self, names: list[bytes]) -> int:
        while [name for name, _, _ in self._open[1:]] != names[: len(self._open) - 1]:
            _, fd, mode = self._open.pop()
            if mode & 0o700 != 0o700:
                os.fchmod(fd, mode)
            os.close(fd)
        for name in names[len(self._open) - 1 :]:
            parent = self._open[-1][1]
            mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
            if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
                os.chmod(name, 0o700, dir_fd=parent)
            self._open.append((name, os.open(name, _FOLDER, dir_fd=parent), stat.S_IMODE(mode)))
        return self._open[-1][1]


def _place(folder: int, name: bytes, entry: TreeEntry, pieces: Iterable[bytes], uid: int) -> None:
    if entry.kind == "folder":
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(name, dir_fd=folder)
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)
    else:
        _remove(folder, name)
        if entry.kind == "link":
            os.symlink(b"".join(pieces), name, dir_fd=folder)
        else:
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(fd, "wb") as file:
                file.writelines(pieces)
        times = entry.modified_ns, entry.modified_ns
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
    if uid:
        os.chown(name, uid, uid, dir_fd=folder, follow_symlinks=False)
    if entry.kind != "link":
        os.chmod(name, entry.mode, dir_fd=folder)


class Checkout:
    """One workspace's files on disk. The caller has sole use of it and its uid until `close`."""

    def __init__(self, folder: Path, lock: int) -> None:
        self.name = f"{folder.name}/files"
        self.uid = 0
        self._folder = folder
        self._lock = lock
        self._claim: socket.socket | None = None

    def catch_up(
        self, stores: Stores, workspace: WorkspaceRow, uid_allocator: UidAllocator | None
    ) -> None:
        state = _read_state(self._folder)
        if uid_allocator:
            self.uid, self._claim = uid_allocator.claim(state.get("uid", 0))
        tree, commit = workspace.tree(stores.database), state.get("commit", -1)
        if state.get("uid") != self.uid or not workspace.base <= commit <= workspace.head:
            commit = -1
        if commit == workspace.head:
            os.utime(self._lock)
            return
        # Remove the state first to force a full rebuild if this is interrupted, since that may
        # leave a folder with the wrong mode.
        _remove(self._lock, "state")
        if commit < 0:
            _remove(self._lock, "files")
            os.mkdir("files", 0o755, dir_fd=self._lock)
            paths = list(entries := tree.below(b""))
        else:
            entries = tree.entries(paths := tree.touched_since(commit))
        self._apply(stores, workspace.tenant, paths, entries)
        size = workspace.bytes + 4096 * (workspace.entries + 3)
        current = {"boot": _boot(), "commit": workspace.head, "uid": self.uid, "bytes": size}
        (self._folder / "state").write_text(json.dumps(current))

    def _apply(
        self, stores: Stores, tenant: str, paths: list[bytes], entries: dict[bytes, TreeEntry]
    ) -> None:
        root = os.open("files", _FOLDER, dir_fd=self._lock)
        cursor = _Cursor(root)
        try:
            for path in sorted(set(paths) - entries.keys()):
                *folders, name = path.split(b"/")
                # Its parent may be gone too, or was never checked out.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    _remove(cursor.enter(folders), name)
            cursor.enter([])
            ordered = sorted(entries.items(), key=lambda item: item[0].split(b"/"))
            for path, entry, pieces in stores.contents.each(tenant, ordered):
                *folders, name = path.split(b"/")
                _place(cursor.enter(folders), name, entry, pieces, self.uid)
        finally:
            cursor.enter([])
            os.close(root)

    def check_in_place(self) -> None:
        """Raise Conflict if the checkout was deleted while in use.

        A guest whose files vanished may have overwritten them as if they were empty.
        """
        if not (self._folder / "state").exists() or not os.fstat(self._lock).st_nlink:
            raise Conflict("the workspace's checkout was deleted while it was in use", "failed")

    def close(self) -> None:
        if self._claim:
            self._claim.close()
        os.close(self._lock)


def _read_state(folder: Path) -> dict[str, int]:
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        state: dict[str, int] = json.loads((folder / "state").read_text())
        if str(state["boot"]) == _boot() and (folder / "files").is_dir():
            return state
    return {}


class Checkouts:
    def __init__(self, stores: Stores, max_bytes: int) -> None:
        self.folder = stores.folder / _CACHE
        self._stores = stores
        self._max_bytes = max_bytes
        self._reviewed = 0.0
        self._added_bytes = 0

    def take(self, workspace: WorkspaceRow, uid_allocator: UidAllocator | None) -> Checkout:
        """Lock a checkout of the workspace, bring it up to the latest commit, and return it.

        A stalled process may still hold a checkout, so a workspace can have several.
        """
        self.folder.mkdir(0o700, exist_ok=True)
        for serial in itertools.count():
            (folder := self.folder / f"{workspace.id:016x}-{serial}").mkdir(0o700, exist_ok=True)
            if lock := try_lock(folder):
                checkout = Checkout(folder, lock)
                break
        try:
            before = _read_state(folder).get("bytes", 0)
            checkout.catch_up(self._stores, workspace, uid_allocator)
            self._added_bytes += max(0, _read_state(folder).get("bytes", 0) - before)
            if self._added_bytes > self._max_bytes // 16 or (
                self._added_bytes and time.monotonic() > self._reviewed + _REVIEW_S
            ):
                self._evict()
        except BaseException:
            checkout.close()
            raise
        return checkout

    def _each(self) -> Iterator[tuple[float, int, Path]]:
        for folder in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                yield folder.stat().st_mtime, _read_state(folder).get("bytes", 0), folder

    def _evict(self) -> None:
        """Delete unusable checkouts, and the least recently used ones while over the size cap."""
        self._reviewed, self._added_bytes = time.monotonic(), 0
        found = sorted(self._each())
        total = sum(size for _, size, _ in found)
        for _, size, folder in found:
            if (total > self._max_bytes or not size) and _drop(folder):
                total -= size


def forget_checkouts(stores: Stores, workspace: int) -> None:
    for folder in (stores.folder / _CACHE).glob(f"{workspace:016x}-*"):
        deadline = time.monotonic() + _LET_GO_S
        while not _drop(folder) and folder.exists() and time.monotonic() < deadline:
            time.sleep(0.01)


def forget_deleted(stores: Stores) -> None:
    """Delete the checkouts of workspaces that were deleted from another machine."""
    for name in {folder.name[:16] for folder in (stores.folder / _CACHE).glob("?" * 16 + "-*")}:
        alive = "SELECT 1 FROM workspaces WHERE id = ? AND name IS NOT NULL"
        if not stores.database.rows(alive, int(name, 16)):
            forget_checkouts(stores, int(name, 16))


def _entries_on_disk(folder: bytes, prefix: bytes = b"") -> Iterator[tuple[bytes, object]]:
    for found in os.scandir(folder):
        path, mode = prefix + found.name, found.stat(follow_symlinks=False).st_mode
        try:
            if stat.S_ISDIR(mode):
                yield path, None
                yield from _entries_on_disk(found.path, path + b"/")
            elif stat.S_ISLNK(mode):
                yield path, hashlib.sha256(os.readlink(found.path)).digest()
            elif stat.S_ISREG(mode):
                with open(found.path, "rb") as file:
                    yield path, hashlib.file_digest(file, "sha256").digest()
            else:
                yield path, b""
        except PermissionError:  # a guest removed its permissions, and we are not root
            yield path, _UNSEEN


def altered_checkouts(
    data_dir: Path, sql: Sql, workspace: WorkspaceRow
) -> Iterator[tuple[Path, bytes]]:
    """Yield each checkout that differs from its commit, with a differing path. Takes no lock."""
    for folder in (data_dir / _CACHE).glob(f"{workspace.id:016x}-*"):
        state = _read_state(folder)
        if not workspace.oldest <= state.get("commit", -1) <= workspace.head:
            continue
        entries = workspace.tree(sql, state["commit"]).below(b"")
        wanted = {path: entry.sha256 for path, entry in entries.items()}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found = dict(_entries_on_disk(os.fsencode(folder / "files")))
            unseen = tuple(path + b"/" for path in found if found[path] is _UNSEEN)
            differing = [
                path
                for path in wanted.keys() | found.keys()
                if wanted.get(path, 0) != found.get(path, 0)
                and not (path + b"/").startswith(unseen)
            ]
            if differing and _read_state(folder) == state:  # else it was being updated
                yield folder, min(differing)


def _drop(folder: Path) -> bool:
    if not (lock := try_lock(folder)):
        return False
    try:
        _remove(lock, "state")
        _remove(lock, "files")
        shutil.rmtree(folder)
    finally:
        os.close(lock)
    return True
