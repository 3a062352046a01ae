"""Copies files into an image, as a Dockerfile's COPY and ADD do. Runs in a sandbox."""

from __future__ import annotations

import fnmatch
import hashlib
import io
import os
import re
import stat
import time
from typing import Any

from .extraction import Extraction, decompressed
from .tree import Attributes, Refusal, Tree, clean, quote


class Copy(Tree):
    """The target's files. `digest` covers all that was copied, except for its times."""

    def __init__(self, root: str, source: Tree, job: dict[str, Any]) -> None:
        super().__init__(root)
        self.digest = hashlib.sha256()
        self._source = source
        self._job = job
        self._owner = None
        if job["owner"]:
            self._owner = self.find_ids(job["owner"], group_is_user=job["groupIsUser"])
        self._links: dict[tuple[int, int], str] = {}
        self._bytes_left: int = job["mostBytes"]

    def on_new_folder(self, place: str) -> None:
        os.chown(place, *(self._owner or (0, 0)))

    def run(self) -> None:
        job, destination = self._job, self._job["destination"]
        paths = [path for pattern in job["sources"] for path in self._matches(pattern)]
        count = len(paths) + len(job["texts"])
        if job["sources"] and not count:
            raise Refusal(f"nothing matches {quote(job['sources'][0])}")
        into = destination.endswith("/") or os.path.isdir(self.resolve(destination))
        if count > 1 and not into:
            raise Refusal(f"with several sources, {quote(destination)} must end with a slash")
        if not count:
            self.resolve(destination, make=True)
        for name, text in job["texts"]:
            attributes = self._attributes(0o644, 0, 0, time.time_ns())
            place = self._target(name if into else None)
            self.put_file(place, io.BytesIO(os.fsencode(text)), attributes)
        for path in paths:
            found = self._source.resolve(path)
            if not os.path.exists(found):
                raise Refusal(f"{quote(path)} is a link that leads nowhere")
            if os.path.isdir(found):
                self._copy_inside(found, destination)
            elif not (job["extracts"] and self._extract(found)):
                self._copy(found, self._target(clean(path)[-1] if into else None))
        self.finish()

    def _target(self, name: str | None) -> str:
        return self.place_of(clean(self._job["destination"]) + clean(name or ""), make=True)

    def _matches(self, pattern: str) -> list[str]:
        """Expands wildcards. A plain name must exist."""
        if not re.search(r"[*?\[]", pattern):
            if not os.path.exists(self._source.resolve(pattern)):
                raise Refusal(f"there is no {quote(pattern)} to copy, or .dockerignore hides it")
            return [pattern]
        paths = [""]
        for part in clean(pattern.replace("[^", "[!")):
            folders = ((path, self._source.resolve(path)) for path in paths)
            paths = [
                f"{path}/{name}"
                for path, folder in folders
                if os.path.isdir(folder)
                for name in sorted(os.listdir(folder))
                if fnmatch.fnmatchcase(name, part)
            ]
        return paths

    def _attributes(self, mode: int, uid: int, gid: int, modified_ns: int) -> Attributes:
        mode = mode if self._job["mode"] is None else self._job["mode"]
        owner = self._owner or ((uid, gid) if self._job["keepsOwners"] else (0, 0))
        return Attributes(mode, *owner, modified_ns)

    def _copy_inside(self, folder: str, destination: str) -> None:
        self.resolve(destination, make=True)
        for name in sorted(os.listdir(folder)):
            found, path = os.path.join(folder, name), f"{destination}/{name}"
            is_folder = stat.S_ISDIR(os.lstat(found).st_mode)
            # A link to a folder stays, as /lib does where it leads to /usr/lib.
            if is_folder and os.path.isdir(place := self.resolve(path)):
                self._copy(found, place)
            else:
                self._copy(found, self.place_of(clean(path), make=True))
            if is_folder:
                self._copy_inside(found, path)

    def _copy(self, found: str, place: str) -> None:
        status = os.lstat(found)
        mode, inode = status.st_mode, (status.st_dev, status.st_ino)
        attributes = self._attributes(
            stat.S_IMODE(mode), status.st_uid, status.st_gid, status.st_mtime_ns
        )
        self.digest.update(repr((place, stat.S_IFMT(mode), attributes[:3])).encode())
        self._bytes_left -= 4096 + status.st_size
        if self._bytes_left < 0:
            raise Refusal("it copies more than image_bytes allows")
        if stat.S_ISDIR(mode):
            self.put_folder(place, attributes)
        elif stat.S_ISLNK(mode):
            self.digest.update(repr(target := os.readlink(found)).encode())
            self.put_link(place, target, attributes)
        elif self._links.get(inode, place) != place:
            self.digest.update(repr(self._links[inode]).encode())
            self.remove(place)
            os.link(self._links[inode], place, follow_symlinks=False)
        else:
            with open(found, "rb") as file:
                self._hash(file)
                self.put_file(place, file, attributes)
            if status.st_nlink > 1:
                self._links[inode] = place

    def _hash(self, file: io.BufferedReader) -> None:
        digest = hashlib.sha256()
        while piece := file.read(1 << 20):
            digest.update(piece)
        self.digest.update(digest.digest())
        file.seek(0)

    def _extract(self, found: str) -> bool:
        """Unpacks the file if it is a tar archive, and returns whether it was."""
        with open(found, "rb") as file:
            if decompressed(file)[1].read(262)[257:] != b"ustar":
                return False
            file.seek(0)
            self._hash(file)
            self.resolve(destination := self._job["destination"], make=True)
            self._bytes_left -= Extraction(self, destination).apply(file, self._bytes_left)["bytes"]
        return True
