"""Adds up cases' results by their groups, and says which cases need not run. It does no I/O."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from sandbin.engine.request import Case, Grading, Group
from sandbin.model.events import GroupResult

_AGGREGATES: dict[str, Callable[[Sequence[float]], float]]
_AGGREGATES = {"sum": sum, "min": min, "max": max, "avg": fmean}
_DIGITS = 9  # so that three thirds of 100 are 100


class Part(NamedTuple):
    """A case's result, or a whole group's."""

    is_accepted: bool
    score: float
    most: float | None
    share: float | None = None  # of a case; a group's follows from its score


def _share(part: Part) -> float:
    if part.share is not None:
        return part.share
    return part.score / part.most if part.most else 1


def _combine(group: Group, parts: Sequence[Part]) -> Part:
    flags = [part.is_accepted for part in parts]
    is_accepted = {"all": all(flags), "any": any(flags), "always": True}[group.accepts]
    if group.aggregate == "all" or not parts:
        shares = [it.is_accepted and _share(it) for it in parts]
        return Part(is_accepted, (group.score or 0) * min(shares, default=1), group.score or 0)
    aggregate, bounds = _AGGREGATES[group.aggregate], [part.most for part in parts]
    known = [bound for bound in bounds if bound is not None]
    most = round(aggregate(known), _DIGITS) if len(known) == len(bounds) else None
    score = round(aggregate([part.score for part in parts]), _DIGITS)
    return Part(is_accepted, score, most if group.score is None else group.score)


class Scoreboard:
    """Takes the cases' results in order. None stands for the group that has all the others."""

    def __init__(self, grading: Grading) -> None:
        self._groups: dict[int | None, Group] = {**dict(enumerate(grading.groups))}
        self._groups[None] = Group("", stop_on_failure=grading.stop_on_failure)
        self._is_scored = grading.is_scored
        self._parts: defaultdict[int | None, list[Part]] = defaultdict(list)
        self._totals: dict[int | None, Part] = {}
        self._failed: set[int | None] = set()  # those with a case that did not pass
        self._stopped: set[int | None] = set()
        self._left = Counter(key for case in grading.cases for key in self._around(case))

    def _around(self, case: Case) -> Iterator[int | None]:
        key = case.group
        while key is not None:
            yield key
            key = self._groups[key].parent
        yield None

    def is_skipped(self, case: Case) -> bool:
        """Whether the results so far rule a case out. Later ones never bring it back."""
        return bool(self._failed) and any(
            key in self._stopped or not self._failed.isdisjoint(self._groups[key].requires)
            for key in self._around(case)
        )

    def add(self, case: Case, *, passed: bool, score: float, share: float) -> None:
        part: Part | None = Part(passed, score, None if case.is_unbounded else case.score, share)
        for key in self._around(case):
            group = self._groups[key]
            self._left[key] -= 1
            if not passed:
                self._failed.add(key)
            if part:
                self._parts[key].append(part)
            # The whole run's own rule looks at each case, and a group's at its parts.
            if group.stop_on_failure and not (passed if key is None else not part or part[0]):
                self._stopped.add(key)
            part = None
            if not self._left[key]:
                self._totals[key] = _combine(group, self._parts[key])
                part = self._totals[key] if group.counts else None

    def counts(self, case: Case) -> bool:
        return all(self._groups[key].counts for key in self._around(case))

    @property
    def total(self) -> Part:
        """Call it once every case is added."""
        return self._totals[None]

    def results(self) -> tuple[GroupResult, ...]:
        return tuple(
            GroupResult(
                name=group.name,
                passed=key not in self._failed,
                score=self._totals[key].score if self._is_scored else None,
                max_score=self._totals[key].most if self._is_scored else None,
            )
            for key, group in self._groups.items()
            if group.name and key in self._totals
        )
