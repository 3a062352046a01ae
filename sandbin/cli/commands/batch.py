"""sandbin batch"""

import argparse
import asyncio
import concurrent.futures
import contextlib
import gc
import json
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import replace

import sandbin
from sandbin._errors import BadRequest, SandbinError
from sandbin._settings import ENGINE_NAMES, Settings
from sandbin._units import MIB
from sandbin.cli.support.batch_files import MAX_LINE_CHARACTERS, Line, Results, read_lines
from sandbin.cli.support.options import add_server, add_settings, read_settings, refuse_local_flags
from sandbin.cli.support.progress import progress
from sandbin.model.events import Result
from sandbin.model.limits import JSON_NAMES, read_limits
from sandbin.model.values import read_object
from sandbin.model.wire import Json, result_to_json
from sandbin.submission.reader import RequestLimits, read_request

Run = Callable[[Json], Awaitable[Result]]

# Results are written in order, so they queue behind a slow run. _WINDOW_* bound that queue.
_MAX_WARNINGS = 20
_WINDOW_LINES = 256
_WINDOW_BYTES = 64 * MIB
# Importing one of these takes several times as long as a short solution runs.
_PRELOADS = ("collections", "copy", "math", "random", "re", "string", "typing")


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
    add_server(parser)
    add_settings(parser, ENGINE_NAMES)


def _with_preloads(settings: Settings) -> Settings:
    if not isinstance(python := settings.languages.get("python", {}), Mapping):
        return settings
    python = {"preload": _PRELOADS, **python}
    return replace(settings, languages={**settings.languages, "python": python})


@contextlib.asynccontextmanager
async def _local(arguments: argparse.Namespace) -> AsyncIterator[Run]:
    from sandbin.engine.engine import Engine  # which needs the native helper

    engine = await Engine.open(
        _with_preloads(read_settings(arguments)), owns_process=True, lazy=True
    )

    async def run(fields: Json) -> Result:
        result = await engine.run(read_request(fields, engine.catalog, RequestLimits(), wait=True))
        if result.verdict == "setup_failed":
            await engine.check()  # if the host is at fault, no later line would run either
        return result

    try:
        yield run
    finally:
        await engine.close()


@contextlib.asynccontextmanager
async def _remote(arguments: argparse.Namespace) -> AsyncIterator[Run]:
    refuse_local_flags(arguments, ENGINE_NAMES)
    given = read_limits(read_settings(arguments).limits, "limits")
    limits = {JSON_NAMES[name]: value for name, value in given.items()}

    async def run(fields: Json) -> Result:
        if isinstance(own := fields.get("limits"), dict | None):
            fields["limits"] = limits | (own or {})
        result = await client._run_fields({"save": False, **fields})
        if result.reason == "shutdown":
            raise SandbinError("the server is stopping")
        return result

    async with sandbin.AsyncClient(arguments.server, key=arguments.key) as client:
        yield run


class _Batch:
    def __init__(self, run: Run, results: Results, jobs: int, language: str | None) -> None:
        self._run = run
        self._results = results
        self._free = asyncio.Semaphore(jobs)
        self._language = language
        self._window: asyncio.Queue[tuple[Line, asyncio.Task[Json]] | None]
        self._window = asyncio.Queue(_WINDOW_LINES)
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
                self._held_bytes -= row.pop("size")
                self._written.set()
                self._results.write(line, row)
                if row["verdict"] == "bad_request":
                    _report(line, row["message"])
                for warning in row.get("warnings", ()):
                    if warning not in warned and len(warned) < _MAX_WARNINGS:
                        warned.add(warning)
                        _report(line, f"warning: {warning}")
                show(line.fraction, f"{self._results.tally.total():,} runs")

    async def _run_line(self, line: Line) -> Json:
        fields: Json = {}
        size = len(line.data or b"")
        try:
            if line.data is None:
                raise BadRequest(f"the line has more than {MAX_LINE_CHARACTERS} characters")
            fields = _with_plain_id(read_object(line.data, "the line"))
            if fields.get("language") is None:
                fields["language"] = self._language
            row = result_to_json(result := await self._run(fields | {"id": None}))
            row["runId"] = row.pop("id")
            for one in (result, *(result.cases or ())):
                size += (
                    len(one.stdout) + len(one.stderr) + sum(len(f.content) for f in one.files or ())
                )
        except BadRequest as error:
            row = {"verdict": "bad_request", "message": str(error)}
        finally:
            self._free.release()
        self._held_bytes += size
        return {**({"id": fields["id"]} if "id" in fields else {}), **row, "size": size}


def _report(line: Line, message: str) -> None:
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{clear}sandbin: line {line.number}: {message}", file=sys.stderr)


def _with_plain_id(fields: Json) -> Json:
    try:
        json.dumps(fields.get("id"), allow_nan=False)
    except (ValueError, RecursionError):
        raise BadRequest("id cannot be written back as JSON") from None
    return fields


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
        batch = _Batch(run, results, jobs, arguments.language)
        await batch.run_all(lines, may_block=not os.path.isfile(arguments.file))


def execute(arguments: argparse.Namespace) -> int:
    if arguments.jobs is not None and not 1 <= arguments.jobs <= _WINDOW_LINES:
        raise BadRequest(f"--jobs is {arguments.jobs}; it must be from 1 to {_WINDOW_LINES}")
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
