"""What a server says about itself and its caller."""

from collections.abc import Mapping
from dataclasses import dataclass

from sandbin.model.limits import JSON_NAMES
from sandbin.model.wire import Json


@dataclass(frozen=True, kw_only=True, slots=True)
class LanguageInfo:
    name: str
    version: str | None
    aliases: tuple[str, ...]
    extensions: tuple[str, ...]
    limits: Mapping[str, int | None]  # its defaults


@dataclass(frozen=True, kw_only=True, slots=True)
class Quota:
    """`per_hour` and `remaining` are None where there is no quota."""

    per_hour: int | None
    used: int
    remaining: int | None
    reset_at_ms: int  # since the epoch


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
