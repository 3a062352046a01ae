"""One language, ready to run on one engine: its blueprints and its compiler."""

import functools
from collections.abc import Sequence
from pathlib import Path

from sandbin._native import Launch
from sandbin.engine.blueprint import Blueprint, draw_blueprint
from sandbin.engine.compile_cache import CompileCache
from sandbin.engine.compiler import Compiler
from sandbin.engine.languages import Language
from sandbin.engine.launcher import Launcher
from sandbin.engine.rootfs import plan_root

_LAUNCHES = {"none": Launch.ON_START, "park": Launch.PARKED, "fork": Launch.FORKED}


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
        self.compiler = None
        if language.entry.compile:
            self.compiler = Compiler(language, launcher, cache, cache_dir, plan, budget_bytes)
        self._root = plan({})
        self._may_fork = may_fork
        self._blueprints: dict[tuple[Launch, bool], Blueprint] = {}

    def blueprint(self, *, fresh: bool = False, buffered: bool = False) -> Blueprint:
        entry = self.language.entry
        launch = _LAUNCHES[entry.warm]
        if launch is Launch.FORKED and (fresh or not self._may_fork):
            launch = Launch.PARKED
        key = launch, buffered and bool(entry.live_env)
        if key not in self._blueprints:
            variables = {**entry.env, **({} if buffered else entry.live_env)}
            self._blueprints[key] = draw_blueprint(
                self.language, self._root, entry.run, variables, self.language.limits, launch
            )
        return self._blueprints[key]
