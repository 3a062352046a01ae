"""Builds blocking classes from async ones. Each call runs on a thread's event loop and waits."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from sandbin._loop_thread import LoopThread

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")
Outer = TypeVar("Outer", bound="Handle[Any]")


class Handle(Generic[Inner]):
    _inner: Inner
    _loop_thread: LoopThread
    _owner: object  # kept alive, because collecting it would stop the thread

    @classmethod
    def _around(cls, inner: Inner, loop_thread: LoopThread, owner: object) -> Self:
        handle = cls.__new__(cls)
        handle._inner, handle._loop_thread, handle._owner = inner, loop_thread, owner
        return handle

    def __repr__(self) -> str:
        return repr(self._inner)


def sync_method(
    method: Callable[Concatenate[Inner, P], Awaitable[T]],
) -> Callable[Concatenate[Handle[Inner], P], T]:
    """Wrap an async method as a blocking one with the same signature and docstring."""

    @functools.wraps(method)
    def call(self: Handle[Inner], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop_thread.wait(lambda: method(self._inner, *args, **kwargs))

    return call


def sync_factory(
    kind: Callable[[], type[Outer]], method: Callable[Concatenate[Inner, P], Awaitable[Any]]
) -> Callable[Concatenate[Handle[Inner], P], Outer]:
    """Like `sync_method`, but also wrap the returned async object in the class `kind()`."""

    @functools.wraps(method)
    def call(self: Handle[Inner], /, *args: P.args, **kwargs: P.kwargs) -> Outer:
        inner = self._loop_thread.wait(lambda: method(self._inner, *args, **kwargs))
        return kind()._around(inner, self._loop_thread, self._owner)

    return call
