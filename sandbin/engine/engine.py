"""Connects the pool, compilers and runtimes. Use an engine only on the loop that opened it."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sandbin._errors import SettingError
from sandbin._native import Launch
from sandbin._settings import EngineSettings
from sandbin.engine.compile.cache import CompileCache
from sandbin.engine.execution.self_test import SelfTest
from sandbin.engine.grading.grader import SharedSlots, Slots
from sandbin.engine.host.diagnostics import explain
from sandbin.engine.host.host import Host, HostShare
from sandbin.engine.languages.catalog import Catalog, Language
from sandbin.engine.request import RunRequest
from sandbin.engine.run import Run
from sandbin.engine.runtime import Runtime
from sandbin.engine.sandbox.factory import SandboxFactory
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.pool import Pool
from sandbin.engine.sandbox.rootfs import Roots
from sandbin.engine.sandbox.spawners import TemplateDiffers, TemplateUnavailable
from sandbin.engine.variants import Variants
from sandbin.model.events import Event, Result
from sandbin.model.limits import read_limits
from sandbin.model.verdict import Failure


class Engine:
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
            self._runtime(language)
        self._runs = weakref.WeakSet[Run]()
        self._closed = False

    def _runtime(self, language: Language) -> Runtime:
        if language not in self._runtimes:
            self._runtimes[language] = Runtime(
                language,
                self._settings,
                self._launcher,
                self._variants,
                self._cache,
                self.roots,
                self.budget.total_bytes,
            )
        return self._runtimes[language]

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
        limited_by: Literal["cgroup", "rlimit"] = "cgroup" if self.host.cgroups else "rlimit"
        run = Run(
            request,
            self._runtime,
            slots or self._slots,
            emit,
            limited_by,
            run_id,
            waited_s,
            caller if self._settings.cache_per_key else "",
        )
        self._runs.add(run)
        if self._closed:
            asyncio.get_running_loop().call_soon(run.cancel, "shutdown")
        return run

    async def run(self, request: RunRequest) -> Result:
        run = self.create(request, lambda _: None)
        run.start()
        try:
            return await run.result()
        finally:
            run.cancel()

    def preparation(self, language: Language) -> asyncio.Task[None] | None:
        """Returns the one-time build that this language's runs must wait for, if there is one."""
        compiler = self._runtime(language).compiler
        return compiler.preparation() if compiler and compiler.needs_preparation() else None

    async def warm_differences(self, language: Language) -> dict[Launch, str | None]:
        """Self-tests each warm launch mode, and returns how it differs from a plain start.

        A mode's value is None if it behaves the same.
        """
        differences = {}
        for spec in self._runtime(language).warm_specs():
            with contextlib.suppress(TemplateUnavailable):  # then it is never forked
                differences[spec.launch] = await self.factory.difference(spec)
        return differences

    def parked(self, language: Language) -> int:
        return self._pool.parked(self._runtime(language).spec())

    async def warm(self) -> None:
        """Parks sandboxes for every language. One-time builds go on in the background."""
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
        await self.factory.close()
        await self._cache.close()
        # On the loop: it has nothing else left to do, and at exit no thread can start.
        self.host.close()
