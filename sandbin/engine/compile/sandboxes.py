"""Runs a language's build commands in sandboxes, and reads what they made."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from sandbin._native import CommandLine, Launch
from sandbin.engine.execution.guest_files import open_file
from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.host.processors import count_processors
from sandbin.engine.languages.catalog import COMPILED_FILE, Language
from sandbin.engine.languages.placeholders import expand_command, expand_environment
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.rootfs import Roots
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits

T = TypeVar("T")


class BuildSandboxes:
    def __init__(self, language: Language, launcher: Launcher, roots: Roots) -> None:
        self.language = language
        self.launcher = launcher
        self._roots = roots

    def spec(
        self, command: Sequence[str], limits: Limits, binds: Mapping[str, Path]
    ) -> SandboxSpec:
        language = self.language
        scripts = language.search_path.scripts
        root = self._roots.plan(
            language.folders, count_processors(limits), files=scripts, binds=binds
        )
        argv = expand_command(language, command, limits)
        environment = expand_environment(language, language.entry.compile_env, limits)
        return SandboxSpec(root, Launch.ON_START, argv, environment, limits)

    async def execute(
        self,
        spec: SandboxSpec,
        files: Sequence[GuestFile],
        read_result: Callable[[int], T],
        line: CommandLine | None = None,
        limits: Limits | None = None,
    ) -> tuple[Outcome, T | None, float]:
        """Runs a command. Returns its outcome, its result, and the seconds waited for memory.

        If the command succeeds, `read_result` gets its working folder in a thread, and closes it.
        """
        stdin = Stdin(closed=True)
        limits = limits or spec.limits
        async with self.launcher.sandbox(spec, limits) as (sandbox, waited_s):
            execution = Execution(sandbox, limits, stdin, lambda _: None, merge_chunks=True)
            outcome = await execution.run(files, line, keep_work=True)
            if outcome.judgement.verdict != "ok":
                return outcome, None, waited_s
            # Shielded, because the thread is what closes the folder.
            loop = asyncio.get_running_loop()
            harvesting = loop.run_in_executor(None, read_result, sandbox.take_work_folder())
            return outcome, await asyncio.shield(harvesting), waited_s


def read_program(folder: int) -> bytes | None:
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
