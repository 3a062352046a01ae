"""The engine as a library. It lives on a thread of its own, so any thread or loop may call it."""

import asyncio
import atexit
import contextlib
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from sandbin._errors import SandbinError, SettingError
from sandbin._settings import ENGINE_NAMES, Settings, load_settings, suggest
from sandbin.engine.request import RunRequest, check_switch, check_text
from sandbin.model.events import Event, Finished, Result
from sandbin.model.wire import Json
from sandbin.submission.options import RunOptions, to_fields
from sandbin.submission.reader import RequestLimits, read_request

if TYPE_CHECKING:
    from sandbin.engine.run import Run

T = TypeVar("T")


class Runner:
    """An engine with its own settings and pool. `run` and `stream` use a shared one."""

    def __init__(self, *, config: str | os.PathLike[str] | None = None, **settings: object) -> None:
        for name in settings:
            if name not in ENGINE_NAMES:
                raise SettingError(
                    f"{name} is not a setting of a Runner{suggest(name, ENGINE_NAMES)}"
                )
        loaded = load_settings(settings, config=os.fspath(config) if config else None)
        self._start(loaded, owns_process=False)

    def _start(self, settings: Settings, *, owns_process: bool) -> None:
        from sandbin.engine.engine import Engine  # not at import: it needs the native helper

        self._pid = os.getpid()
        self._open = True
        self._lock = threading.RLock()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="sandbin", daemon=True)
        self._thread.start()
        try:
            self._engine = self._wait(
                Engine.open(settings, owns_process=owns_process, lazy=owns_process)
            )
        except BaseException:
            self._stop_thread()
            raise
        atexit.register(self.close)

    def run(self, language: str, code: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Runs a program to its end. Its stdin closes after `stdin`."""
        request = self._request(to_fields(language, code, options), wait=True)
        results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        handle = _Handle(self, lambda e: results.put(e.result) if type(e) is Finished else None)
        handle.begin(request)
        try:
            return results.get()
        except BaseException:
            handle.cancel()
            raise

    def stream(
        self,
        language: str,
        code: str | None = None,
        *,
        close_stdin: bool = True,
        **options: Unpack[RunOptions],
    ) -> "RunStream":
        """Starts a program and yields its events. Call it with an event loop running."""
        closing = {"closeStdin": check_switch("close_stdin", close_stdin)}
        return RunStream(
            self, self._request(to_fields(language, code, options) | closing, wait=False)
        )

    def close(self) -> None:
        """Ends the runs in progress as `killed`, and frees all that the runner holds."""
        with self._lock:
            if not self._open or self._pid != os.getpid():
                return
            self._open = False
        atexit.unregister(self.close)
        self._wait(self._engine.close())
        self._stop_thread()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, fields: Json, *, wait: bool) -> RunRequest:
        return read_request(fields, self._engine.catalog, RequestLimits(), wait=wait)

    def _post(self, callback: Callable[[], object]) -> bool:
        if self._pid != os.getpid():
            raise SandbinError("this Runner was made before a fork; make a new one in the child")
        with self._lock:
            if self._open:
                self._loop.call_soon_threadsafe(callback)
            return self._open

    def _wait(self, work: Coroutine[None, None, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _stop_thread(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class CommandRunner(Runner):
    """For sandbin's own commands, which have read their settings and own their process."""

    def __init__(self, settings: Settings) -> None:
        self._start(settings, owns_process=True)


def _as_bytes(data: str | bytes) -> bytes:
    return data if isinstance(data, bytes) else check_text("stdin", data).encode()


class _Handle:
    """Reaches a run on the engine's thread. Calls arrive there in the order that they were made."""

    def __init__(self, runner: Runner, emit: Callable[[Event], None]) -> None:
        self._runner = runner
        self._emit = emit
        self._run: Run

    def begin(self, request: RunRequest) -> None:
        def begin() -> None:
            self._run = self._runner._engine.create(request, self._emit)
            self._run.start()

        if not self._runner._post(begin):
            raise SandbinError("this Runner is closed")

    def post(self, action: Callable[["Run"], object]) -> bool:
        return self._runner._post(lambda: action(self._run))

    def cancel(self) -> None:
        self.post(lambda run: run.cancel())


class RunStream:
    """A run in progress. Its last event is Finished. Leaving it early cancels the run."""

    def __init__(self, runner: Runner, request: RunRequest) -> None:
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise SandbinError("stream is for `async for`; outside async code, use run") from None
        self._events: asyncio.Queue[Event] = asyncio.Queue()  # bounded by the run's own limits
        self._finished = False
        self._handle = _Handle(runner, lambda event: self._call(self._events.put_nowait, event))
        self._handle.begin(request)

    def _call(self, callback: Callable[[T], object], value: T) -> None:
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            self._loop.call_soon_threadsafe(callback, value)

    async def send(self, data: str | bytes) -> None:
        """Writes to the program's stdin, and waits if the program is far behind in reading it."""
        payload = _as_bytes(data)
        accepted = asyncio.Event()

        def write(run: "Run") -> None:
            run.stdin.write(payload)
            run.stdin.when_room(lambda: self._call(asyncio.Event.set, accepted))

        if self._handle.post(write):
            await accepted.wait()

    def close_stdin(self) -> None:
        self._handle.post(lambda run: run.stdin.close())

    def cancel(self) -> None:
        """The run then finishes as `killed`."""
        self._handle.cancel()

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
    """Runs a program in a sandbox, to its end. Its stdin closes after `stdin`."""
    return _shared_runner().run(language, code, **options)


def stream(
    language: str,
    code: str | None = None,
    *,
    close_stdin: bool = True,
    **options: Unpack[RunOptions],
) -> RunStream:
    """Starts a program in a sandbox: `async for event in sandbin.stream("python", code)`."""
    return _shared_runner().stream(language, code, close_stdin=close_stdin, **options)
