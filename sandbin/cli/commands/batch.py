"""sandbin batch"""

import argparse
import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator

import sandbin
from sandbin._errors import BadRequest, SandbinError
from sandbin._settings import ENGINE_NAMES
from sandbin._units import MIB
from sandbin.cli.support.batch_files import Line, Results, Row, read_lines
from sandbin.cli.support.batch_lines import RunLine, in_several_processes, in_this_process, run_line
from sandbin.cli.support.options import add_server, add_settings, read_settings, refuse_local_flags
from sandbin.cli.support.progress import progress
from sandbin.model.events import Result
from sandbin.model.limits import JSON_NAMES, read_limits
from sandbin.model.wire import Json

# Results are written in order, so they queue behind a slow run. _WINDOW_* bound that queue.
_MAX_WARNINGS = 20
_WINDOW_LINES_A_JOB = 64
_MAX_JOBS = 1024
_NAMES = (*ENGINE_NAMES, "processes", "min_processes")
_WINDOW_BYTES = 64 * MIB


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a body of POST /runs on each line; - for stdin"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="for the results; by default, stdout"
    )
    parser.add_argument("--resume", action="store_true", help="go on after the results in --output")
    parser.add_argument("-j", "--jobs", type=int, metavar="N", help="runs at once")
    parser.add_argument("-l", "--language", metavar="LANG", help="for lines that name none")
    parser.add_argument("--image", metavar="NAME", help="for lines that name none")
    parser.add_argument("--problem", metavar="NAME", help="for lines that name none")
    add_server(parser)
    add_settings(parser, _NAMES)


def _defaults(arguments: argparse.Namespace) -> Json:
    return {"language": arguments.language, "image": arguments.image, "problem": arguments.problem}


def _local(arguments: argparse.Namespace) -> contextlib.AbstractAsyncContextManager[RunLine]:
    settings = read_settings(arguments)
    place = in_several_processes if settings.processes > 1 else in_this_process
    return place(settings, _defaults(arguments))


@contextlib.asynccontextmanager
async def _remote(arguments: argparse.Namespace) -> AsyncIterator[RunLine]:
    refuse_local_flags(arguments, _NAMES)
    given = read_limits(read_settings(arguments).limits, "limits")
    limits = {JSON_NAMES[name]: value for name, value in given.items()}

    async def run(fields: Json) -> Result:
        if isinstance(own := fields.get("limits"), dict | None) and not fields.get("problem"):
            fields["limits"] = limits | (own or {})
        result = await client._run_fields({"save": False, **fields})
        if result.reason == "shutdown":
            raise SandbinError("the server is stopping")
        return result

    async with sandbin.AsyncClient(arguments.server, key=arguments.key) as client:
        yield functools.partial(run_line, run, _defaults(arguments))


class _Batch:
    def __init__(self, run: RunLine, results: Results, jobs: int) -> None:
        self._run = run
        self._results = results
        self._free = asyncio.Semaphore(jobs)
        self._window: asyncio.Queue[tuple[Line, asyncio.Task[Row]] | None]
        self._window = asyncio.Queue(max(256, _WINDOW_LINES_A_JOB * jobs))
        self._held_bytes = 0
        self._written = asyncio.Event()

    async def run_all(self, lines: Iterator[Line], *, may_block: bool) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write_in_order())
                while line := await _next_line(lines) if may_block else next(lines, None):
                    while self._held_bytes > _WINDOW_BYTES:
                        self._written.clear()
                        await self._written.wait()
                    await self._free.acquire()
                    await self._window.put((line, tasks.create_task(self._run_line(line))))
                await self._window.put(None)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _write_in_order(self) -> None:
        warned: set[str] = set()  # each is shown once, since most lines are alike
        with progress("batch") as show:
            while waiting := await self._window.get():
                line, row = waiting[0], await waiting[1]
                self._held_bytes -= len(line.data or b"") + len(row.data)
                self._written.set()
                self._results.write(row)
                if row.verdict == "bad_request":
                    _report(line, row.message)
                for warning in row.warnings:
                    if warning not in warned and len(warned) < _MAX_WARNINGS:
                        warned.add(warning)
                        _report(line, f"warning: {warning}")
                show(line.fraction, f"{self._results.tally.total():,} runs")

    async def _run_line(self, line: Line) -> Row:
        try:
            row = await self._run(line)
        finally:
            self._free.release()
        self._held_bytes += len(line.data or b"") + len(row.data)
        return row


def _report(line: Line, message: str) -> None:
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{clear}sandbin: line {line.number}: {message}", file=sys.stderr)


async def _next_line(lines: Iterator[Line]) -> Line | None:
    """Reads the next line on a daemon thread, so that an idle pipe cannot block the exit."""
    future: concurrent.futures.Future[Line | None] = concurrent.futures.Future()

    def read() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(next(lines, None))
            except BadRequest as error:
                future.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(future)


async def _run_batch(
    arguments: argparse.Namespace, lines: Iterator[Line], results: Results
) -> None:
    if task := asyncio.current_task():
        with contextlib.suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    jobs = arguments.jobs or (8 if arguments.server else 2 * len(os.sched_getaffinity(0)))
    async with (_remote if arguments.server else _local)(arguments) as run:
        gc.freeze()
        batch = _Batch(run, results, jobs)
        await batch.run_all(lines, may_block=not os.path.isfile(arguments.file))


def execute(arguments: argparse.Namespace) -> int:
    if arguments.jobs is not None and not 1 <= arguments.jobs <= _MAX_JOBS:
        raise BadRequest(f"--jobs is {arguments.jobs}; it must be from 1 to {_MAX_JOBS}")
    if arguments.resume and not arguments.output:
        raise BadRequest("--resume needs the --output that holds the results so far")
    began, lines, stopped = time.monotonic(), read_lines(arguments.file), ""
    with contextlib.closing(Results(arguments.output, resume=arguments.resume)) as results:
        if arguments.resume:
            results.skip_done(lines)
        try:
            asyncio.run(_run_batch(arguments, lines, results))
        except (KeyboardInterrupt, asyncio.CancelledError):
            stopped = "interrupted"
        except SandbinError as error:
            stopped = str(error)
    tally = results.tally
    counts = "".join(f", {count:,} {verdict}" for verdict, count in tally.most_common())
    print(
        f"sandbin: {tally.total():,} runs in {time.monotonic() - began:.1f} s{counts}",
        file=sys.stderr,
    )
    if stopped:
        raise SandbinError(stopped + ("; add --resume to go on" if arguments.output else ""))
    return 0 if tally.total() == tally["ok"] else 1
