"""sandbin doctor: tries each thing that sandbin needs, and says how to fix what fails."""

import argparse
import asyncio
import os
import platform
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sandbin._errors import BadRequest, HostError, SandbinError
from sandbin._settings import ENGINE_NAMES, Settings
from sandbin._units import MIB, format_bytes
from sandbin.cli.support.options import add_settings, read_settings
from sandbin.engine.languages.catalog import Language, read_entries
from sandbin.engine.request import RunRequest
from sandbin.images.operations import ImageOperations
from sandbin.model.events import Result
from sandbin.model.operations.images import BuildImage
from sandbin.model.operations.workspaces import CreateWorkspace, StartCommand
from sandbin.model.wire import Json
from sandbin.workspace.on_demand import StoresOnDemand
from sandbin.workspace.operations import Operations
from sandbin.workspace.registry.tenants import OPERATOR
from sandbin.workspace.service import OperationCall, WorkspaceService, answer_to

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine

_PACKAGES = {
    "python": "python3",
    "node": "nodejs",
    "c": "gcc libc6-dev",
    "go": "golang-go",
    "cpp": "g++",
    "rust": "rustc",
    "java": "default-jdk-headless",
    "typescript": "node-typescript",
    "csharp": "mono-mcs libmono-system-numerics4.0-cil",
    "kotlin": "kotlin default-jdk-headless",
    "php": "php-cli",
    "pypy": "pypy3",
    "sql": "sqlite3",
    "lua": "lua5.4",
    "r": "r-base-core",
    "haskell": "ghc",
    "pascal": "fp-compiler",
    "fortran": "gfortran",
    "scala": "scala default-jdk-headless",
    "d": "gdc",
    "lisp": "sbcl",
    "multifile": "bash tar findutils",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--all-languages", action="store_true", help="try the on-demand languages too"
    )
    add_settings(parser, ENGINE_NAMES)


def execute(arguments: argparse.Namespace) -> int:
    check = _HostCheck(replace(read_settings(arguments), pool_size=0), arguments.all_languages)
    asyncio.run(check.run())
    print(f"{check.failures} to fix." if check.failures else "This host is ready.")
    return 1 if check.failures else 0


def _install(name: str) -> str:
    return f"sudo apt-get install {_PACKAGES.get(name, name)}"


class _HostCheck:
    def __init__(self, settings: Settings, all_languages: bool) -> None:
        self._settings = settings
        self._all_languages = all_languages
        self.failures = 0

    def _say(self, mark: str, subject: str, detail: str, fix: str | None = None) -> None:
        self.failures += mark == "FAIL"
        print(f"{mark:<5} {subject}: {detail}", flush=True)
        if fix:
            print(f"\n{fix}\n", flush=True)  # not indented, so that it can be pasted

    async def run(self) -> None:
        self._try_folder("cache folder", self._settings.cache_dir)
        self._try_folder("data folder", self._settings.data_dir)
        try:
            engine = await self._open_engine()
        except HostError as error:
            self._say("FAIL", "host", error.problem, error.fix)
            return
        try:
            await engine.check()
            self._say(
                "ok", "sandbox", f"every namespace and the filter, on Linux {platform.release()}"
            )
            if engine.host.cgroups:
                await self._try_limits(engine)
            engine.images = engine.problems = StoresOnDemand(self._settings, engine)
            await self._try_workspaces(engine)
            await self._try_languages(engine)
        except HostError as error:
            self._say("FAIL", "sandbox", error.problem, error.fix)
        finally:
            await engine.close()

    async def _open_engine(self) -> "Engine":
        from sandbin.engine.engine import Engine  # which needs the native helper

        try:
            engine = await Engine.open(self._settings, owns_process=True)
        except HostError as error:
            # Go on without cgroups, so that one run of the doctor finds every problem.
            engine = await Engine.open(replace(self._settings, rlimit_only=True))
            self._say("FAIL", "cgroups", error.problem, error.fix)
            return engine
        if tree := engine.host.cgroups:
            kind = "v2" if len(tree.hierarchies) == 1 else "hybrid"
            user = "root" if engine.host.uid_allocator else "rootless"
            self._say(
                "ok",
                "cgroups",
                f"{kind}, {user}, {format_bytes(engine.host.budget_bytes)} for sandboxes",
            )
        else:
            self._say("note", "cgroups", "none, so only rlimits apply")
        return engine

    def _try_folder(self, subject: str, folder: Path) -> None:
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            fix = f"sudo install -d -m 700 -o {os.geteuid()} {shlex.quote(str(folder))}"
            self._say("FAIL", subject, f"cannot write {folder}: {error.strerror}", fix)
        else:
            self._say("ok", subject, str(folder))

    async def _try_limits(self, engine: "Engine") -> None:
        """Checks that the memory, process and CPU limits are enforced.

        Each test only slightly exceeds its limit, so it is harmless if the limit does not hold.
        """
        if not (bash := engine.catalog.available.get("bash")):
            self._say("note", "limits", "not tried, for want of bash")
            return

        async def trial(code: str, **limits: int) -> Result:
            return await engine.run(RunRequest(bash, code, bash.limits.overridden(limits)))

        memory = await trial(
            "head -c 24M /dev/zero > /tmp/x",
            memory_bytes=8 * MIB,
            file_size_bytes=32 * MIB,
            tmpfs_bytes=32 * MIB,
        )
        pids = await trial(
            "exec /bin/sh -c 'sleep 1 & sleep 1 & sleep 1 & wait'", pids=2, wall_clock_ms=1000
        )
        cpu = await trial("while :; do :; done", cpu_percent=10, wall_clock_ms=500)
        for controller, holds in (
            ("memory", memory.verdict == "memory_limit"),
            ("pids", pids.pids_max_hits > 0),
            ("cpu", cpu.verdict == "timeout" and cpu.cpu_ms < 250),
        ):
            if holds:
                self._say("ok", f"{controller} limit", "holds")
            else:
                fix = f"cat /proc/cgroups  # then boot with cgroup_enable={controller}"
                self._say("FAIL", f"{controller} limit", "does not hold", fix)

    async def _try_workspaces(self, engine: "Engine") -> None:
        """Tries a workspace command. A failure is only a note, since runs need no workspaces."""

        from sandbin.engine.host.disks import why_no_disks  # which needs the native helper

        async def the_engine() -> "Engine":
            return engine

        # Beside the data folder, since images need some things of its file system.
        data_dir = self._settings.data_dir
        nearest = next(path for path in (data_dir, *data_dir.parents) if os.path.exists(path))
        folder = tempfile.TemporaryDirectory(dir=nearest if os.access(nearest, os.W_OK) else None)
        stores: Json = {"data_dir": Path(folder.name), "database": None, "blobs": None}
        service = WorkspaceService(
            replace(self._settings, workspace_setup={}, **stores), the_engine
        )
        operations = Operations(service, ImageOperations(service).handlers)
        command = StartCommand(name="trial", command="sh", args=["-c", ": > file"], wait=True)
        try:
            await operations.perform(call := OperationCall(OPERATOR, CreateWorkspace(name="trial")))
            result = (await answer_to(command, operations.perform, call)).result
            problem = result.message if result and result.commit != 1 else None
        except SandbinError as error:
            problem = str(error)
        try:
            self._say("note" if problem else "ok", "workspaces", problem or "a command commits")
            if why := why_no_disks(is_root=bool(engine.host.uid_allocator)):
                self._say("note", "scratch disks", f"commands write to memory, since {why}")
            await self._try_images(operations, has_users=bool(engine.host.uid_allocator))
        finally:
            await service.close()
            folder.cleanup()

    async def _try_images(self, operations: Operations, *, has_users: bool) -> None:
        """Builds an empty image, and starts a command on it, which needs every mount."""
        build = BuildImage(name="trial:latest", dockerfile="FROM scratch\nWORKDIR /a", wait=True)
        command = StartCommand(name="image", command="none", wait=True)
        try:
            await operations.perform(call := OperationCall(OPERATOR, build))
            await operations.perform(call.instead(CreateWorkspace(name="image", image=build.name)))
            result = (await answer_to(command, operations.perform, call)).result
            problem = result.message if result and result.exit_code != 127 else None
        except SandbinError as error:
            problem = str(error)
        self._say(
            "note" if problem else "ok",
            "images",
            problem or "one builds, and a workspace opens on it",
        )
        if not has_users:
            why = (
                "root is the only one, and files have no other owner; run sandbin as root for more"
            )
            self._say("note", "users in images", why)

    async def _try_languages(self, engine: "Engine") -> None:
        entries = read_entries(self._settings)
        left_out = [n for n, it in entries.items() if it.on_demand and not self._all_languages]
        for name, language in engine.catalog.available.items():
            if name not in left_out:
                await self._try_language(engine, language)
        for name, why in engine.catalog.missing.items():
            if name not in left_out:
                self._say("note", name, why + (f"; {_install(name)}" if "installed" in why else ""))
        if found := [name for name in left_out if name in engine.catalog.available]:
            self._say("note", "on demand", f"{', '.join(found)}; --all-languages tries them")

    async def _try_language(self, engine: "Engine", language: Language) -> None:
        program = language.toolchain.program
        if language.entry.hello is None:
            self._say("note", language.name, f"{program}; not tried, for want of a `hello` program")
            return
        try:
            result = await engine.run(RunRequest(language, language.entry.hello, language.limits))
        except BadRequest as error:  # its image is missing
            self._say("FAIL", language.name, str(error))
            return
        if result.verdict == "ok" and result.stdout.strip() == "hello":
            self._say("ok", language.name, program)
            await self._try_warm_starts(engine, language)
        else:
            detail = f"{result.message} {result.stderr.strip()[-300:]}"
            outside = [path for path in language.toolchain.folders if not path.startswith("/usr")]
            fix = f"chmod -R a+rX {shlex.join(outside)}" if outside else _install(language.name)
            self._say("FAIL", language.name, detail, fix)

    async def _try_warm_starts(self, engine: "Engine", language: Language) -> None:
        for launch, difference in (await engine.warm_differences(language)).items():
            start = launch.name.lower()
            subject = f"{language.name}, {start}"
            if difference:
                instead = "park" if start == "forked" else "none"
                fix = f"export SANDBIN_LANGUAGES={language.name}.warm={instead}"
                self._say("FAIL", subject, difference, fix)
                break
            if language.entry.self_test:
                self._say("ok", subject, "answers as the plain interpreter does")
