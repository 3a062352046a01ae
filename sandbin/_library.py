"""Runs programs in this process, with no server.

The engine has its own thread, so any thread or event loop may call it.
"""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Self, Unpack

from sandbin._errors import SandbinError, SettingError
from sandbin._loop_thread import Closed, LoopThread
from sandbin._settings import ENGINE_NAMES, RunnerKeywords, Settings, load_settings, suggest
from sandbin.engine.request import RunRequest
from sandbin.model.events import Event, Finished, Result
from sandbin.model.values import check_switch, check_text
from sandbin.model.wire import Json
from sandbin.submission.options import RunOptions, to_fields
from sandbin.submission.programs import RequestLimits
from sandbin.submission.reader import read_request
from sandbin.workspace.on_demand import StoresOnDemand

if TYPE_CHECKING:
    from sandbin.engine.run import Run


class Runner:
    """Runs programs on this machine, with its own settings and pool of sandboxes.

    `sandbin.run` and `sandbin.stream` share a default runner. Create your own to change settings,
    and close it or use it in a `with` block. Threads may share one.

    Args:
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.
        **settings: The keys of `RunnerKeywords`. They override SANDBIN_* variables and the file.

    Raises:
        SettingError: A setting is unknown or invalid.
        HostError: This host cannot provide a protection that sandbin needs.
    """

    def __init__(
        self, *, config: str | os.PathLike[str] | None = None, **settings: Unpack[RunnerKeywords]
    ) -> None:
        for name in settings:
            if name not in ENGINE_NAMES:
                raise SettingError(
                    f"{name} is not a setting of a Runner{suggest(name, ENGINE_NAMES)}"
                )
        loaded = load_settings(settings, config=os.fspath(config) if config else None)
        self._start(loaded, owns_process=False)

    def _start(self, settings: Settings, *, owns_process: bool) -> None:
        from sandbin.engine.engine import Engine  # imported late: it needs the native helper

        async def open_engine() -> None:
            self._engine = await Engine.open(settings, owns_process=owns_process, lazy=owns_process)
            self._engine.images = self._engine.problems = StoresOnDemand(settings, self._engine)
            opened.push_async_callback(self._engine.close)

        opened = contextlib.AsyncExitStack()
        self._loop_thread = LoopThread("Runner", opened.aclose)
        try:
            self._loop_thread.wait(open_engine)
        except BaseException:
            self._loop_thread.stop()
            raise
        atexit.register(self.close)

    def run(self, language: str, code: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Run a program in a sandbox and wait for it to end. Its stdin closes after `stdin`.

        Args:
            language: The language's name or alias, such as "python".
            code: The source. Leave it out if `files` has the language's main source file.
            **options: `stdin`, `limits`, `files`, `cases` and the other keys of `RunOptions`.

        Returns:
            The result. A crash or a timeout is reported as its `verdict`, not raised.

        Raises:
            BadRequest: The language is unknown, or an option is invalid.
            SandbinError: The runner is closed, or was created before a fork.
        """
        request = self._request(to_fields(language, code, options), wait=True)
        return self._loop_thread.wait(lambda: self._engine.run(request))

    def stream(
        self,
        language: str,
        code: str | None = None,
        *,
        close_stdin: bool = True,
        **options: Unpack[RunOptions],
    ) -> "RunStream":
        """Start a program in a sandbox and stream its events. Call this from async code.

        Args:
            language: The language's name or alias, such as "python".
            code: The source. Leave it out if `files` has the language's main source file.
            close_stdin: Whether stdin ends after `stdin`. Pass False to `send` more.
            **options: `stdin`, `limits`, `files`, `cases` and the other keys of `RunOptions`.

        Returns:
            The run. Iterate over it with `async for` to get its events.

        Raises:
            BadRequest: The language is unknown, or an option is invalid.
            SandbinError: No event loop is running.
        """
        closing = {"closeStdin": check_switch("close_stdin", close_stdin)}
        engine = self._engine
        request = self._request(to_fields(language, code, options) | closing, wait=False)
        if request.problem:
            request = self._loop_thread.wait(lambda: engine.problems.find(request, engine.catalog))
        return RunStream(self, request)

    def close(self) -> None:
        """End the runs in progress as `killed`, and free the runner's resources."""
        atexit.unregister(self.close)
        self._loop_thread.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, fields: Json, *, wait: bool) -> RunRequest:
        return read_request(fields, self._engine.catalog, RequestLimits(), wait=wait)


class CommandRunner(Runner):
    """The CLI's runner. The CLI has already loaded its settings, and owns the whole process."""

    def __init__(self, settings: Settings) -> None:
        self._start(settings, owns_process=True)


class RunStream:
    """A local run in progress, as returned by `stream`.

    Iterate over it with `async for` to get its events. The last is `Finished`. Leaving the loop
    early cancels the run.
    """

    def __init__(self, runner: Runner, request: RunRequest) -> None:
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise SandbinError("stream is for `async for`; outside async code, use run") from None
        self._events: asyncio.Queue[Event] = asyncio.Queue()  # bounded by the run's own limits
        self._finished = False
        self._loop_thread = runner._loop_thread
        self._run: Run

        async def run() -> None:
            self._run = runner._engine.create(request, self._emit)
            self._run.start()
            self._emit(Finished(await self._run.result()))

        self._loop_thread.submit(run)

    def _emit(self, event: Event) -> None:
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    def _post(self, action: Callable[[], object]) -> None:
        """Calls `action` on the engine's thread. Calls keep the order that they were made in."""

        async def act() -> None:
            action()

        with contextlib.suppress(Closed):
            self._loop_thread.submit(act)

    async def send(self, data: str | bytes) -> None:
        """Write to the program's stdin. This waits if the program is far behind in reading.

        Args:
            data: Bytes, or text to send as UTF-8.
        """
        payload = data if isinstance(data, bytes) else check_text("stdin", data).encode()

        async def write() -> None:
            self._run.stdin.write(payload)
            self._run.stdin.when_room((room := asyncio.Event()).set)
            await room.wait()

        with contextlib.suppress(Closed):
            await asyncio.wrap_future(self._loop_thread.submit(write))

    def close_stdin(self) -> None:
        """Close the program's stdin, so that it reads end-of-file."""
        self._post(lambda: self._run.stdin.close())

    def cancel(self) -> None:
        """Stop the program. The run then finishes with the verdict `killed`."""
        self._post(lambda: self._run.cancel())

    async def __aiter__(self) -> AsyncIterator[Event]:
        try:
            while not self._finished:
                event = await self._events.get()
                self._finished = type(event) is Finished
                yield event
        finally:
            if not self._finished:
                self.cancel()


_shared: Runner | None = None
_shared_lock = threading.Lock()


def _forget_shared() -> None:
    global _shared, _shared_lock
    _shared, _shared_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_shared)


def _shared_runner() -> Runner:
    global _shared
    with _shared_lock:
        _shared = _shared or Runner()
        return _shared


def run(language: str, code: str | None = None, **options: Unpack[RunOptions]) -> Result:
    """Run a program in a sandbox and wait for it to end. Its stdin closes after `stdin`.

    Args:
        language: The language's name or alias, such as "python".
        code: The source. Leave it out if `files` has the language's main source file.
        **options: `stdin`, `limits`, `files`, `cases` and the other keys of `RunOptions`.

    Returns:
        The result. A crash or a timeout is reported as its `verdict`, not raised.

    Raises:
        BadRequest: The language is unknown, or an option is invalid.
        HostError: This host cannot provide a protection that sandbin needs.
    """
    return _shared_runner().run(language, code, **options)


def stream(
    language: str,
    code: str | None = None,
    *,
    close_stdin: bool = True,
    **options: Unpack[RunOptions],
) -> RunStream:
    """Start a program in a sandbox and stream its events. Call this from async code.

    Args:
        language: The language's name or alias, such as "python".
        code: The source. Leave it out if `files` has the language's main source file.
        close_stdin: Whether stdin ends after `stdin`. Pass False to `send` more.
        **options: `stdin`, `limits`, `files`, `cases` and the other keys of `RunOptions`.

    Returns:
        The run. Iterate over it with `async for` to get its events.

    Raises:
        BadRequest: The language is unknown, or an option is invalid.
        SandbinError: No event loop is running.
    """
    return _shared_runner().stream(language, code, close_stdin=close_stdin, **options)
