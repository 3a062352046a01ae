"""Connects a run to this process's standard streams."""

import asyncio
import concurrent.futures
import contextlib
import json
import os
import select
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol

from sandbin._errors import SandbinError
from sandbin._units import format_bytes
from sandbin.cli.support.actions import escape_unprintable
from sandbin.model.events import (
    CaseFinished,
    Chunk,
    CommandResult,
    Event,
    Finished,
    OutputEncoding,
    Queued,
    Result,
    to_bytes,
)
from sandbin.model.wire import result_to_json

_READ_BYTES = 65536


class Stream(Protocol):
    async def send(self, data: bytes) -> None: ...
    def close_stdin(self) -> None: ...
    def cancel(self) -> None: ...
    def __aiter__(self) -> AsyncIterator[Event]: ...


def _forward_input(
    fd: int, stream: Stream, loop: asyncio.AbstractEventLoop, failures: list[SandbinError]
) -> None:
    """Forwards input from `fd` to the run.

    It runs on a thread, since a file or a shared terminal cannot be made non-blocking.
    """
    with contextlib.suppress(RuntimeError, concurrent.futures.CancelledError):  # the run is over
        try:
            while select.select([fd], [], []) and (data := os.read(fd, _READ_BYTES)):
                with contextlib.closing(sending := stream.send(data)):
                    asyncio.run_coroutine_threadsafe(sending, loop).result()
        except SandbinError as error:
            failures.append(error)
            loop.call_soon_threadsafe(stream.cancel)
            return
        except OSError:
            pass  # treat unreadable input as the end of input
        loop.call_soon_threadsafe(stream.close_stdin)


def _write(name: str, text: str, encoding: OutputEncoding = "utf8") -> None:
    output = (sys.stdout if name == "stdout" else sys.stderr).buffer
    output.write(to_bytes(text, encoding))
    output.flush()


def summary(result: Result) -> str:
    times = f"{result.duration_ms:.1f} ms, {result.cpu_ms:.1f} ms CPU"
    figures = f"{times}, {format_bytes(result.peak_bytes)}"
    parts = [f"{result.verdict} ({figures})" if result.duration_ms else result.verdict]
    if result.verdict != "ok" or result.cases or result.limited_by != "cgroup":
        parts.append(result.message)
    lines = [": ".join(parts)]
    for group in result.groups or ():
        most = "" if group.max_score is None else f" of {group.max_score:g}"
        score = "" if group.score is None else f", {group.score:g}{most}"
        how = "passed" if group.passed else "FAILED"
        lines.append(f"group {escape_unprintable(group.name)}: {how}{score}")
    lines += [f"warning: {text}" for text in result.warnings if text not in lines[0]]
    if isinstance(result, CommandResult):
        lines[0] += "" if result.commit is None else f" [commit {result.commit}]"
        lines += [f"denied {d.host}:{d.port} ({d.reason})" for d in result.denied]
        lines += [f"not committed: {path!a}" for path in result.skipped]
    return "".join(f"sandbin: {line}\n" for line in lines)


async def follow(
    stream: Stream,
    input_fd: int | None,
    *,
    as_json: bool,
    encoding: OutputEncoding,
    cancels: bool = True,
    warn: Callable[[], None] | None = None,
    case_names: Sequence[str] = (),
) -> Result:
    """Forwards input to a run, prints its events, and returns its result.

    Ctrl+C cancels the run, and a second one exits at once. If `warn` is given, one more Ctrl+C
    comes before those two, and calls it. If `cancels` is false, Ctrl+C only exits.
    """
    loop = asyncio.get_running_loop()
    failures: list[SandbinError] = []

    def interrupt() -> None:
        loop.remove_signal_handler(signal.SIGINT)
        stream.cancel()

    def warn_first() -> None:
        loop.add_signal_handler(signal.SIGINT, interrupt)
        (warn or interrupt)()

    with contextlib.suppress(NotImplementedError):
        if cancels:
            loop.add_signal_handler(signal.SIGINT, warn_first)
            if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
                loop.add_signal_handler(signal.SIGHUP, stream.cancel)
            loop.add_signal_handler(signal.SIGTERM, stream.cancel)
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # in the background, a read fails instead
    if input_fd is not None:
        arguments = (input_fd, stream, loop, failures)
        threading.Thread(target=_forward_input, args=arguments, daemon=True).start()

    mid_line = saw_stderr = False
    async for event in stream:
        if isinstance(event, Finished):
            result = event.result
        elif isinstance(event, Queued) and not as_json:
            _write("stderr", f"sandbin: queued, with {event.position} ahead\n")
        elif isinstance(event, CaseFinished) and not as_json and event.case.verdict != "skipped":
            case = event.case
            how = (
                f"passed ({case.duration_ms:.1f} ms)" if case.passed else f"FAILED: {case.message}"
            )
            name = case_names[case.index] if case_names else case.name
            name = f" [{escape_unprintable(name)}]" if name else ""
            _write("stdout", f"case {case.index}: {how}{name}\n")
            if case.verdict == "error" and encoding == "utf8":
                _write("stderr", "".join(f"  {line}\n" for line in case.stderr.splitlines()[-5:]))
        elif isinstance(event, Chunk) and not as_json:
            try:
                _write(event.stream, event.text, encoding)
            except BrokenPipeError:
                if cancels:
                    stream.cancel()
                raise
            saw_stderr |= event.stream == "stderr"
            if event.stream == "stderr" or os.path.sameopenfile(1, 2):
                mid_line = not event.text.endswith("\n")
    if failures:
        raise failures[0]
    if as_json:
        _write(
            "stdout",
            json.dumps(result_to_json(result), ensure_ascii=False)
            .encode(errors="backslashreplace")
            .decode()
            + "\n",
        )
    else:
        # Print stderr that was not streamed: a compiler's output, or the cause of a failure.
        unseen = "" if saw_stderr else result.stderr_bytes.decode(errors="replace")
        mid_line = not unseen.endswith("\n") if unseen else mid_line
        _write("stderr", unseen + "\n" * mid_line + summary(result))
    return result
