"""One language, ready to run on one engine: its sandbox specs and its compiler."""

import functools
import sys
from collections.abc import Mapping

from sandbin._native import CommandLine, Launch
from sandbin._settings import EngineSettings
from sandbin.engine.compile.cache import CompileCache
from sandbin.engine.compile.compiler import Compiler
from sandbin.engine.host.processors import count_processors
from sandbin.engine.languages.catalog import Language
from sandbin.engine.languages.placeholders import expand_command, expand_environment
from sandbin.engine.languages.sanitizers import with_sanitizer_options
from sandbin.engine.request import RunRequest
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.rootfs import Roots
from sandbin.engine.sandbox.spec import UNPARKED, SandboxSpec, has_own_hook
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits

_LAUNCHES = {"none": Launch.ON_START, "park": Launch.PARKED, "fork": Launch.FORKED}
# An interpreter sizes itself by these as it starts, so each set of them needs a pool of its own.
_SIZING = ("memory_bytes", "cpu_percent", "stack_bytes", "pids")
_MAX_SIZES = 4  # beside the language's default


class Runtime:
    def __init__(
        self,
        language: Language,
        settings: EngineSettings,
        launcher: Launcher,
        cache: CompileCache,
        roots: Roots,
        budget_bytes: int,
    ) -> None:
        self.language = language
        self.launcher = launcher
        self.tracing = settings.tracing
        self.compiler = None
        if language.entry.compile:
            self.compiler = Compiler(
                language, launcher, cache, settings.cache_dir, roots, budget_bytes
            )
        self._roots = roots
        self._has_pool = settings.pool_size > 0
        # In a plain start, a run's own module would shadow a preloaded one or its imports.
        preloads = [name.partition(".")[0] for name in language.entry.preload]
        modules = [*preloads, *(sys.stdlib_module_names if preloads else ())]
        shadows = (name + end for name in modules for end in (".py", "/"))
        self._read_at_start = (*language.entry.read_at_start, *shadows)
        self._specs: dict[tuple[object, ...], SandboxSpec] = {}
        self._expand = functools.lru_cache(maxsize=64)(self._expand_run)
        self._size_of = functools.lru_cache(maxsize=64)(self._find_size)
        self._sizes = {self._size_of(language.limits): language.limits}

    def spec(
        self, *, fresh: bool = False, buffered: bool = False, limits: Limits | None = None
    ) -> SandboxSpec:
        """Returns the spec of a pooled sandbox, by default with the language's own limits."""
        launch = _LAUNCHES[self.language.entry.warm]
        if launch is Launch.FORKED and (fresh or not self._has_pool):
            launch = Launch.PARKED
        return self._spec(launch, buffered, limits or self.language.limits)

    def warm_specs(self) -> list[SandboxSpec]:
        """Returns a spec for each warm launch mode of the language, even if the pool is off."""
        warm = self.language.entry.warm
        launches = {"none": [], "park": [Launch.PARKED], "fork": [Launch.PARKED, Launch.FORKED]}
        return [self._spec(launch, False, self.language.limits) for launch in launches[warm]]

    def plan(self, request: RunRequest) -> tuple[SandboxSpec, CommandLine | None]:
        """Returns the sandbox spec for a request, and the command line to send, if any.

        A warm interpreter has already fixed its options, environment and size. A request that needs
        different ones gets a sandbox that executes its command when the run starts.
        """
        limits, buffered = request.limits, request.buffered
        argv, environment = self._expand(
            limits, buffered, request.source_name, request.runtime_options
        )
        if not (request.env or request.merge_stderr) and (sized := self._pooled_size(limits)):
            warm = self.spec(fresh=request.fresh, buffered=buffered, limits=sized)
            if argv == warm.argv and not any(
                file.name.startswith(self._read_at_start) for file in request.files
            ):
                if not request.args:
                    return warm, None
                if warm.launch is not Launch.ON_START:
                    return warm, CommandLine(request.args)
        environment = self._complete(argv, {**environment, **request.env}, Launch.ON_START)
        line = CommandLine(
            (*argv, *request.args), environment, limits.stack_bytes, request.merge_stderr
        )
        # The command line carries everything else, so only the root has to match.
        processors = count_processors(limits)
        return self._spec(Launch.ON_START, buffered, self.language.limits, processors), line

    def _find_size(self, limits: Limits) -> tuple[object, ...]:
        """Returns the values that a process started ahead of its run derives from these limits."""
        argv, environment = self._expand(limits, False, self.language.entry.source, ())
        return argv, *environment.items(), limits.stack_bytes, count_processors(limits)

    def _pooled_size(self, limits: Limits) -> Limits | None:
        """Returns the limits of the pooled sandboxes that suit such a run, or None if none do.

        Only limits above the defaults get a pool: below them, an interpreter may not even start.
        """
        size, default = self._size_of(limits), self.language.limits
        if size not in self._sizes and self._has_pool and self.language.entry.warm != "none":
            own = {name: getattr(limits, name) for name in _SIZING}
            is_larger = all(value >= getattr(default, name) for name, value in own.items())
            if is_larger and len(self._sizes) <= _MAX_SIZES:
                self._sizes[size] = default.overridden(own)
        return self._sizes.get(size)

    def _expand_run(
        self, limits: Limits, buffered: bool, source: str, options: tuple[str, ...]
    ) -> tuple[tuple[str, ...], Mapping[str, str]]:
        language, entry = self.language, self.language.entry
        variables = {**entry.env, **({} if buffered else entry.live_env)}
        return (
            expand_command(language, entry.run, limits, [source], options),
            expand_environment(language, variables, limits),
        )

    def _complete(
        self, argv: tuple[str, ...], environment: Mapping[str, str], launch: Launch
    ) -> dict[str, str]:
        completed = with_sanitizer_options(environment, tracing=self.tracing)
        # A run's own variable may have disabled the hook, which is what hides this variable.
        if launch is Launch.ON_START and has_own_hook(argv, environment):
            completed |= UNPARKED
        return completed

    def _spec(
        self, launch: Launch, buffered: bool, limits: Limits, processors: int | None = None
    ) -> SandboxSpec:
        language, entry = self.language, self.language.entry
        processors = processors or count_processors(limits)
        key = launch, buffered and bool(entry.live_env), limits, processors
        if key not in self._specs:
            argv, environment = self._expand(limits, buffered, entry.source, ())
            self._specs[key] = SandboxSpec(
                self._roots.plan(language.folders, processors, files=language.search_path.scripts),
                launch,
                argv,
                self._complete(argv, environment, launch),
                limits,
                tracing=self.tracing,
                preload=entry.preload,
                self_test=tuple(GuestFile(entry.source, code.encode()) for code in entry.self_test),
            )
        return self._specs[key]
