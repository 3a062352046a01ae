"""Compiles one language's programs in sandboxes, and runs its one-time `prepare` command."""

import asyncio
import functools
import hashlib
import logging
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from sandbin._native import CommandLine, Launch
from sandbin._paths import identify
from sandbin._units import GIB, MIB
from sandbin.engine.compile import prepared
from sandbin.engine.compile.cache import CompileCache, Compiled
from sandbin.engine.execution.guest_files import open_file
from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.host.processors import count_processors
from sandbin.engine.languages.catalog import COMPILED_FILE, PREPARED_FOLDER, Language
from sandbin.engine.languages.placeholders import expand_command, expand_environment
from sandbin.engine.request import RunRequest
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.rootfs import GUEST_FILES, Roots
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.events import Compilation
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure, Judgement

T = TypeVar("T")
_log = logging.getLogger("sandbin")

_RETRY_S = 60
_PREPARE_LIMITS = Limits(
    memory_bytes=2 * GIB,
    cpu_percent=400,
    wall_clock_ms=30 * 60_000,
    pids=512,
    file_size_bytes=256 * MIB,
    tmpfs_bytes=GIB,
    open_files=1024,
)


class CompileResult(NamedTuple):
    report: Compilation
    program: bytes = b""
    rejection: Judgement | None = None
    waited_s: float = 0


class Compiler:
    def __init__(
        self,
        language: Language,
        launcher: Launcher,
        cache: CompileCache,
        cache_dir: Path,
        roots: Roots,
        budget_bytes: int,
    ) -> None:
        self._language = language
        self._launcher = launcher
        self._cache = cache
        self._cache_dir = cache_dir
        self._roots = roots
        self._find_library = functools.cache(language.toolchain.has_library)
        self._preparing: asyncio.Task[None] | None = None
        self._retry_at = math.inf
        self._use(language.toolchain.fingerprint())
        # Half the budget at most, so that runs in other languages go on meanwhile.
        memory_bytes = min(_PREPARE_LIMITS.memory_bytes, budget_bytes // 2)
        limits = _PREPARE_LIMITS._replace(memory_bytes=memory_bytes)
        spec = self._make_spec(language.entry.prepare, limits, {})
        self._prepare_spec = replace(spec, background=True)

    def _use(self, fingerprint: str) -> None:
        """Selects the prepared files and the sandbox spec for this toolchain fingerprint."""
        entry, self._fingerprint = self._language.entry, fingerprint
        recipe = (fingerprint, entry.prepare, entry.compile, entry.compile_env)
        self._recipe = hashlib.sha256(repr(recipe).encode())
        for file in GUEST_FILES:
            if any(word.endswith(f"/{file.name}") for word in (*entry.prepare, *entry.compile)):
                self._recipe.update(file.read_bytes())
        self._prepared = self._cache_dir / prepared.FOLDER / self._recipe.hexdigest()[:32]
        self._prepared_id = identify(self._prepared)
        self._is_prepared = not entry.prepare or prepared.is_whole(self._prepared)
        binds = {PREPARED_FOLDER: self._prepared} if entry.prepare else {}
        self.spec = self._make_spec(entry.compile, self._language.compile_limits, binds)

    def _start_over(self) -> None:
        """Discards the parked sandboxes that use the old files, and checks the toolchain again."""
        self._launcher.discard(self.spec)
        self._use(self._language.toolchain.fingerprint())
        if self._preparing and self._preparing.done():
            self._preparing = None

    def needs_preparation(self) -> bool:
        """Returns whether the one-time build must run.

        It must run again if the toolchain was upgraded or the prepared files are gone.
        """
        if self._is_prepared and (
            self._language.toolchain.fingerprint() != self._fingerprint
            or (self._language.entry.prepare and identify(self._prepared) != self._prepared_id)
        ):
            self._start_over()
        return not self._is_prepared

    async def _is_stale(self, used: SandboxSpec) -> bool:
        """Returns whether a compile with spec `used` may have failed for lack of prepared files."""
        return bool(self._language.entry.prepare) and (
            used is not self.spec
            or identify(self._prepared) != self._prepared_id
            or not await asyncio.to_thread(prepared.is_whole, self._prepared)
        )

    def _make_spec(
        self, command: Sequence[str], limits: Limits, binds: Mapping[str, Path]
    ) -> SandboxSpec:
        language = self._language
        scripts = language.search_path.scripts
        root = self._roots.plan(
            language.folders, count_processors(limits), files=scripts, binds=binds
        )
        argv = expand_command(language, command, limits)
        environment = expand_environment(language, language.entry.compile_env, limits)
        return SandboxSpec(root, Launch.ON_START, argv, environment, limits)

    def preparation(self) -> asyncio.Task[None]:
        """Returns the shared task of the one-time build, and starts it if necessary.

        After a failure, every run gets the same failed task until it is time to retry.
        """
        if self._preparing is None or (
            self._preparing.done() and time.monotonic() > self._retry_at
        ):
            task = self._preparing = asyncio.create_task(self._prepare())
            self._retry_at = math.inf
            task.add_done_callback(self._on_prepared)
        return self._preparing

    def _on_prepared(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (failure := task.exception()):
            _log.warning("could not %s", failure)
            self._retry_at = time.monotonic() + _RETRY_S

    async def _prepare(self) -> None:
        if self._is_prepared:
            return
        name, destination = self._language.name, self._prepared
        _log.info("building what %s needs, once for this host; it can take a minute", name)
        try:
            outcome, _, _ = await self._execute(
                self._prepare_spec, [], lambda folder: prepared.publish(folder, destination)
            )
        except OSError as error:
            raise Failure("setup_failed", f"keep {name}'s build in cache_dir: {error}") from None
        if outcome.judgement.verdict != "ok":
            cause = f"{outcome.judgement.message} {outcome.stderr[-500:]}".strip()
            raise Failure("setup_failed", f"build what {name} needs: {cause}")
        if destination == self._prepared:
            self._is_prepared, self._prepared_id = True, identify(destination)
        else:  # the toolchain changed meanwhile
            await self._prepare()

    async def _command_line(self, request: RunRequest, limits: Limits) -> CommandLine:
        language, sources = self._language, [request.source_name]
        if not request.compile_alone:
            sources += [
                file.name for file in request.files if file.name.endswith(language.suffixes)
            ]
        options = list(request.compile_args)
        for name in request.optional_libraries:
            if await asyncio.to_thread(self._find_library, name):
                options.append(f"-l{name}")
        argv = expand_command(language, language.entry.compile, limits, sources, options)
        environment = expand_environment(language, language.entry.compile_env, limits)
        return CommandLine(argv, environment, limits.stack_bytes)

    async def compile(
        self, request: RunRequest, files: Sequence[GuestFile], cache_scope: str
    ) -> CompileResult:
        """Compiles a program, or gets it from the cache. Each `cache_scope` is cached apart."""
        spec = self.spec
        try:
            result = await self._compile(request, files, cache_scope)
            if not result.rejection or not await self._is_stale(spec):
                return result
        except Failure:
            if not await self._is_stale(spec):
                raise
        if self.spec is spec:  # otherwise another compile has already started over
            self._start_over()
        if self.needs_preparation():
            await asyncio.shield(self.preparation())
        return await self._compile(request, files, cache_scope)

    async def _compile(
        self, request: RunRequest, files: Sequence[GuestFile], cache_scope: str
    ) -> CompileResult:
        limits = request.compile_limits or self.spec.limits
        line = await self._command_line(request, limits)
        digest = self._recipe.copy()
        listing = [(file.name, file.mode, len(file.content)) for file in files]
        digest.update(
            repr(
                (cache_scope, self._language.toolchain.last_changes(), line.argv, listing)
            ).encode()
        )
        for file in files:
            digest.update(file.content)
        if compiled := await self._cache.get(digest.hexdigest()):
            report = Compilation(
                stdout=compiled.stdout,
                stderr=compiled.stderr,
                exit_code=0,
                duration_ms=0,
                cached=True,
            )
            return CompileResult(report, compiled.program)

        outcome, program, waited_s = await self._execute(
            self.spec, files, _read_program, line, limits
        )
        report = Compilation(
            stdout=outcome.stdout,
            stderr=outcome.stderr,
            exit_code=outcome.exit.code if outcome.exit else None,
            duration_ms=outcome.duration_ms,
            cached=False,
        )
        if program is None:
            return CompileResult(report, b"", _rejection(outcome.judgement), waited_s)
        self._cache.put(digest.hexdigest(), Compiled(program, outcome.stdout, outcome.stderr))
        return CompileResult(report, program, None, waited_s)

    async def _execute(
        self,
        spec: SandboxSpec,
        files: Sequence[GuestFile],
        read_result: Callable[[int], T],
        line: CommandLine | None = None,
        limits: Limits | None = None,
    ) -> tuple[Outcome, T | None, float]:
        stdin = Stdin(closed=True)
        limits = limits or spec.limits
        async with self._launcher.sandbox(spec, limits) as (sandbox, waited_s):
            execution = Execution(sandbox, limits, stdin, lambda _: None, merge_chunks=True)
            outcome = await execution.run(files, line, keep_work=True)
            if outcome.judgement.verdict != "ok":
                return outcome, None, waited_s
            # Shielded, because the thread is what closes the folder.
            loop = asyncio.get_running_loop()
            harvesting = loop.run_in_executor(None, read_result, sandbox.take_work_folder())
            return outcome, await asyncio.shield(harvesting), waited_s

    async def close(self) -> None:
        if self._preparing:
            self._preparing.cancel()
            await asyncio.wait([self._preparing])


def _read_program(folder: int) -> bytes | None:
    """Returns the compiled program, or None if it cannot be read, and closes `folder`.

    The guest's limit on file size bounds how much is read.
    """
    try:
        with open_file(folder, COMPILED_FILE) as file:
            return file.read()
    except OSError:
        return None
    finally:
        os.close(folder)


def _rejection(judgement: Judgement) -> Judgement:
    if judgement.verdict == "killed":
        return judgement  # caused by the host, not by the source code
    if judgement.verdict == "ok":
        return Judgement("compile_error", None, f"The compiler made no file named {COMPILED_FILE}.")
    message = judgement.message.replace("The program", "The compiler")
    return Judgement("compile_error", judgement.reason, message)
