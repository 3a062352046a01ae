"""Compiles one language's programs in sandboxes, and runs its one-time `prepare` command."""

import asyncio
import contextlib
import functools
import hashlib
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sandbin._native import CommandLine
from sandbin._paths import identify
from sandbin._settings import EngineSettings
from sandbin._units import GIB, MIB
from sandbin.engine.compile import prepared
from sandbin.engine.compile.cache import CompileCache, Compiled
from sandbin.engine.compile.gcc import GccShortcuts, is_gcc
from sandbin.engine.compile.headers import PrecompiledHeaders
from sandbin.engine.compile.javac import JavacShortcuts
from sandbin.engine.compile.sandboxes import BuildSandboxes, read_program
from sandbin.engine.compile.shortcut import CompileJob, Shortcuts
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.languages.catalog import COMPILED_FILE, PREPARED_FOLDER, Language, shortcuts_of
from sandbin.engine.languages.placeholders import expand_command, expand_environment
from sandbin.engine.languages.toolchains import ImageToolchain
from sandbin.engine.request import RunRequest
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.rootfs import GUEST_FILES, Roots
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.engine.variants import Variants
from sandbin.model.events import Compilation
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure, Judgement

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
        variants: Variants,
        cache: CompileCache,
        settings: EngineSettings,
        roots: Roots,
        budget_bytes: int,
    ) -> None:
        self._language = language
        self._launcher = launcher
        self._cache = cache
        self._cache_dir = settings.cache_dir
        self._most_prepared_bytes = math.inf
        if isinstance(language.toolchain, ImageToolchain):  # there may be any number of those
            self._cache_dir, self._most_prepared_bytes = settings.cache_dir / "images", 4 * GIB
        self._sandboxes = BuildSandboxes(language, launcher, roots)
        self._find_library = functools.cache(language.toolchain.has_library)
        self._preparing: asyncio.Task[None] | None = None
        self._retry_at = math.inf
        self._use(language.toolchain.fingerprint())
        # Half the budget at most, so that runs in other languages go on meanwhile.
        memory_bytes = min(_PREPARE_LIMITS.memory_bytes, budget_bytes // 2)
        limits = _PREPARE_LIMITS._replace(memory_bytes=memory_bytes)
        spec = self._sandboxes.spec(language.entry.prepare, limits, {})
        self._prepare_spec = replace(spec, background=True)
        self._headers: PrecompiledHeaders | None = None
        self._shortcuts = self._choose_shortcuts(settings, variants, budget_bytes)

    def _choose_shortcuts(
        self, settings: EngineSettings, variants: Variants, budget_bytes: int
    ) -> Shortcuts | None:
        kind, program = shortcuts_of(self._language), self._language.toolchain.program
        has_pool = settings.pool_size > 0
        if kind == "java" and has_pool:
            return JavacShortcuts(self._sandboxes, variants)
        if kind not in ("c", "cpp") or not is_gcc(program):
            return None
        if kind == "c" or not settings.cache_bytes:
            return GccShortcuts(program, None)
        # An engine with no pool serves one run, which a build beside it could only slow down.
        spare_bytes = budget_bytes // 2 if has_pool else 0
        self._headers = PrecompiledHeaders(
            self._sandboxes, self.spec, self._cache_dir, settings.cache_bytes, spare_bytes
        )
        return GccShortcuts(program, self._headers)

    def _use(self, fingerprint: str) -> None:
        """Selects the prepared files and the sandbox spec for this toolchain fingerprint."""
        entry, self.fingerprint = self._language.entry, fingerprint
        recipe = (fingerprint, entry.prepare, entry.compile, entry.compile_env)
        self._recipe = hashlib.sha256(repr(recipe).encode())
        for file in GUEST_FILES:
            if any(word.endswith(f"/{file.name}") for word in (*entry.prepare, *entry.compile)):
                self._recipe.update(file.read_bytes())
        self._prepared = self._cache_dir / prepared.FOLDER / self._recipe.hexdigest()[:32]
        self._prepared_id = identify(self._prepared)
        self._is_prepared = not entry.prepare or prepared.is_whole(self._prepared)
        if entry.prepare:
            prepared.mark_used(self._prepared)
        binds = {PREPARED_FOLDER: self._prepared} if entry.prepare else {}
        self.spec = self._sandboxes.spec(entry.compile, self._language.compile_limits, binds)

    def _start_over(self) -> None:
        """Discards the parked sandboxes that use the old files, and checks the toolchain again."""
        self._launcher.discard(self.spec)
        self._use(self._language.toolchain.fingerprint())
        if self._preparing and self._preparing.done():
            self._preparing = None

    def needs_preparation(self) -> bool:
        """Returns whether the one-time build must run, as of the latest compile. It does no I/O."""
        return not self._is_prepared

    def _has_changed(self) -> bool:
        """Returns whether the toolchain was upgraded, or the prepared files are gone."""
        return self._language.toolchain.fingerprint() != self.fingerprint or (
            bool(self._language.entry.prepare) and identify(self._prepared) != self._prepared_id
        )

    async def _await_preparation(self) -> float:
        """Waits for the one-time build if it is needed, and returns the seconds that took."""
        if self._is_prepared:
            return 0
        began = time.monotonic()
        await asyncio.shield(self.preparation())
        return time.monotonic() - began

    async def _is_stale(self, used: SandboxSpec) -> bool:
        """Returns whether a compile with spec `used` may have failed for lack of prepared files."""
        return bool(self._language.entry.prepare) and (
            used is not self.spec
            or identify(self._prepared) != self._prepared_id
            or not await asyncio.to_thread(prepared.is_whole, self._prepared)
        )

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
        destination = self._prepared
        # Another process may have built it since this one started.
        if not await asyncio.to_thread(prepared.is_whole, destination):
            await self._build(destination)
        if destination == self._prepared:
            self._is_prepared, self._prepared_id = True, identify(destination)
        else:  # the toolchain changed meanwhile
            await self._prepare()

    async def _build(self, destination: Path) -> None:
        name = self._language.name
        _log.info("building what %s needs, once for this host; it can take a minute", name)
        try:
            outcome, _, _ = await self._sandboxes.execute(
                self._prepare_spec, [], lambda folder: self._publish(folder, destination)
            )
        except OSError as error:
            raise Failure("setup_failed", f"keep {name}'s build in cache_dir: {error}") from None
        if outcome.judgement.verdict != "ok":
            cause = f"{outcome.judgement.message} {outcome.stderr[-500:]}".strip()
            raise Failure("setup_failed", f"build what {name} needs: {cause}")

    def _publish(self, folder: int, destination: Path) -> None:
        prepared.publish(folder, destination)
        for parent in self._cache_dir.glob("prepared-v*"):  # older formats too
            prepared.trim(parent, self._most_prepared_bytes)

    async def _plan(self, request: RunRequest, files: Sequence[GuestFile]) -> CompileJob:
        limits = request.compile_limits or self.spec.limits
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
        line = CommandLine(argv, environment, limits.stack_bytes)
        return CompileJob(self.spec, line, limits, sources, options, files)

    async def compile(
        self, request: RunRequest, files: Sequence[GuestFile], cache_scope: str
    ) -> CompileResult:
        """Compiles a program, or gets it from the cache. Each `cache_scope` is cached apart."""
        if self._is_prepared and self._has_changed():
            self._start_over()
        waited_s = await self._await_preparation()
        spec = self.spec
        try:
            result = await self._compile(request, files, cache_scope, waited_s)
            if not result.rejection or not await self._is_stale(spec):
                return result
        except Failure:
            if not await self._is_stale(spec):
                raise
        if self.spec is spec:  # otherwise another compile has already started over
            self._start_over()
        waited_s += await self._await_preparation()
        return await self._compile(request, files, cache_scope, waited_s)

    async def _compile(
        self, request: RunRequest, files: Sequence[GuestFile], cache_scope: str, waited_s: float
    ) -> CompileResult:
        job = await self._plan(request, files)
        digest = self._recipe.copy()
        listing = [(file.name, file.mode, len(file.content)) for file in files]
        changes = self._language.toolchain.last_changes()
        has_shortcuts = self._language.entry.shortcuts
        digest.update(repr((cache_scope, changes, job.line.argv, has_shortcuts, listing)).encode())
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
            return CompileResult(report, compiled.program, None, waited_s)

        if self._language.entry.prepare:
            await asyncio.to_thread(prepared.mark_used, self._prepared)
        outcome, program, more_s = await self._execute(job)
        waited_s += more_s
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

    async def _execute(self, job: CompileJob) -> tuple[Outcome, bytes | None, float]:
        """Compiles by a shortcut if there is one, and the plain way if its outcome is in doubt."""
        execute, waited_s = self._sandboxes.execute, 0.0
        if self._shortcuts and (shortcut := await self._shortcuts.find(job)):
            with contextlib.suppress(Failure):
                outcome, program, waited_s = await execute(
                    shortcut.spec, job.files, read_program, shortcut.line, job.limits
                )
                # The plain way is slower, so it would run out of time too.
                if outcome.judgement.verdict == "timeout" or shortcut.is_usual(outcome):
                    return outcome, program, waited_s
        outcome, program, more_s = await execute(
            job.spec, job.files, read_program, job.line, job.limits
        )
        return outcome, program, waited_s + more_s

    async def close(self) -> None:
        if self._headers:
            await self._headers.close()
        if self._preparing:
            self._preparing.cancel()
            await asyncio.wait([self._preparing])


def _rejection(judgement: Judgement) -> Judgement:
    if judgement.verdict == "killed":
        return judgement  # caused by the host, not by the source code
    if judgement.verdict == "ok":
        return Judgement("compile_error", None, f"The compiler made no file named {COMPILED_FILE}.")
    message = judgement.message.replace("The program", "The compiler")
    return Judgement("compile_error", judgement.reason, message)
