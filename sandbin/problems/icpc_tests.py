"""Reads the `data` folder of an ICPC package: its cases, their groups, and how they are scored."""

import functools
import math
import posixpath
from collections.abc import Callable, Iterator, Sequence

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.problems.package import Package
from sandbin.problems.yaml_file import Table, read_yaml
from sandbin.workspace.registry.problem_definition import StoredCase, StoredFile, StoredGroup

_TOPS = ("data/sample", "data/secret")
_FILES = ("test_group.yaml", "testdata.yaml")
_LEGACY_SCORING = ("on_reject", "grading", "grader_flags", "accept_score", "reject_score", "range")
_SCORING = ("max_score", "score_aggregation", "require_pass", "scoring")
_OF_A_CASE = """args output_validator_args output_validator_flags input_validator_args
    input_validator_flags input_visualizer_args output_visualizer_args full_feedback hint
    description""".split()  # noqa: SIM905
_AGGREGATES = ("sum", "avg", "min", "max")
_ACCEPTS = {"worst_error": "all", "first_error": "all", "always_accept": "always"}


class Tests:
    def __init__(
        self,
        package: Package,
        fill_in: Callable[[bytes], bytes],
        flags: Sequence[str],
        *,
        is_legacy: bool,
    ) -> None:
        self.cases: list[StoredCase] = []
        self.groups: list[StoredGroup] = []
        self.stop_on_failure = False
        self._package = package
        self._fill_in = fill_in
        self._flags = flags
        self._is_legacy = is_legacy
        self._tables: dict[str, Table] = {}
        self._parts = functools.cache(self._find_parts)

    def _own(self, folder: str) -> Table:
        if folder not in self._tables:
            paths = [f"{folder}/{name}" for name in _FILES]
            path = next((path for path in paths if path in self._package), paths[0])
            table = read_yaml(self._package, path, self._fill_in)
            self._tables[folder] = table.only([*_OF_A_CASE, *_SCORING, *_LEGACY_SCORING])
        return self._tables[folder]

    def _setting(self, folder: str, key: str) -> Table:
        """Returns the nearest table that has a key, since folders inherit from those above."""
        while key not in self._own(folder).values and folder != "data":
            folder = posixpath.dirname(folder)
        return self._own(folder)

    def _find_parts(self, folder: str) -> list[str]:
        """Returns a folder's inputs and its folders of tests, in the order that they are run."""
        if folder == "data":
            return [top for top in _TOPS if any(self._inputs(top))]
        parts = []
        for path in self._package.children(folder):
            stem, suffix = posixpath.splitext(path)
            if path not in self._package:
                parts += [path] * (suffix != ".files" and any(self._inputs(path)))
            elif suffix == ".in":
                parts.append(path)
            elif suffix == ".ans" and f"{stem}.in" not in self._package:
                raise BadRequest(f"{quote(path)} has no input; add {quote(f'{stem}.in')}")
        return sorted(parts, key=lambda path: path.removesuffix(".in"))

    def _inputs(self, folder: str) -> Iterator[str]:
        for path in self._parts(folder):
            yield from [path] if path in self._package else self._inputs(path)

    def _add(self, path: str, **scoring: object) -> None:
        package, stem, folder = self._package, path.removesuffix(".in"), posixpath.dirname(path)
        if f"{stem}.ans" not in package:
            raise BadRequest(f"{quote(path)} has no answer; add {quote(f'{stem}.ans')}")
        own = read_yaml(package, f"{stem}.yaml").only(_OF_A_CASE)

        def words(key: str) -> list[str]:
            return (own if key in own.values else self._setting(folder, key)).words(key)

        files = [
            StoredFile(name=it.removeprefix(f"{stem}.files/"), content=package.store_file(it))
            for it in package.below(f"{stem}.files")
        ]
        flags = [*self._flags, *words("output_validator_flags"), *words("output_validator_args")]
        case = StoredCase(
            name=stem.removeprefix("data/"),
            input=package.store_test(path),
            answer=package.store_test(f"{stem}.ans"),
            is_sample=path.startswith("data/sample/"),
            args=words("args"),
            checker_args=flags,
            files=files,
        )
        self.cases.append(case.replace(**scoring))

    def _add_group(self, folder: str, **fields: object) -> int:
        self.groups.append(
            StoredGroup(name=folder.removeprefix("data").lstrip("/")).replace(**fields)
        )
        return len(self.groups) - 1

    def _breaks(self, folder: str) -> bool:
        return (
            self._setting(folder, "on_reject").choice("on_reject", ["break", "continue"]) == "break"
        )

    def _read_legacy(self, folder: str, parent: int | None, checker_scores: bool) -> None:
        self._setting(folder, "grading").choice("grading", ["default"])
        if (table := self._setting(folder, "reject_score")).number("reject_score", -math.inf):
            raise table.unsupported("reject_score")
        flags = (table := self._setting(folder, "grader_flags")).words("grader_flags")
        if {*flags} - {*_AGGREGATES, *_ACCEPTS, "ignore_sample", "accept_if_any_accepted"}:
            raise table.unsupported("grader_flags")
        accepts = ["all", *(_ACCEPTS[flag] for flag in flags if flag in _ACCEPTS)][-1]
        most = (table := self._setting(folder, "range")).words("range")[1:]
        is_bounded = most not in ([], ["inf"], ["+inf"])
        ignores_sample = "ignore_sample" in self._own("data").words("grader_flags")
        group = self._add_group(
            folder,
            parent=parent,
            aggregate=["sum", *(flag for flag in flags if flag in _AGGREGATES)][-1],
            score=Table(table.label, {"range": most[0]}).number("range") if is_bounded else None,
            stop_on_failure=self._breaks(folder),
            accepts="any" if accepts == "all" and "accept_if_any_accepted" in flags else accepts,
            counts=not (ignores_sample and folder == "data/sample"),
        )
        score = self._setting(folder, "accept_score").number("accept_score")
        for path in self._parts(folder):
            if path in self._package:
                worth = 1 if score is None else score
                self._add(path, group=group, score=worth, is_unbounded=checker_scores)
            else:
                self._read_legacy(path, group, checker_scores)

    def _scoring(self, folder: str) -> Table:
        """Drafts of the format had these keys in a map, under other names."""
        own, names = self._own(folder), {"score": "max_score", "aggregation": "score_aggregation"}
        older = {names.get(key, key): it for key, it in own.table("scoring").values.items()}
        return Table(own.label, older | own.values)

    def _read_current(self, folder: str, parent: int | None) -> None:
        table, is_top = self._scoring(folder), parent is None
        aggregate = table.choice("score_aggregation", ["pass-fail", "sum", "min"], "sum" * is_top)
        is_unbounded = table.values.get("max_score", 100 if is_top else "unbounded") == "unbounded"
        most = None if is_unbounded else table.number("max_score")
        most = 100 if most is None and not is_unbounded else most
        if is_unbounded and aggregate == "pass-fail":
            raise BadRequest(f"{table.label} needs a max_score, since the group is pass-fail")
        places = {group.name: n for n, group in enumerate(self.groups) if group.name != "secret"}
        if {*table.words("require_pass")} - {*places, "sample"}:
            raise table.error("require_pass", "; it must name sample, or groups before this one")
        group = self._add_group(
            folder,
            parent=parent,
            aggregate=aggregate.replace("pass-fail", "all"),
            score=most,
            stop_on_failure=aggregate != "sum",
            requires=[places[name] for name in table.words("require_pass") if name in places],
        )
        parts = self._parts(folder)
        if is_top and any(f"{part}/{name}" in self._package for part in parts for name in _FILES):
            for part in parts:
                if part in self._package:
                    raise BadRequest(f"{quote(part)} lies beside groups; put it in one")
                self._read_current(part, group)
            return
        inputs = [*self._inputs(folder)]
        score = most and most / (len(inputs) if aggregate == "sum" else 1)
        for path in inputs:
            self._add(path, group=group, score=score, is_unbounded=is_unbounded)

    def read(self, *, is_scored: bool, checker_scores: bool) -> None:
        if not any(self._inputs("data/secret")):
            raise BadRequest("the package has no tests in data/secret")
        folders = {posixpath.dirname(path) for path in self._package.below("data")}
        folders = {folder for folder in folders if folder == "data" or folder.startswith(_TOPS)}
        folders = {folder for folder in folders if ".files" not in folder}
        if not is_scored:
            self.stop_on_failure = all(map(self._breaks, folders))
            for path in self._inputs("data"):
                self._add(path)
        elif self._is_legacy or any(
            self._own(it).values.keys() & {*_LEGACY_SCORING} for it in folders
        ):
            self._read_legacy("data", None, checker_scores)
        else:
            if samples := [*self._inputs("data/sample")]:
                group = self._add_group("data/sample", counts=False)
                for path in samples:
                    self._add(path, group=group, score=0)
            self._read_current("data/secret", None)
