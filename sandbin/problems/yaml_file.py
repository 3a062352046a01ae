"""Reads a package's YAML files. Each error names the file and the key."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from sandbin._errors import BadRequest, SettingError
from sandbin._units import KIB, quote
from sandbin.problems.package import Package

_MAX_BYTES = 256 * KIB
_NO_TEXT = re.compile("[\0\ud800-\udfff]")


class Table:
    def __init__(self, label: str, values: object) -> None:
        if not isinstance(values, dict | None):
            raise BadRequest(f"{label} must be a map of keys to values")
        self.label = label
        self.values: dict[str, Any] = {
            str(key): value for key, value in (values or {}).items() if value is not None
        }

    def error(self, key: str, why: str) -> BadRequest:
        return BadRequest(f"{self.label}: {key} is {quote(self.values.get(key))}{why}")

    def unsupported(self, key: str) -> BadRequest:
        return self.error(key, ", which sandbin does not support")

    def only(self, known: Collection[str]) -> "Table":
        for key in sorted(self.values.keys() - {*known}):
            raise BadRequest(
                f"{self.label} has the key {quote(key)}, which sandbin does not support"
            )
        return self

    def table(self, key: str) -> "Table":
        return Table(f"{self.label}: {key}", self.values.get(key))

    def number(self, key: str, least: float = 0) -> float | None:
        if (value := self.values.get(key)) is None:
            return None
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if isinstance(value, bool) or not least <= number <= 1e12:
            raise self.error(key, f"; it must be a number, of at least {least:g}")
        return number

    def amount(self, key: str, unit: int) -> int | None:
        return None if (number := self.number(key, 1 / unit)) is None else round(number * unit)

    def words(self, key: str) -> list[str]:
        """Reads a list, or a string with spaces between its words."""
        value = self.values.get(key, [])
        words = value if isinstance(value, list) else [value]
        if any(isinstance(word, list | dict) for word in words):
            raise self.error(key, "; it must be a string, or a list of strings")
        return [*map(str, words)] if isinstance(value, list) else str(value).split()

    def choice(self, key: str, known: Sequence[str], default: str = "") -> str:
        if (value := str(self.values.get(key, default or known[0]))) not in known:
            raise self.error(key, f"; sandbin supports {', '.join(known)}")
        return value


def read_yaml(package: Package, path: str, change: Callable[[bytes], bytes] = bytes) -> Table:
    """A file that is missing is empty."""
    if path not in package:
        return Table(path, None)
    try:
        import yaml
    except ImportError:
        raise SettingError("an ICPC package needs YAML: pip install 'sandbin[problems]'") from None
    if len(data := change(package.read(path))) > _MAX_BYTES:
        raise BadRequest(f"{path} has more than {_MAX_BYTES} bytes")
    try:
        # An alias of a list or a map could make a small file stand for a huge value.
        anchored, depth = set(), 0
        for event in yaml.parse(data, yaml.SafeLoader):
            is_start = isinstance(event, yaml.CollectionStartEvent)
            depth += is_start - isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.ScalarEvent) and _NO_TEXT.search(event.value):
                raise BadRequest(f"{path} has {quote(event.value)}, which is not text")
            if isinstance(event, yaml.CollectionStartEvent):
                anchored.add(event.anchor)
            if depth > 16 or (isinstance(event, yaml.AliasEvent) and event.anchor in anchored):
                raise BadRequest(f"{path} is nested too deeply, or has an alias of a list or a map")
        return Table(path, yaml.safe_load(data))
    except (yaml.YAMLError, ValueError, OverflowError, LookupError, AttributeError) as error:
        raise BadRequest(f"{path} is not YAML: {' '.join(str(error).split())[:300]}") from None
