"""Chooses the files that grep and rg read.

When searching a folder, it asks the store which files may match, and fetches only those.
"""

from collections.abc import Iterator
from typing import Protocol

from sandbin._units import MIB, format_bytes
from sandbin.shell.call import Call, Input, Options
from sandbin.shell.commands.grep_lines import Scanner
from sandbin.shell.disk import Found, depth_first, is_a_folder
from sandbin.shell.errors import ShellError, short, to_text
from sandbin.shell.patterns.matching import glob
from sandbin.store.database import in_batches
from sandbin.workspace.editing.search import Search
from sandbin.workspace.versions.contents import INLINE_BYTES
from sandbin.workspace.versions.entries import is_folder

SCANNED_BYTES = 64 * MIB  # total for large files that were not named explicitly
_BATCH = 200
_MAX_GLOBS = 100


def check_option_count(options: Options) -> None:
    if sum(map(len, options.values())) > _MAX_GLOBS:
        raise ShellError(f"it takes {_MAX_GLOBS} options", "use wider globs")


class FileFilter(Protocol):
    def takes_named(self, name: str) -> bool:
        """Return whether to search a file that is an operand."""

    def takes_found(self, top: bytes, path: bytes) -> bool:
        """Return whether to search a file that is somewhere below the folder `top`."""


class GrepFilter:
    def __init__(self, call: Call, options: Options) -> None:
        check_option_count(options)
        self._include, self._exclude, self._exclude_folders = (
            [glob(text.rstrip("/"), call.deadline) for text in options.get(key, [])]
            for key in ("include", "exclude", "exclude-dir")
        )

    def takes_named(self, name: str) -> bool:
        name = name.rpartition("/")[2]
        is_included = not self._include or any(wanted.is_in(name) for wanted in self._include)
        return is_included and not any(unwanted.is_in(name) for unwanted in self._exclude)

    def takes_found(self, top: bytes, path: bytes) -> bool:
        *folders, name = to_text(path[len(top and top + b"/") :]).split("/")
        return self.takes_named(name) and not any(
            unwanted.is_in(folder) for unwanted in self._exclude_folders for folder in folders
        )


class Files:
    def __init__(
        self, call: Call, options: Options, names: list[str], scanner: Scanner, wanted: FileFilter
    ) -> None:
        self._call = call
        self._disk = call.disk
        self._options = options
        self._names = names
        self._scanner = scanner
        self._wanted = wanted
        self._bytes_left = SCANNED_BYTES
        self._skipped: list[str] = []

    def __iter__(self) -> Iterator[tuple[Input, bool]]:
        """Yield (input, whether it is one of several files).

        A folder that is the only operand is searched even without -r.
        """
        names, call = self._names, self._call
        recursive = bool(self._options.keys() & "rR")
        if not names and (recursive or not call.stdin):
            yield from self._below(self._disk.need(".").path, "")
        else:
            for name in names or "-":
                try:
                    yield from self._named(name, recursive or len(names) == 1)
                except ShellError as refusal:
                    errors = len(call.errors)
                    call.report_error(refusal, 2)
                    del call.errors[errors if "s" in self._options else len(call.errors) :]
        if self._skipped:
            call.warn(
                f"skipped {len(self._skipped)} large files after scanning "
                f"{format_bytes(SCANNED_BYTES)}: {short(', '.join(self._skipped))}",
                f"name each to scan it: {call.name} PATTERN FILE",
            )

    def _named(self, name: str, recursive: bool) -> Iterator[tuple[Input, bool]]:
        path, entry = (b"", None) if name == "-" else self._disk.find(name)
        if not is_folder(entry):
            if name == "-" or self._wanted.takes_named(name):
                yield self._call.open(name), len(self._names) > 1
        elif recursive:
            yield from self._below(path, name.rstrip("/") + "/")
        else:
            yield Input(name, (), None), True  # GNU grep counts it as an empty file
            raise ShellError(is_a_folder(name).problem, "add -r to search in it")

    def _below(self, folder: bytes, prefix: str) -> Iterator[tuple[Input, bool]]:
        disk, draft, skip = self._disk, self._disk.draft(), len(folder and folder + b"/")
        search = Search(disk.stores, draft, self._scanner.needles, any_case=self._scanner.any_case)
        candidates = None if self._scanner.lists_unmatched else search.paths(folder)
        paths = (
            list(disk.below(folder)) if candidates is None else sorted(candidates, key=depth_first)
        )
        for batch in in_batches(paths, _BATCH):
            disk.deadline.check()
            wanted = [path for path in batch if self._wanted.takes_found(folder, path)]
            draft.read_ahead(wanted)
            files = [(p, e) for p in wanted if (e := draft.entry(p)) and e.kind == "file"]
            for path, entry, pieces in disk.stores.contents.each(draft.workspace.tenant, files):
                name = prefix + to_text(path[skip:])
                if entry.size <= min(INLINE_BYTES, disk.stores.contents.threshold_bytes):
                    yield Input(name, pieces, entry.size), True
                elif (may_match := self._look_up(search, Found(path, entry))) is None:
                    self._skipped.append(name)
                else:
                    yield Input(name, pieces if may_match else (), entry.size), True

    def _look_up(self, search: Search, large: Found) -> bool | None:
        """Return whether a large file may match and should be scanned.

        Returns None if it may match but is larger than the remaining scan budget.
        """
        may_match = search.may_be_in(large.entry)
        if may_match is False:
            return False
        if large.entry.size > self._bytes_left:
            return None
        self._bytes_left -= large.entry.size
        if may_match is None:
            search.index(large.entry, self._timed(large))
            return search.may_be_in(large.entry) is not False
        return True

    def _timed(self, large: Found) -> Iterator[bytes]:
        for piece in self._disk.pieces(large):
            self._disk.deadline.check()
            yield piece
