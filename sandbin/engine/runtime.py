"""One language, ready to run on one engine: its compiler, and the right sandbox for each run."""

import asyncio
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

from sandbin._native import CommandLine, Launch
from sandbin._settings import EngineSettings
from sandbin.engine.compile.cache import CompileCache
from sandbin.engine.execution.probe import StartUp, probe
from sandbin.engine.host.processors import count_processors
from sandbin.engine.languages import imports
from sandbin.engine.languages.catalog import PLOTS_FOLDER, SUPPORT_FOLDER, Language, shortcuts_of
from sandbin.engine.languages.placeholders import expand_command, expand_environment
from sandbin.engine.languages.sanitizers import with_sanitizer_options
from sandbin.engine.languages.toolchains import ImageToolchain
from sandbin.engine.request import RunRequest
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.rootfs import Roots
from sandbin.engine.sandbox.spec import UNPARKED, SandboxSpec, has_own_hook
from sandbin.engine.variants import Variant, Variants
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_LAUNCHES = {"none": Launch.ON_START, "park": Launch.PARKED, "fork": Launch.FORKED}
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
# The prefixes of the variables that the loader and libc read as a process starts.
_READ_BY_LIBC = ("LD_", "LC_", "LANG", "LOCPATH", "TZ", "MALLOC_", "GLIBC_", "GCONV_", "NLSPATH")


class _Kind(NamedTuple):
    """All that an interpreter fixes as it starts, apart from its imports."""

    launch: Launch
    argv: tuple[str, ...]
    environment: tuple[tuple[str, str], ...]
    stack_bytes: int
    processors: int


class Runtime:
    def __init__(
        self,
        language: Language,
        settings: EngineSettings,
        launcher: Launcher,
        variants: Variants,
        cache: CompileCache,
        roots: Roots,
        budget_bytes: int,
    ) -> None:
        self.language = language
        self.launcher = launcher
        self.tracing = settings.tracing
        self.compiler = None
        entry = language.entry
        # These two are imported only if needed, to keep `sandbin run` quick.
        if entry.compile:
            from sandbin.engine.compile.compiler import Compiler

            self.compiler = Compiler(
                language, launcher, variants, cache, settings, roots, budget_bytes
            )
        self._parked_runs = None
        if settings.pool_size and shortcuts_of(language) in ("java", "ruby"):
            from sandbin.engine.parked_runs import ParkedRuns

            parts = language, self.compiler, launcher, variants, roots
            self._parked_runs = ParkedRuns(*parts, tracing=self.tracing)
        self._variants = variants
        self._roots = roots
        self._has_pool = settings.pool_size > 0
        # An image's interpreter may be of any age, so it waits only as a variant, which is tested.
        self._is_in_image = isinstance(language.toolchain, ImageToolchain)
        # In a plain start, a run's own module would shadow a preloaded one or its imports.
        preloads = [name.partition(".")[0] for name in entry.preload]
        modules = [*preloads, *(sys.stdlib_module_names if preloads else ())]
        shadows = (name + end for name in modules for end in (".py", "/"))
        self._read_at_start = (*entry.read_at_start, *shadows)
        self._packages = imports.PACKAGES.union(entry.preload_on_demand)
        self._importable = imports.CHEAP | imports.STANDARD | self._packages | {*entry.preload}
        self._specs: dict[_Kind, SandboxSpec] = {}
        self._terminal_specs: dict[SandboxSpec, SandboxSpec] = {}  # by the spec with pipes
        self._kind = functools.lru_cache(maxsize=128)(self._find_kind)
        self._probing: asyncio.Task[StartUp | None] | None = None

    def spec(self, *, fresh: bool = False, buffered: bool = False) -> SandboxSpec:
        """Returns the spec of the language's usual sandbox."""
        return self._usual(Launch.ON_START if self._is_in_image else self._launch(fresh), buffered)

    def warm_specs(self) -> list[SandboxSpec]:
        """Returns a spec for each warm launch mode of the language, even if the pool is off."""
        launches = {"none": [], "park": [Launch.PARKED], "fork": [Launch.PARKED, Launch.FORKED]}
        return [self._usual(launch, False) for launch in launches[self.language.entry.warm]]

    async def plan(
        self, request: RunRequest, *, cold: bool = False
    ) -> tuple[SandboxSpec, CommandLine | None]:
        """Returns the sandbox spec for a request, and the command line to send, if any.

        A request that no warm interpreter suits gets a sandbox that executes its command when the
        run starts.
        """
        # An interpreter looks for its terminal and its module path as it starts.
        cold = cold or request.terminal is not None or request.plots
        launch = Launch.ON_START if cold else self._launch(request.fresh)
        options = request.runtime_options
        kind = self._kind(launch, request.limits, request.buffered, request.source_name, options)
        if self._parked_runs and not cold and self._parked_runs.suits(request):
            usual = self._complete(kind, dict(kind.environment), Launch.PARKED)
            if parked := self._parked_runs.plan(request, kind.argv, usual):
                return parked
        spec = None if launch is Launch.ON_START else await self._choose_warm(request, kind)
        if not spec and launch is Launch.FORKED and self._is_in_image:  # musl's has no template
            spec = await self._choose_warm(request, kind._replace(launch=Launch.PARKED))
        if spec:
            if request.env:  # an empty word ends the arguments
                return spec, CommandLine((*request.args, ""), request.env)
            return spec, CommandLine(request.args) if request.args else None
        variables = {**dict(kind.environment), **request.env}
        if request.terminal:
            variables.setdefault("TERM", "xterm-256color")
        if request.plots:
            paths = ":".join(filter(None, (variables.get("PYTHONPATH"), PLOTS_FOLDER)))
            variables |= {"MPLBACKEND": "module://sandbin_plots", "PYTHONPATH": paths}
        environment = self._complete(kind, variables, Launch.ON_START)
        argv = (*kind.argv, *request.args)
        line = CommandLine(argv, environment, kind.stack_bytes, request.merge_stderr)
        # The command line carries everything else, so only the root has to match.
        spec = self._usual(Launch.ON_START, False, kind.processors)
        return self._with_terminal(spec) if request.terminal else spec, line

    def _with_terminal(self, spec: SandboxSpec) -> SandboxSpec:
        if spec not in self._terminal_specs:
            self._terminal_specs[spec] = dataclasses.replace(spec, has_terminal=True)
        return self._terminal_specs[spec]

    def _launch(self, fresh: bool) -> Launch:
        launch = _LAUNCHES[self.language.entry.warm]
        return (
            Launch.PARKED if launch is Launch.FORKED and (fresh or not self._has_pool) else launch
        )

    async def _choose_warm(self, request: RunRequest, kind: _Kind) -> SandboxSpec | None:
        """Returns the warm sandbox that has done the most of this run's start-up, if any suits."""
        paths = [request.source_name, *(file.name for file in request.files)]
        if request.merge_stderr or any(path.startswith(self._read_at_start) for path in paths):
            return None
        if request.env and not await self._takes_late(request.env, kind):
            return None
        own = {path.partition("/")[0].partition(".")[0] for path in paths}
        wanted = (
            self._leading_imports(request, own) if kind.launch is Launch.FORKED else frozenset()
        )
        usual = self._usual(kind.launch, request.buffered)
        is_usual = self._specs.get(kind) is usual and not self._is_in_image
        if is_usual and not wanted:
            return usual
        found = [it for it in self._variants.find(kind, wanted) if _suits(it, request, own)]
        best = max(found, key=lambda it: it.spec.template_bytes, default=None)
        missing = wanted - best.start_up.modules if best and best.start_up else wanted
        if (missing or not best) and self._may_vary(request):
            # Packages come first. They cost the most, and many programs share them.
            modules = wanted & self._packages if missing & self._packages else wanted

            async def make() -> SandboxSpec:
                return self._make_spec(kind, request, modules)

            self._variants.want(kind, modules, make)
        return best.spec if best else usual if is_usual else None

    def _leading_imports(self, request: RunRequest, own: set[str]) -> frozenset[str]:
        """Returns the imports worth a template. There are none if the run's files shadow any."""
        found = frozenset(imports.leading_imports(request.code, self._importable))
        found = found - imports.CHEAP - {*self.language.entry.preload}
        names = {name.partition(".")[0] for name in found}
        return (
            found
            if own.isdisjoint(names) and own.isdisjoint(sys.stdlib_module_names)
            else frozenset()
        )

    def _may_vary(self, request: RunRequest) -> bool:
        """Whether an interpreter started for this run would wait, as its usual one does."""
        entry, source = self.language.entry, request.source_name
        is_plain = _PLAIN_NAME.fullmatch(source) and source.endswith(
            os.path.splitext(entry.source)[1]
        )
        # Python's options can make it run a module in place of a script.
        return bool(self._has_pool and is_plain) and not (
            request.runtime_options and entry.warm == "fork"
        )

    async def _takes_late(self, variables: Mapping[str, str], kind: _Kind) -> bool:
        """Whether setting these variables after the start is as good as starting with them."""
        entry, spec = self.language.entry, self._usual(kind.launch, False)
        if not (
            self._has_pool and entry.env_at_start and has_own_hook(spec.argv, spec.environment)
        ):
            return False
        prefixes = (*_READ_BY_LIBC, *entry.env_at_start)
        if any(name.startswith(prefixes) or name in spec.environment for name in variables):
            return False
        if entry.warm != "fork":
            return True
        if not self._probing or (self._probing.done() and self._probing.exception()):
            self._probing = asyncio.create_task(probe(self.launcher.build, spec, entry.preload))
        try:
            return _ignores(await asyncio.shield(self._probing), variables)
        except Failure:
            return False  # the next such run probes again

    def _find_kind(
        self, launch: Launch, limits: Limits, buffered: bool, source: str, options: tuple[str, ...]
    ) -> _Kind:
        language, entry = self.language, self.language.entry
        variables = {**entry.env, **({} if buffered else entry.live_env)}
        return _Kind(
            launch,
            expand_command(language, entry.run, limits, [source], options),
            tuple(expand_environment(language, variables, limits).items()),
            limits.stack_bytes,
            count_processors(limits),
        )

    def _complete(
        self, kind: _Kind, environment: Mapping[str, str], launch: Launch
    ) -> dict[str, str]:
        completed = with_sanitizer_options(environment, tracing=self.tracing)
        if launch is Launch.ON_START and self._is_in_image:  # the hook needs Python 3.6
            paths = completed.pop("PYTHONPATH", "").split(":")
            if others := ":".join(path for path in paths if path != SUPPORT_FOLDER):
                completed["PYTHONPATH"] = others
        # A run's own variable may have disabled the hook, which is what hides this variable.
        if launch is Launch.ON_START and has_own_hook(kind.argv, completed):
            completed |= UNPARKED
        return completed

    def _usual(self, launch: Launch, buffered: bool, processors: int | None = None) -> SandboxSpec:
        language = self.language
        kind = self._kind(launch, language.limits, buffered, language.entry.source, ())
        kind = kind._replace(processors=processors) if processors else kind
        if kind not in self._specs:
            self._specs[kind] = self._make_spec(kind, RunRequest(language, "", language.limits))
        return self._specs[kind]

    def _make_spec(
        self, kind: _Kind, request: RunRequest, modules: frozenset[str] = frozenset()
    ) -> SandboxSpec:
        language, entry = self.language, self.language.entry
        # It is parked with room to start, however little this one run asked for.
        room = {
            name: max(getattr(language.limits, name), getattr(request.limits, name))
            for name in ("memory_bytes", "cpu_percent", "pids")
        }
        return SandboxSpec(
            self._roots.plan(language.folders, kind.processors, files=language.search_path.scripts),
            kind.launch,
            kind.argv,
            self._complete(kind, dict(kind.environment), kind.launch),
            language.limits._replace(stack_bytes=kind.stack_bytes, **room),
            tracing=self.tracing,
            preload=(*entry.preload, *sorted(modules)),
            self_test=tuple(GuestFile(request.source_name, it.encode()) for it in entry.self_test),
        )


def _ignores(start_up: StartUp | None, variables: Mapping[str, str]) -> bool:
    read = start_up.variables if start_up else None
    return read is not None and read.isdisjoint(variables)


def _suits(variant: Variant, request: RunRequest, own: set[str]) -> bool:
    """Whether a variant started as this run would have. `own` names the run's top-level files."""
    if not (start_up := variant.start_up):
        return True
    return (
        own.isdisjoint(start_up.looked_up)
        and (not request.env or _ignores(start_up, request.env))
        # Its imports alone might have passed a lower limit.
        and 3 * start_up.memory_bytes <= 2 * request.limits.memory_bytes
    )
