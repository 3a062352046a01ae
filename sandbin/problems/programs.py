"""Reads a package's programs: checkers, interactors and solutions."""

import posixpath
import re
from collections.abc import Callable, Mapping

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.engine.languages.catalog import Catalog
from sandbin.model.values import MAX_FILES
from sandbin.problems.package import Package
from sandbin.workspace.registry.problem_definition import StoredFile, StoredProgram

# Where the ICPC format's table of languages differs from sandbin's. There, `.pl` is Prolog.
_BY_EXTENSION = {".C": "cpp", ".c++": "cpp", ".py3": "python", ".pm": "perl", ".cl": "lisp"}
_SPELLINGS = {"python3numpy": "python"}
_OTHER_LANGUAGES = {
    "python": re.compile(rb"\A#!.{0,100}python2"),
    "perl": re.compile(rb"(?m)^(?:[a-z].{0,200})?:-"),
}
_SEARCHED_BYTES = 8192
_MAIN = re.compile(rb"\bmain\b", re.IGNORECASE)


class Programs:
    def __init__(
        self, package: Package, catalog: Catalog, change: Callable[[bytes], bytes] = bytes
    ) -> None:
        """`change` is applied to each file."""
        self._package = package
        self._catalog = catalog
        self._change = change

    def name_of(self, spelling: str) -> str | None:
        return self._catalog.name_of(_SPELLINGS.get(spelling, spelling))

    def _language_of(self, path: str) -> str | None:
        language = _BY_EXTENSION.get(posixpath.splitext(path)[1])
        language = language or self._catalog.name_for_file(path)
        other = _OTHER_LANGUAGES.get(language or "")
        return (
            None if other and other.search(self._package.read(path)[:_SEARCHED_BYTES]) else language
        )

    def files(self, paths: Mapping[str, str]) -> list[StoredFile]:
        """`paths` maps each file's name in the guest to its path in the package."""
        if len(paths) > MAX_FILES:
            folder = posixpath.commonpath([*paths.values()])
            raise BadRequest(f"{quote(folder)} has more than {MAX_FILES} files")
        return [
            StoredFile(name=name, content=self._package.store_file(path, self._change))
            for name, path in paths.items()
        ]

    def paths_in(self, path: str) -> dict[str, str]:
        """Returns a folder's files by their names in it. A file stands for a folder of one."""
        if path in self._package:
            return {posixpath.basename(path): path}
        return {it.removeprefix(f"{path}/"): it for it in self._package.below(path)}

    def _pick_main(self, paths: Mapping[str, str]) -> str | None:
        sources = [name for name, path in paths.items() if self._language_of(path)]
        named = [it for it in sources if it.partition(".")[0].lower().strip("_") == "main"]
        if len(sources) > 1 and not named:
            named = [it for it in sources if _MAIN.search(self._package.read(paths[it]))]
        return next(iter(named or sources), None)

    def read(
        self, paths: Mapping[str, str], main: str | None = None, language: str | None = None
    ) -> StoredProgram | None:
        """Returns None if sandbin has no such language."""
        main = main or (next(iter(paths)) if len(paths) == 1 else self._pick_main(paths))
        if not main:
            return None
        if main not in paths:
            raise BadRequest(f"the entry point {quote(main)} is not among {quote([*paths])}")
        if not (language := self.name_of(language) if language else self._language_of(paths[main])):
            return None
        first, *others = self.files({main: paths[main], **paths})
        return StoredProgram(language=language, main=first, files=others)

    def need(self, label: str, paths: Mapping[str, str], main: str | None = None) -> StoredProgram:
        """Reads a checker or an interactor, which the problem cannot do without."""
        if not (program := self.read(paths, main)):
            raise BadRequest(f"{quote(label)} is in no language that sandbin has")
        self._catalog.find(program.language, f"the language of {quote(label)}")
        return program
