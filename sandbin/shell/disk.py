"""Reads and writes one workspace's files, using paths as a model types them.

This is the shell's only access to the store.
"""

import posixpath
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sandbin._errors import BadRequest
from sandbin._units import format_bytes
from sandbin.shell.errors import (
    MAX_HELD_BYTES,
    ShellError,
    TimeBudget,
    quoted,
    short,
    to_bytes,
    to_text,
)
from sandbin.workspace.editing.draft import Draft, Stale
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions import log as versions
from sandbin.workspace.versions.entries import FOLDER, TreeEntry, check_path, is_folder, parents
from sandbin.workspace.versions.tree import SnapshotExpired, Version

_PLAIN_PATH = re.compile(r"(?:/(?!\.\.?(?:/|\Z))[^/\0]{1,60}){1,8}")
_DEVICES = (b"dev/null", b"dev/stdin", b"dev/stdout", b"dev/stderr")
_VERSIONED = re.compile(r"(.+)@v?([0-9]{1,15})", re.S)


class Found(NamedTuple):
    path: bytes
    entry: TreeEntry


def depth_first(path: bytes) -> bytes:
    return path.replace(b"/", b"\0")


def split_version(typed: str) -> tuple[str, int | None]:
    found = _VERSIONED.fullmatch(typed)
    return (found[1], int(found[2])) if found else (typed, None)


def _not_a_folder(typed: str, file: str) -> ShellError:
    instead = f"choose another path, since {short(file)} is a file"
    return ShellError(f"{short(typed)}: Not a directory", instead, 1)


def is_a_folder(typed: str) -> ShellError:
    return ShellError(
        f"{short(typed)}: Is a directory", f"name a file in it; see ls {quoted(typed)}", 1
    )


class ShellFileSystem:
    """The shell's view of a workspace: its files, the working directory and pending changes."""

    def __init__(
        self,
        stores: Stores,
        tenant: str,
        name: str,
        cwd: str,
        last_cwd: str,
        deadline: TimeBudget,
        root: str = "/",
    ) -> None:
        """`root` is the path at which the workspace appears."""
        self.root = root
        self.stores = stores
        self._tenant = tenant
        self._name = name
        self.cwd = cwd
        self.last_cwd = last_cwd
        self.deadline = deadline
        self._draft: Draft | None = None

    def display(self, path: bytes) -> str:
        return posixpath.join(self.root, to_text(path)) if path else self.root

    def refresh(self) -> None:
        """Drop the current snapshot. All reads up to the next refresh see a single commit."""
        self._draft = None

    def check_whole(self) -> None:
        if self._draft:
            self._draft.check_whole()

    def draft(self, first_path: bytes = b"") -> Draft:
        if not self._draft:
            self._draft = Draft(self.stores, self._tenant, self._name, first_path)
        return self._draft

    def absolute(self, typed: str) -> bytes:
        """Resolve a typed path against the working directory. `..` at the root stays there."""
        if self.root == "/" and _PLAIN_PATH.fullmatch(typed):
            return to_bytes(typed[1:])
        if not typed:
            raise ShellError("'': No such file or directory", "name a path", 1)
        if len(typed) > 4096:
            raise ShellError(f"{short(typed)}: File name too long", "use a shorter path", 1)
        whole = "/" + posixpath.normpath(posixpath.join(self.cwd, typed)).lstrip("/")
        if not f"{whole}/".startswith(top := posixpath.join(self.root, "")):
            instead = f"type {quoted(top + whole[1:])}"
            raise ShellError(f"{short(typed)}: this shell has only {self.root}", instead, 1)
        try:
            return check_path("path", to_bytes(whole[len(top) :]))
        except BadRequest as error:
            raise ShellError(str(error), "use a shorter name, of plain characters", 1) from None

    def find(self, typed: str, *, follow: bool = True) -> tuple[bytes, TreeEntry | None]:
        self.deadline.check()
        path = self.absolute(typed)
        draft, as_folder = self.draft(path), typed.endswith(("/", "/."))
        entry, follow = draft.entry(path), follow or as_folder
        if (follow and entry.kind == "link") if entry else draft.nearest_parent(path)[1] == "link":
            try:
                path, entry = self.stores.files.resolve(
                    draft.workspace, draft, path, to_the_end=follow
                )
            except BadRequest as error:
                raise ShellError(str(error), "name a file here; ls -l shows links", 1) from None
        if as_folder and entry and entry.kind != "folder":
            raise _not_a_folder(typed, self.display(path))
        return path, entry

    def need(self, typed: str, *, follow: bool = True, versioned: bool = False) -> Found:
        """Look up a path, and raise ShellError if it does not exist.

        With `versioned`, FILE@v2 names an old version, unless a file has exactly that name.
        """
        path, entry = self.find(typed, follow=follow)
        if entry:
            return Found(path, entry)
        name, number = split_version(typed)
        if versioned and number is not None:
            return self.old_version(name, number)
        raise ShellError(f"{short(typed)}: No such file or directory", self._advice(path), 1)

    def _advice(self, missing: bytes) -> str:
        draft = self.draft()
        if (removal := draft.version(missing)) and removal.commit > draft.workspace.base:
            return f"bring it back with restore {quoted(self.display(missing))}"
        if self.root == "/" and missing.startswith(b"work/") and draft.entry(missing[5:]):
            return f"type {quoted(self.display(missing[5:]))}, since a command's /work is / here"
        nearest = next((path for path in parents(missing) if is_folder(draft.entry(path))), b"")
        return f"see what there is with ls {quoted(self.display(nearest))}"

    def old_version(self, typed: str, number: int) -> Found:
        path = self.find(typed)[0]
        found = versions.numbered(self.stores.database, self.draft().workspace, path, number)
        if not found or not found.version.entry:
            latest = self.draft().version(path)
            is_past = latest and 0 < number < latest.number
            problem = (
                "is its deletion" if found else "is no longer kept" if is_past else "does not exist"
            )
            instead = f"pick one from history {quoted(typed)}"
            raise ShellError(f"{short(typed)}: version {number} {problem}", instead, 1)
        return Found(path, found.version.entry)

    def children(self, folder: bytes) -> dict[bytes, TreeEntry]:
        self.deadline.check()
        return self.draft().listing(folder, recursive=False)

    def below(self, folder: bytes) -> dict[bytes, TreeEntry]:
        """Return everything under a folder, with each subfolder just before its contents."""
        self.deadline.check()
        found = self.draft().listing(folder, recursive=True)
        return {path: found[path] for path in sorted(found, key=depth_first)}

    def pieces(self, found: Found) -> Iterator[bytes]:
        return self.draft().pieces(*found)

    def read(self, found: Found) -> bytes:
        if found.entry.size > MAX_HELD_BYTES:
            raise too_large(self.display(found.path))
        return b"".join(self.pieces(found))

    def change(self, plan: Callable[[], object]) -> Mapping[bytes, Version]:
        """Run `plan`, and save its changes in one commit.

        The plan is run again if another writer changed anything that it read.
        """
        self.check_whole()
        pause_s = 0.001
        while True:
            self.refresh()
            try:
                plan()
                return self.draft().commit("shell")
            except (Stale, SnapshotExpired):
                time.sleep(random.uniform(0, pause_s := min(2 * pause_s, 0.02)))
                self.deadline.check()
            finally:
                self.refresh()

    def put(self, path: bytes, entry: TreeEntry | None) -> None:
        """Stage an entry, or a deletion if it is None. Missing parent folders are created."""
        draft = self.draft()
        if entry and not draft.entry(path):
            self._check_name(path)
            nearest, kind = draft.nearest_parent(path)
            if kind != "folder":
                raise _not_a_folder(self.display(path), self.display(nearest))
            draft.changes |= {new: FOLDER for new in parents(path) if len(new) > len(nearest)}
        draft.changes[path] = entry

    def _check_name(self, new: bytes) -> None:
        if self.root == "/" and new in _DEVICES:
            raise ShellError(
                f"{self.display(new)} is no file",
                f"send output there with > {self.display(new)}",
                1,
            )
        if b"@" in new and (found := _VERSIONED.fullmatch(to_text(new))):
            is_version = found[0].endswith(f"@v{found[2]}") and self.draft().entry(
                to_bytes(found[1])
            )
            if is_version:
                problem = f"{short(self.display(new))} is a version, which never changes"
                raise ShellError(problem, f"write to {quoted(self.display(to_bytes(found[1])))}", 1)

    def write(self, typed: str, data: bytes, *, append: bool = False) -> bytes:
        """Stage a write and return the file's path. Call it from a plan passed to `change`."""
        path, old = self.find(typed)
        if is_folder(old) or typed.endswith("/"):
            raise is_a_folder(typed)
        if append and old:
            data = self.read(Found(path, old)) + data
        draft = self.draft()
        if len(data) + draft.added_bytes > MAX_HELD_BYTES:
            raise too_large(typed)
        mode, sha256 = old.mode if old else 0o644, draft.add_content(data)
        self.put(
            path,
            TreeEntry("file", mode, len(data), sha256, later_than(old), old.owner if old else 0),
        )
        return path


def later_than(old: TreeEntry | None) -> int:
    """Return the current time in nanoseconds, adjusted to differ from the mtime of `old`.

    This makes every write a new version, however coarse the clock is.
    """
    now = time.time_ns()
    return now + 1 if old and old.modified_ns == now else now


def too_large(what: str) -> ShellError:
    return ShellError(
        f"{short(what)}: one command can hold only {format_bytes(MAX_HELD_BYTES)}",
        "work on a part, with head, grep or fewer files; cp and mv take any size",
        1,
    )
