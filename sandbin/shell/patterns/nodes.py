"""The syntax tree of a pattern."""

from collections.abc import Callable, Iterator
from typing import NamedTuple


class Literal(NamedTuple):
    character: str


class OneOf(NamedTuple):
    test: Callable[[str], bool]
    negated: bool = False


class Assertion(NamedTuple):
    """A zero-width assertion on the kinds of the characters on each side: edge, word or other."""

    test: Callable[[str, str], bool]


class Chain(NamedTuple):
    items: list["Node"]


class Choice(NamedTuple):
    options: list["Node"]


class Repeat(NamedTuple):
    item: "Node"
    least: int
    most: int | None
    is_lazy: bool = False


class Group(NamedTuple):
    number: int
    item: "Node"


Node = Literal | OneOf | Assertion | Chain | Choice | Repeat | Group


def is_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def kind_of(character: str) -> str:
    return "word" if is_word(character) else "other" if character else "edge"


ANY = OneOf(bool)
START = Assertion(lambda before, _: before == "edge")
END = Assertion(lambda _, after: after == "edge")


def exactly(text: str) -> Chain:
    return Chain([Literal(character) for character in text])


def whole(node: Node) -> Node:
    return Chain([START, node, END])


def as_word(node: Node) -> Node:
    return Chain(
        [
            Assertion(lambda before, _: before != "word"),
            node,
            Assertion(lambda _, after: after != "word"),
        ]
    )


def _flat(node: Node) -> Iterator[Node]:
    if isinstance(node, Chain):
        for item in node.items:
            yield from _flat(item)
    elif isinstance(node, Group):
        yield from _flat(node.item)
    else:
        yield node


def plain_text(node: Node) -> str | None:
    """Return the pattern's text if the pattern is a plain literal, or else None."""
    items = list(_flat(node))
    characters = [item.character for item in items if isinstance(item, Literal)]
    return "".join(characters) if len(characters) == len(items) else None


def needles(node: Node) -> list[str]:
    """Return literals of which every match contains one, or an empty list if none are known."""
    candidates: list[list[str]] = []
    run: list[str] = []
    for item in (*_flat(node), ANY):
        if isinstance(item, Literal):
            run.append(item.character)
        elif not isinstance(item, Assertion):
            candidates += [["".join(run)]] if run else []
            run = []
        if isinstance(item, Repeat) and item.least:
            candidates.append(needles(item.item))
        elif isinstance(item, Choice) and all(each := list(map(needles, item.options))):
            candidates.append([needle for option in each for needle in option])
    return max(candidates, key=lambda texts: min(map(len, texts), default=0), default=[])
