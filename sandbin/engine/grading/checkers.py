"""How checkers and interactors are called, and what their answers mean, in either protocol."""

import math
import re
from typing import NamedTuple

from sandbin._native import AttachedFile
from sandbin._units import MIB
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.grading.large_files import Content, attach, size_of
from sandbin.engine.request import CHECKER_FILES, FEEDBACK_FOLDER, Case, Grading, RunRequest
from sandbin.model.files import GuestFile

_SEARCHED_CHARACTERS = 16384
_SHOWN_CHARACTERS = 1000
_REJECTIONS = (1, 2)  # testlib's wrong answer and presentation error
_POINTS = 7  # testlib's exit code for them
_PARTIAL = re.compile(r"partially correct \((\d{1,3})\)")
_ICPC_ACCEPTS, _ICPC_REJECTS = 42, 43


class Ruling(NamedTuple):
    message: str
    passed: bool = False
    score: float = 0
    is_broken: bool = False  # the checker is at fault, and not the program
    share: float = 1  # of the case's worth, even if that is nothing


def prepare(
    own: RunRequest, grading: Grading, case: Case, contents: dict[str, Content]
) -> tuple[RunRequest, list[AttachedFile]]:
    """Returns the request that runs a checker or an interactor on a case, with these files."""
    small = [GuestFile(name, it) for name, it in contents.items() if isinstance(it, bytes)]
    large = [attach(name, it) for name, it in contents.items() if not isinstance(it, bytes)]
    args: tuple[str, ...] = CHECKER_FILES
    collect = own.collect
    if grading.protocol == "icpc":
        args = ("input", "expected", f"{FEEDBACK_FOLDER}/")
        small.append(GuestFile(f"{FEEDBACK_FOLDER}/.keep", b""))  # which makes the folder
        if grading.is_scored or not case.is_hidden:
            collect = (f"{FEEDBACK_FOLDER}/score*.txt", f"{FEEDBACK_FOLDER}/*message.txt")
    # Files count as memory, so raise its limit by their size.
    memory_bytes = own.limits.memory_bytes + sum(map(size_of, contents.values())) // MIB * MIB
    request = own._replace(
        files=(*own.files, *small),
        args=(*args, *case.checker_args),
        limits=own.limits._replace(memory_bytes=memory_bytes),
        collect=collect,
    )
    return request, large


def _failed_to_load(checker: RunRequest, checked: Outcome, output: Content) -> bool:
    """Returns whether the checker failed with a syntax or import error.

    An interpreter then exits with the same code as a checker that rejects the output.
    """
    pattern = checker.language.entry.load_error
    found = pattern and re.search(pattern, checked.stderr[:_SEARCHED_CHARACTERS])
    # A checker may quote the output, which must not be able to pass for such an error.
    return bool(found and isinstance(output, bytes) and found[0].encode() not in output)


def _scored(case: Case, message: str, text: str | None, unit: float | None = None) -> Ruling:
    """`text` has the points, or with `unit` the share of the case's worth in that unit."""
    if text is None:
        if case.score is None:
            return Ruling("The checker accepted the output, but gave no score.", is_broken=True)
        return Ruling(message, True, case.score)
    try:
        given = float(text)
    except ValueError:
        given = math.nan
    most = unit or (math.inf if case.is_unbounded or not case.score else case.score)
    if not (
        math.isfinite(given) and abs(given) < 1e18 and (0 <= given <= most or case.is_unbounded)
    ):
        return Ruling(f"The checker gave a score that is not from 0 to {most:g}.", is_broken=True)
    if unit:
        return Ruling(message, True, given / unit * (case.score or 0), share=given / unit)
    share = given / case.score if case.score else 0
    return Ruling(message, True, given if case.score or case.is_unbounded else 0, share=share)


def rule(
    role: str, own: RunRequest, grading: Grading, case: Case, checked: Outcome, output: Content
) -> Ruling:
    """Reads the answer of a checker, or of an interactor. `role` says which."""
    said = (checked.stdout.strip() or checked.stderr.strip())[-_SHOWN_CHARACTERS:]
    feedback = {it.path.rpartition("/")[2]: it.content for it in checked.files or ()}
    texts = {name: data.decode(errors="replace").strip() for name, data in feedback.items()}
    said = (texts.get("teammessage.txt") or texts.get("judgemessage.txt") or said)[
        -_SHOWN_CHARACTERS:
    ]
    said = "" if case.is_hidden else said  # it may quote the test
    accepted, rejected = (
        said or f"The {role} {verb} the output." for verb in ("accepted", "rejected")
    )

    def in_part(ruling: Ruling) -> Ruling:
        """With no scores to show it in, a partly right output is wrong."""
        return Ruling(rejected) if ruling.share < 1 and not grading.is_scored else ruling

    has_exited = checked.judgement.verdict in ("ok", "error") and checked.exit
    code = checked.exit.code if checked.exit and has_exited else None
    if grading.protocol == "icpc":
        if code == _ICPC_REJECTS:
            return Ruling(rejected)
        if code == _ICPC_ACCEPTS and "score_multiplier.txt" in texts:
            return in_part(_scored(case, accepted, texts["score_multiplier.txt"], 1))
        if code == _ICPC_ACCEPTS:
            return _scored(case, accepted, texts.get("score.txt") if grading.is_scored else None)
    elif _failed_to_load(own, checked, output):
        detail = "" if case.is_hidden else checked.stderr.strip()[-_SHOWN_CHARACTERS:]
        return Ruling(f"The {role} itself is broken. {detail}".strip(), is_broken=True)
    elif (partial := _PARTIAL.match(checked.stderr)) and code == int(partial[1]):
        return in_part(_scored(case, accepted, partial[1], 100)) if code else Ruling(rejected)
    elif code == _POINTS and (points := re.match(r"points (\S+)", checked.stderr)):
        ruling = _scored(case, accepted, points[1], 100 if grading.points_are_percent else None)
        return in_part(ruling) if ruling.is_broken or float(points[1]) else Ruling(rejected)
    elif code == 0:
        return _scored(case, accepted, None)
    elif code in _REJECTIONS:
        return Ruling(rejected)
    how = checked.judgement.message.replace("The program", f"The {role}")
    return Ruling(f"{how} {said}".strip(), is_broken=True)
