"""Runs a coroutine until it first suspends, and creates a task only if it does.

Outside a cluster, the handlers that use this never suspend, so they need no task.
"""

import asyncio
from collections.abc import Coroutine, Generator
from typing import Any, Generic, TypeVar

from sandbin.http.messages import Response

T = TypeVar("T")


class _Rest(Generic[T]):
    """An awaitable that resumes a coroutine which has already suspended once."""

    def __init__(self, work: Coroutine[Any, Any, T], awaited: object) -> None:
        self._work = work
        self._awaited = awaited

    def __await__(self) -> Generator[object, None, T]:
        awaited = self._awaited
        try:
            while True:
                try:
                    yield awaited
                except BaseException as error:
                    awaited = self._work.throw(error)
                else:
                    awaited = self._work.send(None)
        except StopIteration as end:
            value: T = end.value
            return value


async def _finish(rest: _Rest[T]) -> T:
    return await rest


def eagerly(work: Coroutine[Any, Any, T]) -> T | asyncio.Task[T]:
    """Returns the result of `work` if it never suspends, or else a task that finishes it.

    Until it first suspends, `work` runs outside any task, so it cannot use `asyncio.timeout`.
    """
    try:
        awaited = work.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    return asyncio.create_task(_finish(_Rest(work, awaited)))


def flattened(task: asyncio.Task[Response | asyncio.Future[Response]]) -> asyncio.Future[Response]:
    """Returns one future for a task whose result is a response or a future of a response.

    The server cancels it when the client hangs up, which also cancels the inner future.
    """
    answer: asyncio.Future[Response] = task.get_loop().create_future()

    def pass_on(done: asyncio.Future[Any]) -> None:
        if done.cancelled():
            answer.cancel()
        elif not (error := done.exception()) and isinstance(later := done.result(), asyncio.Future):
            later.add_done_callback(pass_on)
            answer.add_done_callback(lambda _: later.cancel())
        elif not answer.done():
            answer.set_exception(error) if error else answer.set_result(done.result())

    task.add_done_callback(pass_on)
    return answer
