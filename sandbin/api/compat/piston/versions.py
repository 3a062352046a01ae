"""Version ranges as npm's semver writes them, which is how Piston's callers name a runtime."""

import operator
import re

_COMPARATOR = re.compile(r"(\^|~|[<>]=?|=?)\s*v?((?:\d{1,9}|[xX*])(?:\.(?:\d{1,9}|[xX*])){0,2})\s*")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def _holds(version: list[int], sign: str, bound_text: str) -> bool:
    bound = [int(part) for part in re.split(r"[xX*]", bound_text)[0].split(".") if part]
    own = version[: len(bound)]
    if sign in _ORDERS:
        return bool(_ORDERS[sign](own, bound))
    fixed = {"^": next((n + 1 for n, part in enumerate(bound) if part), 3), "~": 2}.get(sign, 3)
    return own[:fixed] == bound[:fixed] and own >= bound


def satisfies(version: str, wanted: str) -> bool:
    numbers = [int(part) for part in version.split(".")]
    for alternative in wanted[:200].split("||"):
        alternative = re.sub(r"(\S+) - (\S+)", r">=\1 <=\2", alternative).strip()
        comparators = _COMPARATOR.findall(alternative)
        understood = comparators and not _COMPARATOR.sub("", alternative)
        if understood and all(_holds(numbers, *comparator) for comparator in comparators):
            return True
    return False
