"""Matches patterns with a lazy DFA, whose states are built only when the text reaches them."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

from sandbin.shell.errors import ShellError, TimeBudget
from sandbin.shell.patterns import nodes
from sandbin.shell.patterns.nodes import Assertion, Node, kind_of
from sandbin.shell.patterns.parser import read_glob
from sandbin.shell.patterns.program import Consume, Program, Save, Split, compile_program

_MAX_REMEMBERED = 200_000  # program steps cached across all of an automaton's states
_MAX_TRIED = 1_000_000
_STRIDE = 1 << 16  # characters between deadline checks


class _State(dict[str, "_State"]):
    """A DFA state. It maps a character, or "" for the end of the text, to the next state."""

    __slots__ = ("_automaton", "before", "matched", "steps")

    def __init__(self, automaton: "_Automaton", *key: Any) -> None:
        self._automaton = automaton
        self.steps: frozenset[int] = key[0]
        self.before: str = key[1]
        self.matched: bool = key[2]  # a match ended just before the character that led here

    def __missing__(self, character: str) -> "_State":
        following = self[character] = self._automaton.follow(self, character)
        return following


class _Automaton:
    def __init__(self, program: Program, deadline: TimeBudget, *, searches: bool) -> None:
        """With `searches`, a match may start anywhere, and the first match fixes the state."""
        self._program = program
        self._deadline = deadline
        self._searches = searches
        self._states: dict[tuple[frozenset[int], str, bool], _State] = {}
        self._remembered = 0
        self.starts = {
            kind: self._state(frozenset([0]), kind, False) for kind in ("edge", "word", "other")
        }

    def _state(self, *key: Any) -> _State:
        if key not in self._states:
            self._states[key] = _State(self, *key)
        return self._states[key]

    def follow(self, state: _State, character: str) -> _State:
        self._deadline.check()
        self._remembered += len(state.steps) + 1
        if self._remembered > _MAX_REMEMBERED:
            for known in (*self._states.values(), *self.starts.values()):
                known.clear()
            self._states, self._remembered = {}, 0
        if self._searches and state.matched:
            return state
        after, end = kind_of(character), len(self._program)
        ahead, seen, taken = list(state.steps), set(), {0} if self._searches else set()
        while ahead:
            if (at := ahead.pop()) in seen:
                continue
            seen.add(at)
            if at == end:
                continue
            if isinstance(step := self._program[at], Consume):
                if character and step.test(character):
                    taken.add(at + 1)
            elif isinstance(step, Split):
                ahead += step.targets
            elif isinstance(step, Save) or step.test(state.before, after):
                ahead.append(at + 1)
        return self._state(frozenset(taken), after, end in seen)


class Pattern:
    def __init__(
        self, node: Node, deadline: TimeBudget, *, any_case: bool = False, longest: bool = True
    ) -> None:
        """Without `longest`, earlier choices win and repeats can be lazy, as in Perl."""
        self._deadline = deadline
        self._longest = longest
        self.any_case = any_case
        self._plain = None if any_case else nodes.plain_text(node)
        self.needles = nodes.needles(node)
        self._program = compile_program(node, any_case=any_case)
        self._searcher = _Automaton(self._program, deadline, searches=True).starts["edge"]
        self._measurers = _Automaton(self._program, deadline, searches=False).starts

    def is_in(self, text: str) -> bool:
        if self._plain is not None:
            return self._plain in text
        state = self._searcher
        for start in range(0, len(text), _STRIDE):
            self._deadline.check()
            state = functools.reduce(operator.getitem, text[start : start + _STRIDE], state)
        return state[""].matched

    def _longest_from(self, text: str, start: int) -> int | None:
        state, end = self._measurers[kind_of(text[start - 1 : start] if start else "")], None
        for at in range(start, len(text) + 1):
            state = state[text[at : at + 1]]
            if state.matched:
                end = at
            if not state.steps:
                break
            if not at % _STRIDE:
                self._deadline.check()
        return end

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the (start, end) of each match, from the left.

        An empty match directly after another match is skipped.
        """
        start, last_end = 0 if self.is_in(text) else len(text) + 1, -1
        while 0 <= start <= len(text):
            self._deadline.check()
            end: int | None
            if self._plain is None:
                end = self._longest_from(text, start)
                if end is not None and not self._longest:
                    end = next(self._matches(text, start, end))[0]
            elif (start := text.find(self._plain, start)) < 0:
                return
            else:
                end = start + len(self._plain)
            if end is not None and end != last_end:
                yield start, end
                last_end = end
            start = max(start + 1, end or 0)

    def groups(self, text: str, start: int, end: int) -> dict[int, str]:
        """Return the capture groups of a match that `spans` found."""
        marks = next((marks for at, marks in self._matches(text, start, end) if at == end), {})
        return {n // 2: text[marks[n - 1] : marks[n]] for n in marks if n % 2}

    def _matches(self, text: str, start: int, end: int) -> Iterator[tuple[int, dict[int, int]]]:
        """Yield where each match from `start` ends, and its groups' edges, in order of preference.

        No step is tried twice at the same position.
        """
        ahead: list[tuple[int, int, dict[int, int]]] = [(0, start, {})]
        tried: set[tuple[int, int]] = set()
        while ahead:
            index, at, marks = ahead.pop()
            if index == len(self._program):
                yield at, marks
            elif (index, at) not in tried:
                tried.add((index, at))
                if len(tried) > _MAX_TRIED:
                    raise ShellError(
                        "the match is too long to take apart", "match less, or in sed use &"
                    )
                self._deadline.check()
                if isinstance(step := self._program[index], Split):
                    ahead += [(target, at, marks) for target in reversed(step.targets)]
                elif isinstance(step, Save):
                    ahead.append(
                        (index + 1, at, marks | {step.slot: at} if step.slot < 20 else marks)
                    )
                elif isinstance(step, Assertion):
                    if step.test(kind_of(text[at - 1] if at else ""), kind_of(text[at : at + 1])):
                        ahead.append((index + 1, at, marks))
                elif at < end and step.test(text[at]):
                    ahead.append((index + 1, at + 1, marks))


def glob(text: str, deadline: TimeBudget, *, any_case: bool = False) -> Pattern:
    return Pattern(read_glob(text), deadline, any_case=any_case)
