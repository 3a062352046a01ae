"""Flags and output helpers shared by the actions of `sandbin workspace` and `sandbin agent`."""

import argparse
import json
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from sandbin._errors import BadRequest
from sandbin._settings import FIELDS, parse_named, parse_words
from sandbin.model.schema import to_json

Act = Callable[[Any, argparse.Namespace], Awaitable[int | None]]  # Any: workspaces or agents


class Actions:
    def __init__(
        self, parser: argparse.ArgumentParser, add_place: Callable[[argparse.ArgumentParser], None]
    ) -> None:
        self._add_place = add_place
        self._parsers = parser.add_subparsers(metavar="ACTION", required=True)

    def group(self, name: str, purpose: str) -> "Actions":
        return Actions(
            self._parsers.add_parser(name, help=purpose, description=purpose), self._add_place
        )

    def add(
        self, usage: str, purpose: str, act: Act, *, lists: bool = False
    ) -> Callable[..., object]:
        """Adds an action, and returns its parser's `add_argument`.

        `usage` is the action's name followed by its arguments. Those in brackets are optional.
        """
        name, *places = usage.split()
        parser = self._parsers.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False
        )
        parser.set_defaults(act=act)
        for place in places:
            word = place.strip("[]")
            if word == "COMMAND":
                parser.add_argument("words", nargs="*", metavar="-- COMMAND")
            else:
                parser.add_argument(
                    word.lower(), metavar=word, nargs="?" if place != word else None
                )
        if lists:
            parser.add_argument("--json", action="store_true", help="print JSON")
        self._add_place(parser)
        return parser.add_argument


def _json(flag: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{flag} is not JSON: {error}") from None


def read_words_or_json(flag: str, text: str | None) -> Any:
    if text is None:
        return None
    return _json(flag, text) if text.lstrip()[:1] in ("[", "{") else list(parse_words(text))


def read_table(flag: str, text: str | None) -> Any:
    if text is None:
        return None
    if text.lstrip().startswith("{"):
        return _json(flag, text)
    return parse_named(flag, text, FIELDS["limits"].metadata["parse"])


def add_policy(add: Callable[..., object]) -> None:
    add("--policy", help="deny-all, allow-all, services and domains with commas between, or JSON")


def print_json(value: object) -> None:
    print(json.dumps(value, default=to_json, indent=2))


def escape_unprintable(text: str, keep: str = "") -> str:
    """Escapes unprintable characters, so that text from a guest cannot control the terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def print_rows(
    arguments: argparse.Namespace, values: object, rows: Iterable[Sequence[object]]
) -> None:
    if arguments.json:
        print_json(values)
        return
    table = [[escape_unprintable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]).rstrip())


def when(ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(ms / 1000))


def say(text: str) -> None:
    print(f"sandbin: {text}", file=sys.stderr)
