"""Parks Ruby and Java ahead of their runs, while there is demand for them.

Both open their program before they call a start-up hook. So they start on a stand-in, which the
hook deletes before it waits. `guest/park.sh` and the hooks beside it have the details.
"""

import asyncio
import functools
import io
import re
import zipfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbin._native import CommandLine, Launch
from sandbin._units import MIB
from sandbin.engine.compile.compiler import Compiler
from sandbin.engine.execution.monitor import Execution
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.host.processors import count_processors
from sandbin.engine.languages.catalog import COMPILED_FILE, SUPPORT_FOLDER, Language
from sandbin.engine.request import RunRequest
from sandbin.engine.sandbox.launcher import Launcher
from sandbin.engine.sandbox.rootfs import Roots
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.engine.variants import Variants, parking_limits
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure

_GUEST_FOLDER = Path(__file__).parent / "languages" / "guest"
_STAND_IN = f"{SUPPORT_FOLDER}/stand-in"
_TRIAL_INPUT = "first\nsecond\n"
# Ruby reads options from a first line such as `#!/usr/bin/ruby -w` as it starts.
_RUBY_OPTIONS = re.compile(r"#!(?![\w/]*(?:env )?ruby\n)")
# These show the JVM's own command line and age. The agent also shifts objects' identity hashes,
# which decide the order of a hash table that has such objects for keys.
_SHOWS_THE_AGENT = re.compile(
    rb"management|ProcessHandle|jdk\.jfr|SandbinPark|[Hh]ash|to\w*(Set|Map)\b|groupingBy"
)
# An agent makes a JVM's start dearer, and the pool cannot keep up with a long series of cases.
_MOST_JAVA_CASES = 2


class _Hook(NamedTuple):
    options: tuple[str, ...]  # for the interpreter
    files: tuple[GuestFile, ...]  # for its root, the stand-in included
    trial: bytes  # a program that copies stdin to stdout
    expected_bytes: int


async def _read_guest_file(name: str) -> GuestFile:
    content = await asyncio.to_thread((_GUEST_FOLDER / name).read_bytes)
    return GuestFile(f"{SUPPORT_FOLDER}/{name}", content, 0o444)


async def _ruby_hook() -> _Hook:
    hook = await _read_guest_file("park.rb")
    files = (hook, GuestFile(_STAND_IN, b"\n", 0o444))
    return _Hook((f"-r{hook.name}",), files, b"print STDIN.read", 10 * MIB)


async def _java_hook(language: Language, compiler: Compiler) -> _Hook:
    source = (await _read_guest_file("SandbinPark.java"))._replace(name=language.entry.source)
    compiled = await compiler.compile(RunRequest(language, "", language.limits), [source], "")
    if compiled.rejection:
        raise Failure("setup_failed", f"compile the agent: {compiled.report.diagnostics}")
    with zipfile.ZipFile(io.BytesIO(compiled.program)) as jar:
        agent = jar.read("SandbinPark.class")
    with zipfile.ZipFile(stand_in := io.BytesIO(), "w") as jar:
        jar.writestr(zipfile.ZipInfo("META-INF/MANIFEST.MF"), "Premain-Class: SandbinPark\n")
    files = (
        GuestFile(f"{SUPPORT_FOLDER}/agent/SandbinPark.class", agent, 0o444),
        GuestFile(_STAND_IN, stand_in.getvalue(), 0o444),
    )
    options = (f"-Xbootclasspath/a:{SUPPORT_FOLDER}/agent", f"-javaagent:{COMPILED_FILE}")
    return _Hook(options, files, compiled.program, 24 * MIB)


def _suits_ruby(request: RunRequest) -> bool:
    return not (
        request.runtime_options or "/" in request.source_name or _RUBY_OPTIONS.match(request.code)
    )


def _suits_java(request: RunRequest) -> bool:
    """Java's launcher has read its arguments before the agent runs, so a run may have none."""
    if request.args or request.runtime_options not in ((), ("-ea",)):
        return False
    if request.grading and len(request.grading.cases) > _MOST_JAVA_CASES:
        return False
    if any(file.name.endswith((".jar", ".class")) for file in request.files):
        return False  # what they use cannot be searched for
    sources = [file.content for file in request.files if file.name.endswith(".java")]
    sources.append(request.code.encode(errors="surrogateescape"))
    return not any(map(_SHOWS_THE_AGENT.search, sources))


class ParkedRuns:
    """The parked interpreters of Ruby or, with a compiler, of Java."""

    def __init__(
        self,
        language: Language,
        compiler: Compiler | None,
        launcher: Launcher,
        variants: Variants,
        roots: Roots,
        *,
        tracing: bool,
    ) -> None:
        self._language = language
        self._compiler = compiler
        self._launcher = launcher
        self._roots = roots
        self._tracing = tracing
        self._variants = variants
        self._suits: Callable[[RunRequest], bool] = _suits_ruby
        self._make_hook: Callable[[], Awaitable[_Hook]] = _ruby_hook
        self._trial_program = b""
        if compiler:
            self._suits = _suits_java
            self._make_hook = functools.partial(_java_hook, language, compiler)

    def suits(self, request: RunRequest) -> bool:
        """Returns whether a parked interpreter is known to answer this request as a new one."""
        return (
            self._suits(request)
            and not (request.env or request.merge_stderr or request.fresh)
            # An interpreter looks for dot files in its home folder as it starts.
            and not any(file.name.startswith(".") for file in request.files)
        )

    def plan(
        self, request: RunRequest, argv: tuple[str, ...], environment: Mapping[str, str]
    ) -> tuple[SandboxSpec, CommandLine | None] | None:
        """Returns a parked sandbox's spec and the arguments to send it, or None to start anew.

        `argv` and `environment` are those of the plain start, without the run's own arguments.
        """
        if not (limits := parking_limits(request.limits)):
            return None
        name = COMPILED_FILE if self._compiler else request.source_name
        # An old JVM cannot run what an upgraded compiler makes.
        version = self._compiler.fingerprint if self._compiler else name
        spec = self._variants.find_or_want(
            (self._language, version, argv, *environment.items(), limits),
            functools.partial(self._make_spec, name, argv, environment, limits),
            functools.partial(self._try_out, name),
        )
        return (spec, CommandLine(request.args) if request.args else None) if spec else None

    async def _make_spec(
        self, name: str, argv: tuple[str, ...], environment: Mapping[str, str], limits: Limits
    ) -> SandboxSpec:
        language = self._language
        hook = await self._make_hook()
        self._trial_program = hook.trial
        starter = await _read_guest_file("park.sh")
        files = (*language.search_path.scripts, starter, *hook.files)
        variables = (f"{variable}={value}" for variable, value in environment.items())
        command = (*variables, argv[0], *hook.options, *argv[1:])
        return SandboxSpec(
            self._roots.plan(language.folders, count_processors(limits), files=files),
            Launch.PARKED,
            ("/bin/sh", starter.name, _STAND_IN, f"./{name}", *command),
            {"PATH": language.search_path.value},
            limits,
            tracing=self._tracing,
            expected_bytes=hook.expected_bytes,
        )

    async def _try_out(self, name: str, spec: SandboxSpec) -> str | None:
        stdin = Stdin(_TRIAL_INPUT.encode(), closed=True)
        async with self._launcher.sandbox(spec, spec.limits) as (sandbox, _):
            execution = Execution(sandbox, spec.limits, stdin, lambda _: None, merge_chunks=True)
            outcome = await execution.run([GuestFile(name, self._trial_program)])
        answer = outcome.judgement.verdict, outcome.stdout, outcome.stderr
        is_right = answer == ("ok", _TRIAL_INPUT, "")
        return None if is_right else f"a parked {self._language.name} failed: {answer}"
