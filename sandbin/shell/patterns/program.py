"""Compiles a pattern's syntax tree into the steps of an NFA."""

from collections.abc import Callable
from typing import NamedTuple

from sandbin.shell.patterns.nodes import (
    Assertion,
    Chain,
    Choice,
    Group,
    Literal,
    Node,
    OneOf,
    Repeat,
)
from sandbin.shell.patterns.parser import too_complex

_MAX_NODES = 20_000


class Consume(NamedTuple):
    """A step that consumes one character if it passes `test`."""

    test: Callable[[str], bool]


class Split(NamedTuple):
    """A step that branches to other steps without consuming a character."""

    targets: list[int]  # in order of preference


class Save(NamedTuple):
    """A step that records the position where a capture group starts or ends."""

    slot: int


Program = list[Consume | Split | Save | Assertion]  # running past the last step is a match


def _in_any_case(test: Callable[[str], bool]) -> Callable[[str], bool]:
    """Return a case-insensitive version of `test`.

    ASCII and non-ASCII letters never match each other, so a database search for the pattern's
    literals can fold case in the same way.
    """
    return lambda c: any(
        test(form)
        for form in (c, c.lower(), c.upper(), c.upper().lower())
        if len(form) == 1 and form.isascii() == c.isascii()
    )


class _Builder:
    def __init__(self, any_case: bool) -> None:
        self.steps: Program = []
        self._any_case = any_case
        self._nodes = 0

    def _fork(self, *targets: int) -> Split:
        self.steps.append(fork := Split(list(targets)))
        return fork

    def add(self, node: Node) -> None:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise too_complex()
        if isinstance(node, Literal | OneOf):
            test = node.character.__eq__ if isinstance(node, Literal) else node.test
            matches = _in_any_case(test) if self._any_case else test
            negated = isinstance(node, OneOf) and node.negated
            self.steps.append(Consume((lambda c: not matches(c)) if negated else matches))
        elif isinstance(node, Assertion):
            self.steps.append(node)
        elif isinstance(node, Chain):
            for item in node.items:
                self.add(item)
        elif isinstance(node, Group):
            self.steps.append(Save(2 * node.number))
            self.add(node.item)
            self.steps.append(Save(2 * node.number + 1))
        elif isinstance(node, Choice):
            self._add_choice(node)
        else:
            self._add_repeat(node)

    def _add_choice(self, choice: Choice) -> None:
        entrance, exits = self._fork(), []
        for option in choice.options:
            entrance.targets.append(len(self.steps))
            self.add(option)
            exits.append(self._fork())
        for fork in exits:
            fork.targets.append(len(self.steps))

    def _add_repeat(self, repeat: Repeat) -> None:
        for _ in range(repeat.least):
            self.add(repeat.item)
        start, exits = len(self.steps), []
        for _ in range(1 if repeat.most is None else repeat.most - repeat.least):
            exits.append(self._fork(len(self.steps) + 1))
            self.add(repeat.item)
        if repeat.most is None:
            self._fork(start)
        for fork in exits:
            fork.targets.insert(0 if repeat.is_lazy else 1, len(self.steps))


def compile_program(node: Node, *, any_case: bool) -> Program:
    builder = _Builder(any_case)
    builder.add(node)
    return builder.steps
