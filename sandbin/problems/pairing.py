"""Pairs inputs with their answers by their names. No test is silently skipped."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from sandbin._errors import BadRequest

_INPUT, _ANSWERS = ".in", (".out", ".ans")
# Files in a problem package that are not tests, judged by their extension alone.
_NO_TEST = re.compile(
    r"(?i).*\.(md|desc|hint|ya?ml|json|toml|pdf|png|jpe?g|svg|c|cc|cpp|h|hpp|py|java|js|go|rs|rb|sh)"
)
_LIKE_A_TEST = re.compile(
    r"(?i)\d|\.a$|(?<![a-z])(in|inp|stdin|stdout|input|out|output|ans|answer|expected)(?![a-z])"
)
_MAX_NAMED = 10


def listed(paths: list[Path]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(map(str, paths[:_MAX_NAMED])) + more


def _in_number_order(path: Path) -> list[list[str]]:
    parts = (re.split(r"(\d+)", name.lower()) for name in path.parts)
    return [[word.zfill(20) if word.isdigit() else word for word in words] for words in parts]


def pair_tests(
    files: Iterable[Path], place: str
) -> tuple[list[tuple[Path, list[Path]]], list[Path]]:
    """Returns each input file with the answer files of the same name, and the unknown files."""
    inputs, others = [], []
    answers: defaultdict[Path, list[Path]] = defaultdict(list)
    for path in sorted(files, key=_in_number_order):
        if path.suffix.lower() == _INPUT:
            inputs.append(path)
        elif path.suffix.lower() in _ANSWERS:
            answers[path.with_name(path.stem.lower())].append(path)
        elif not _NO_TEST.fullmatch(path.name):
            others.append(path)
    pairs = []
    for path in inputs:
        found = answers[path.with_name(path.stem.lower())]
        pairs.append((path, [answer for answer in found if answer.stem == path.stem] or found))
    used = {answer for _, found in pairs for answer in found}
    unused = [answer for found in answers.values() for answer in found if answer not in used]
    for problem, paths in (
        (f"no {' or '.join(_ANSWERS)} file beside", [path for path, found in pairs if not found]),
        (f"no {_INPUT} file beside", unused),
        ("no way to use", [path for path in others if _LIKE_A_TEST.search(path.name)]),
    ):
        if paths:
            advice = "tests are NAME.in with NAME.out or NAME.ans"
            raise BadRequest(f"there is {problem} {listed(paths)}; {advice}")
    if not pairs:
        raise BadRequest(f"{place} has no NAME.in files")
    return pairs, others
