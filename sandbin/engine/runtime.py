"""One language, ready to run on one engine: its blueprints and its compiler."""

import functools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from sandbin._native import CommandLine, Launch
from sandbin.engine.blueprint import Blueprint, draw_blueprint
from sandbin.engine.compile_cache import CompileCache
from sandbin.engine.compiler import Compiler
from sandbin.engine.languages import SUPPORT_FOLDER, Language
from sandbin.engine.launcher import Launcher
from sandbin.engine.limits import Limits
from sandbin.engine.placeholders import expand_command, expand_environment
from sandbin.engine.request import RunRequest
from sandbin.engine.rootfs import plan_root

_LAUNCHES = {"none": Launch.ON_START, "park": Launch.PARKED, "fork": Launch.FORKED}
_UNPARKED = {"SANDBIN_UNPARKED": "1"}  # tells a start-up hook not to wait


class Runtime:
    def __init__(
        self,
        language: Language,
        launcher: Launcher,
        cache: CompileCache,
        cache_dir: Path,
        private: Sequence[Path],
        budget_bytes: int,
        *,
        may_fork: bool,
    ) -> None:
        plan = functools.partial(plan_root, language.toolchain.folders, private)
        self.language = language
        self.launcher = launcher
        self.compiler = None
        if language.entry.compile:
            self.compiler = Compiler(language, launcher, cache, cache_dir, plan, budget_bytes)
        self._root = plan({})
        self._may_fork = may_fork
        # A run's own module would have come before a preload, or before what that imports.
        preloads = [name.partition(".")[0] for name in language.entry.preload]
        modules = [*preloads, *(sys.stdlib_module_names if preloads else ())]
        shadows = (name + end for name in modules for end in (".py", "/"))
        self._read_at_start = (*language.entry.read_at_start, *shadows)
        self._blueprints: dict[tuple[Launch, bool], Blueprint] = {}
        self._expand = functools.lru_cache(maxsize=64)(self._expand_run)

    def blueprint(self, *, fresh: bool = False, buffered: bool = False) -> Blueprint:
        launch = _LAUNCHES[self.language.entry.warm]
        if launch is Launch.FORKED and (fresh or not self._may_fork):
            launch = Launch.PARKED
        return self._blueprint(launch, buffered)

    def plan(self, request: RunRequest) -> tuple[Blueprint, CommandLine | None]:
        """A run is executed at its start if it wants what a waiting interpreter has fixed."""
        limits, entry = request.limits, self.language.entry
        warm = self.blueprint(fresh=request.fresh, buffered=request.buffered)
        argv, environment = self._expand(
            limits, request.buffered, request.source_name, request.runtime_options
        )
        if (
            (argv, environment) == (warm.argv, warm.environment)
            and limits.stack_bytes == warm.limits.stack_bytes
            and not (request.env or request.merge_stderr)
            and not any(file.name.startswith(self._read_at_start) for file in request.files)
        ):
            if not request.args:
                return warm, None
            if warm.launch is not Launch.ON_START:
                return warm, CommandLine(request.args)
        environment = {**environment, **request.env}
        # A run's own variable may have taken the hook's place, and then nothing would hide this.
        if entry.warm != "none" and any(
            SUPPORT_FOLDER in word for word in (*argv, *environment.values())
        ):
            environment |= _UNPARKED
        line = CommandLine(
            (*argv, *request.args), environment, limits.stack_bytes, request.merge_stderr
        )
        return self._blueprint(Launch.ON_START, request.buffered), line

    def _variables(self, buffered: bool) -> Mapping[str, str]:
        entry = self.language.entry
        return {**entry.env, **({} if buffered else entry.live_env)}

    def _expand_run(
        self, limits: Limits, buffered: bool, source: str, options: tuple[str, ...]
    ) -> tuple[tuple[str, ...], Mapping[str, str]]:
        language = self.language
        return (
            expand_command(language, language.entry.run, limits, [source], options),
            expand_environment(language, self._variables(buffered), limits),
        )

    def _blueprint(self, launch: Launch, buffered: bool) -> Blueprint:
        language = self.language
        key = launch, buffered and bool(language.entry.live_env)
        if key not in self._blueprints:
            self._blueprints[key] = draw_blueprint(
                language,
                self._root,
                language.entry.run,
                self._variables(buffered),
                language.limits,
                launch,
            )
        return self._blueprints[key]
