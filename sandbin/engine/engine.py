"""Connects the pool, compilers and runtimes. Use an engine only on the loop that opened it."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from sandbin._errors import BadRequest, NotFound, SettingError
from sandbin._native import Launch
from sandbin._settings import EngineSettings
from sandbin.engine.compile.cache import CompileCache
from sandbin.engine.execution.self_test import SelfTest, run_own_program
from sandbin.engine.grading.cores import Cores, keep_off
from sandbin.engine.grading.grader import SharedSlots, Slots
from sandbin.engine.host.diagnostics import explain
from sandbin.engine.host.host import Host, HostShare
from sandbin.engine.languages.catalog import Catalog, Language
from sandbin.engine.languages.toolchains import ImageToolchain
from sandbin.engine.request import RunRequest
from sandbin.engine.run import EngineParts, Run
from sandbin.engine.runtime import Runtime
from sandbin.engine.sandbox.factory import SandboxFactory
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.pool import Pool
from sandbin.engine.sandbox.rootfs import Roots
from sandbin.engine.sandbox.spawners import TemplateDiffers, TemplateUnavailable
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.engine.variants import Variants
from sandbin.model.events import Event, Result
from sandbin.model.images import ImageName
from sandbin.model.limits import Limits, read_limits
from sandbin.model.verdict import Failure


class Images(Protocol):
    """Where an engine gets images. It is a higher layer, which has the stores."""

    async def check(self, name: ImageName) -> None:
        """Raises NotFound if there is no such image."""

    async def take(self, name: ImageName, language: Language) -> tuple[Runtime, Callable[[], None]]:
        """Returns the language's runtime on an image, and a function to call when done with it."""


class Problems(Protocol):
    """Where an engine gets stored problems. It is a higher layer, which has the stores."""

    async def find(self, request: RunRequest, catalog: Catalog) -> RunRequest:
        """Ties a request to its problem's latest version. Raises BadRequest if it cannot run."""

    async def apply(self, request: RunRequest, catalog: Catalog) -> RunRequest:
        """Gives such a request the problem's cases, limits and files. Raises Failure."""


class Engine:
    # These two are set by whoever opens it for runs.
    images: Images
    problems: Problems

    def __init__(
        self, settings: EngineSettings, catalog: Catalog, host: Host, roots: Roots
    ) -> None:
        self.roots = roots
        self.catalog = catalog
        self.host = host
        self.budget = host.make_budget()
        self.factory = SandboxFactory(host, SelfTest)
        self._pool = Pool(self.factory, settings.pool_size, host.pool_bytes)
        self._launcher = Launcher(self._pool, self.budget, self.factory.build)
        self._variants = Variants(self.factory, self._pool, self.budget, host.pool_bytes * 3 // 4)
        self._cache = CompileCache(settings.cache_dir, settings.cache_bytes)
        self._settings = settings
        self._runtimes: dict[Language, Runtime] = {}
        self._slots = SharedSlots(len(os.sched_getaffinity(0)))
        for language in catalog.found_so_far:
            if not (language.entry.image or language.entry.on_demand):
                self._runtime(language)
        self.on_close: list[Callable[[], Awaitable[object]]] = []  # once no run is left
        cores = (
            Cores(settings.case_cores, settings.cache_dir / "cores")
            if settings.case_cores
            else None
        )
        self._parts = EngineParts(
            self._take_runtime,
            lambda request: self.problems.apply(request, catalog),
            cores,
            "cgroup" if host.cgroups else "rlimit",
        )
        self._runs = weakref.WeakSet[Run]()
        self._closed = False

    def _runtime(self, language: Language) -> Runtime:
        if language not in self._runtimes:
            self._runtimes[language] = self.make_runtime(language, self.roots)
        return self._runtimes[language]

    def make_runtime(self, language: Language, roots: Roots) -> Runtime:
        parts = self._settings, self._launcher, self._variants, self._cache
        return Runtime(language, *parts, roots, self.budget.total_bytes)

    async def _take_runtime(self, request: RunRequest, stack: contextlib.ExitStack) -> Runtime:
        if not (image := request.runs_on):
            return self._runtime(request.language)
        runtime, release = await self.images.take(image, request.language)
        stack.callback(release)
        return runtime

    async def stop_using(self, roots: Roots, runtimes: Iterable[Runtime]) -> None:
        """Ends their parked sandboxes, templates and spawners. No run may still need them."""
        for runtime in runtimes:
            if runtime.compiler:
                await runtime.compiler.close()
        await self._variants.settle()
        for root in roots.planned:
            for spec in self._pool.specs_on(root):
                self._pool.discard(spec)
            self.factory.stop_spawner(root)

    @classmethod
    async def open(
        cls,
        settings: EngineSettings,
        *,
        private: Sequence[Path] = (),
        owns_process: bool = False,
        lazy: bool = False,
        share: HostShare | None = None,
    ) -> "Engine":
        """Creates an engine. Guests cannot see the `private` paths, even inside a toolchain."""
        keep_off(settings.case_cores)
        host = await asyncio.to_thread(Host, settings, owns_process=owns_process, share=share)
        try:
            if not host.cgroups:  # every thread's stack then counts as memory used
                stack = {"stack_bytes": "8M"} | read_limits(settings.limits, "limits")
                settings = replace(settings, limits=stack)
            catalog = await asyncio.to_thread(Catalog, settings, lazy=lazy)
            roots = await asyncio.to_thread(Roots, [settings.cache_dir, *private])
            engine = cls(settings, catalog, host, roots)
        except BaseException:
            host.close()
            raise
        try:
            await engine._try_preloads()
        except BaseException:
            await engine.close()
            raise
        return engine

    async def _try_preloads(self) -> None:
        for language, runtime in list(self._runtimes.items()):
            spec = runtime.spec()
            if spec.preload and spec.launch is Launch.FORKED:
                try:
                    await self.factory.start_template(spec)
                except TemplateDiffers:
                    pass  # not a bad setting: the first run logs why, and starts fresh
                except TemplateUnavailable as why:
                    raise SettingError(f"languages.{language.name}.preload: {why}") from None
                except Failure as failure:
                    raise explain(failure) from None

    def create(
        self,
        request: RunRequest,
        emit: Callable[[Event], None],
        slots: Slots | None = None,
        run_id: str | None = None,
        waited_s: float = 0,
        caller: str = "",
    ) -> Run:
        """Creates a run. It accepts input at once, but executes only after `start` is called.

        `emit` gets its start, output and samples as they happen. Await `result` for its end.
        """
        run = Run(
            request,
            self._parts,
            slots or self._slots,
            emit,
            run_id,
            waited_s,
            caller if self._settings.cache_per_key else "",
        )
        self._runs.add(run)
        if self._closed:
            asyncio.get_running_loop().call_soon(run.cancel, "shutdown")
        return run

    async def run(self, request: RunRequest) -> Result:
        """Runs a request to its end. Raises BadRequest if it names an image that is missing."""
        if request.problem:
            request = await self.problems.find(request, self.catalog)
        for image in filter(None, (each.runs_on for each in request.programs)):
            try:
                await self.images.check(image)
            except NotFound as missing:
                raise BadRequest(str(missing)) from None
        run = self.create(request, lambda _: None)
        run.start()
        try:
            return await run.result()
        finally:
            run.cancel()

    def preparation(self, language: Language) -> asyncio.Task[None] | None:
        """Returns the one-time build that this language's runs must wait for, if there is one."""
        compiler = None if language.entry.image else self._runtime(language).compiler
        return compiler.preparation() if compiler and compiler.needs_preparation() else None

    async def warm_differences(self, language: Language) -> dict[Launch, str | None]:
        """Self-tests each warm launch mode, and returns how it differs from a plain start.

        A mode's value is None if it behaves the same.
        """
        differences = {}
        for spec in () if language.entry.image else self._runtime(language).warm_specs():
            with contextlib.suppress(TemplateUnavailable):  # then it is never forked
                differences[spec.launch] = await self.factory.difference(spec)
        return differences

    def is_unused(self, language: Language) -> bool:
        """Returns whether this is an on-demand language that no run has needed yet."""
        return language.entry.on_demand and language not in self._runtimes

    def parked(self, language: Language) -> int:
        runtime = self._runtimes.get(language)
        return self._pool.parked(runtime.spec()) if runtime else 0

    async def learn_version(self, language: Language) -> str | None:
        """Asks a language's program for its version. One in an image is asked in a sandbox."""
        if isinstance(language.toolchain, ImageToolchain):
            with contextlib.suppress(Failure), contextlib.ExitStack() as stack:
                runtime = await self._take_runtime(RunRequest(language, "", language.limits), stack)
                argv = runtime.language.toolchain.program, *language.entry.version
                spec = replace(runtime.spec(), argv=argv)
                outcome = await run_own_program(self.factory.build, spec, ())
                language.toolchain.printed.append(outcome.stdout or outcome.stderr)
        return await asyncio.to_thread(lambda: language.version)

    async def warm(self) -> None:
        """Parks sandboxes, except for on-demand languages. One-time builds go on meanwhile."""
        await self.check()
        specs = [runtime.spec() for runtime in self._runtimes.values()]
        for language, runtime in self._runtimes.items():
            if runtime.compiler and not self.preparation(language):
                specs.append(runtime.compiler.spec)
        await asyncio.gather(*map(self._pool.stock, specs))

    async def check(self) -> None:
        """Raises HostError, with the fix, if this host cannot make a sandbox."""
        try:
            await self.probe()
        except Failure as failure:
            raise explain(failure) from None

    async def probe(self) -> None:
        """Builds a sandbox and throws it away. Raises Failure if this host cannot."""
        specs = [runtime.spec() for runtime in self._runtimes.values()]
        if not specs and self.catalog.available:  # all of them are in images or on demand
            specs = [SandboxSpec(self.roots.plan((), 1), Launch.ON_START, ("",), {}, Limits())]
        if not specs:
            raise Failure("spawn_failed", "no language is installed")
        spec = min(specs, key=lambda spec: spec.launch)
        (await self.factory.build(spec, spec.limits)).dispose()

    async def close(self) -> None:
        """Ends what still runs as `killed`, and leaves nothing on the host."""
        if self._closed:
            return
        self._closed = True
        self._pool.close()
        await self._variants.close()
        while unfinished := [run for run in self._runs if not run.finished.is_set()]:
            for run in unfinished:
                run.cancel("shutdown")
            for run in unfinished:
                await run.finished.wait()
        for runtime in self._runtimes.values():
            if runtime.compiler:
                await runtime.compiler.close()
        for callback in self.on_close:
            await callback()
        await self.factory.close()
        await self._cache.close()
        if self._parts.cores:
            self._parts.cores.close()
        # On the loop: it has nothing else left to do, and at exit no thread can start.
        self.host.close()
