"""The server's answers about its languages and the caller's quota."""

from collections.abc import Mapping
from dataclasses import dataclass

from sandbin.model.limits import JSON_NAMES
from sandbin.model.wire import Json


@dataclass(frozen=True, kw_only=True, slots=True)
class LanguageInfo:
    """A language that a server can run."""

    name: str
    """The name to pass as `language`."""
    version: str | None
    """The version of its interpreter or compiler, if known."""
    aliases: tuple[str, ...]
    """Other names that are accepted as `language`."""
    extensions: tuple[str, ...]
    """The extensions of its source files."""
    limits: Mapping[str, int | None]
    """Its default limits, by snake_case name."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Quota:
    """How many runs a caller may start in an hour."""

    per_hour: int | None
    """The runs allowed in an hour, or None if there is no quota."""
    used: int
    """The runs started in the current hour."""
    remaining: int | None
    """The runs left in the current hour, or None if there is no quota."""
    reset_at_ms: int
    """When the count starts again, in milliseconds since 1970."""


def read_languages(answer: Json) -> list[LanguageInfo]:
    return [
        LanguageInfo(
            name=item["name"],
            version=item["version"],
            aliases=tuple(item["aliases"]),
            extensions=tuple(item["extensions"]),
            limits={name: item["limits"].get(key) for name, key in JSON_NAMES.items()},
        )
        for item in answer["languages"]
    ]


def read_quota(answer: Json) -> Quota:
    return Quota(
        per_hour=answer["requestsPerHour"],
        used=answer["used"],
        remaining=answer["remaining"],
        reset_at_ms=answer["resetAt"],
    )
