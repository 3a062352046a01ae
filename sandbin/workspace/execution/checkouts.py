"""A cache of workspaces as real files, used as overlays' lower layers. Every method blocks.

Guests never write here. Nothing is fsynced, so a checkout from before a reboot is rebuilt.
"""

import contextlib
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
from sandbin._paths import boot_id
from sandbin.engine.execution.guest_files import remove_tree
from sandbin.engine.host.uids import UidAllocator
from sandbin.store.database import Sql
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions.entries import HOME, TreeEntry, is_in_work, unpack_owner
from sandbin.workspace.versions.holders import try_lock
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_CACHE = "checkouts-v1"
_UNSEEN = object()
_REVIEW_S = 60
_LET_GO_S = 10  # a command holds its checkout for a moment after it releases its lease
_PARTS = {"files": b"", "home": HOME}  # a checkout's folders, and where each is in the version log
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def _is_in(top: bytes, path: bytes) -> bool:
    return path.startswith(top + b"/") if top else is_in_work(path)


def _inside(top: bytes, path: bytes) -> bytes:
    return path[len(top) :].removeprefix(b"/")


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


def _place(
    folder: int, name: bytes, entry: TreeEntry, pieces: Iterable[bytes], ids: tuple[int, int]
) -> None:
    if entry.kind == "folder":
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(name, dir_fd=folder)
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)
    else:
        remove_tree(folder, name)
        if entry.kind == "link":
            os.symlink(b"".join(pieces), name, dir_fd=folder)
        else:
            fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            with open(fd, "wb") as file:
                file.writelines(pieces)
        times = entry.modified_ns, entry.modified_ns
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)
    if any(ids):
        os.chown(name, *ids, dir_fd=folder, follow_symlinks=False)
    if entry.kind != "link":
        os.chmod(name, entry.mode, dir_fd=folder)


class Checkout:
    """One workspace's files on disk. The caller has sole use of it and its uid until `close`."""

    def __init__(self, folder: Path, lock: int) -> None:
        self.name = folder.name
        self.uid = 0  # on an image, the first of a range
        self._owner = 0, 0  # of the files that name none, counted from `uid`
        self._folder = folder
        self._lock = lock
        self._claim: socket.socket | None = None

    def catch_up(
        self,
        stores: Stores,
        workspace: WorkspaceRow,
        uid_allocator: UidAllocator | None,
        image_owner: tuple[int, int] | None,
    ) -> None:
        state = _read_state(self._folder)
        if uid_allocator and image_owner:
            self.uid, self._owner = uid_allocator.layer_uid, image_owner
            if state.get("uid") != self.uid:  # a mapped mount must be able to enter these
                for folder in (self._folder.parent, self._folder):
                    os.chown(folder, self.uid, self.uid)
        elif uid_allocator:
            self.uid, self._claim = uid_allocator.claim(state.get("uid", 0))
        tree, commit = workspace.tree(stores.database), state.get("commit", -1)
        if state.get("uid") != self.uid or not workspace.base <= commit <= workspace.head:
            commit = -1
        with contextlib.suppress(FileExistsError):
            os.mkdir("home", 0o755, dir_fd=self._lock)
        if commit == workspace.head:
            os.utime(self._lock)
            return
        # Remove the state first to force a full rebuild if this is interrupted, since that may
        # leave a folder with the wrong mode.
        remove_tree(self._lock, "state")
        touched = [] if commit < 0 else tree.touched_since(commit)
        for part, top in _PARTS.items():
            if commit < 0:
                remove_tree(self._lock, part)
                os.mkdir(part, 0o755, dir_fd=self._lock)
                paths = list(entries := tree.below(top))
            else:
                entries = tree.entries(paths := [path for path in touched if _is_in(top, path)])
            self._apply(stores, workspace.tenant, part, paths, entries)
        size = workspace.bytes + 4096 * (workspace.entries + 3)
        current = {"boot": boot_id(), "commit": workspace.head, "uid": self.uid, "bytes": size}
        (self._folder / "state").write_text(json.dumps(current))

    def _apply(
        self,
        stores: Stores,
        tenant: str,
        part: str,
        paths: list[bytes],
        entries: dict[bytes, TreeEntry],
    ) -> None:
        root, top = os.open(part, _FOLDER, dir_fd=self._lock), _PARTS[part]
        cursor = _Cursor(root)
        try:
            for path in sorted(set(paths) - entries.keys()):
                *folders, name = _inside(top, path).split(b"/")
                # Its parent may be gone too, or was never checked out.
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    remove_tree(cursor.enter(folders), name)
            cursor.enter([])
            ordered = sorted(entries.items(), key=lambda item: item[0].split(b"/"))
            for path, entry, pieces in stores.contents.each(tenant, ordered):
                *folders, name = _inside(top, path).split(b"/")
                uid, gid = unpack_owner(entry.owner) if entry.owner else self._owner
                ids = (self.uid + uid, self.uid + gid) if self.uid else (0, 0)
                _place(cursor.enter(folders), name, entry, pieces, ids)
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
        if str(state["boot"]) == boot_id() and (folder / "files").is_dir():
            return state
    return {}


class Checkouts:
    def __init__(self, stores: Stores, max_bytes: int) -> None:
        self.folder = stores.folder / _CACHE
        self._stores = stores
        self._max_bytes = max_bytes
        self._reviewed = 0.0
        self._added_bytes = 0

    def take(
        self,
        workspace: WorkspaceRow,
        uid_allocator: UidAllocator | None,
        image_owner: tuple[int, int] | None,
    ) -> Checkout:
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
            checkout.catch_up(self._stores, workspace, uid_allocator, image_owner)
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
        tree = workspace.tree(sql, state["commit"])
        wanted = {
            path: entry.sha256 for top in _PARTS.values() for path, entry in tree.below(top).items()
        }
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            found = dict(_entries_on_disk(os.fsencode(folder / "files")))
            if (folder / "home").exists():
                found |= _entries_on_disk(os.fsencode(folder / "home"), HOME + b"/")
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
        for name in ("state", *_PARTS):
            remove_tree(lock, name)
        shutil.rmtree(folder)
    finally:
        os.close(lock)
    return True
