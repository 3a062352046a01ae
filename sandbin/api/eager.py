"""Runs a coroutine until it first suspends, and creates a task only if it does.

An overloaded server refuses most requests before they suspend. With no task for each refusal, it
has more time left for the runs that it accepted.
"""

from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

T = TypeVar("T")


class _Resumed(Coroutine[Any, Any, T]):
    """A coroutine that has already suspended once. Its task's first step repeats that."""

    def __init__(self, work: Coroutine[Any, Any, T], awaited: object) -> None:
        self._work = work
        self._unreported = [awaited]

    def send(self, value: Any) -> Any:
        return self._unreported.pop() if self._unreported else self._work.send(value)

    def throw(self, *error: Any) -> Any:
        self._unreported.clear()
        return self._work.throw(*error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, None, T]:
        raise TypeError("give this to a task")


def eagerly(work: Coroutine[Any, Any, T]) -> T | Coroutine[Any, Any, T]:
    """Returns the result of `work` if it never suspends, or else the rest of it, for a task.

    Until it first suspends, `work` runs outside any task, so it cannot use `asyncio.timeout`.
    """
    try:
        return _Resumed(work, work.send(None))
    except StopIteration as end:
        value: T = end.value
        return value
