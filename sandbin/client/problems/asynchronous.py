"""One tenant's stored problems, for async code."""

import asyncio
import builtins
import contextlib
import os
import stat
import tempfile
import zipfile
from collections.abc import Callable
from typing import IO

from sandbin._errors import BadRequest
from sandbin._loop_thread import call_back
from sandbin._units import quote
from sandbin.client.opening import AsyncOpener
from sandbin.client.workspaces import transfer
from sandbin.client.workspaces.arguments import PathLike
from sandbin.model.events import Comparison
from sandbin.model.operations import problems as api
from sandbin.model.problems import ProblemInfo, SolutionCheck
from sandbin.model.values import read_name


def _add_below(archive: zipfile.ZipFile, folder: str, prefix: str) -> None:
    """Links are stored as links, so the same rules hold for a folder as for a zip."""
    for entry in sorted(os.scandir(folder), key=lambda it: it.name):
        name = prefix + entry.name
        if name != name.encode(errors="replace").decode():
            raise BadRequest(f"{quote(entry.path)} has a name that is not UTF-8")
        if entry.name.startswith(".") and entry.name != ".timelimit":
            continue
        if entry.is_symlink():
            (link := zipfile.ZipInfo(name)).external_attr = stat.S_IFLNK << 16
            archive.writestr(link, os.fsencode(os.readlink(entry)))
        elif entry.is_dir():
            _add_below(archive, entry.path, f"{name}/")
        elif entry.is_file():
            archive.write(entry, name)
        else:
            raise BadRequest(f"{quote(entry.path)} is neither a file nor a link")


def _pack(folder: str, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        _add_below(archive, folder, "package/")
    file.seek(0)


class AsyncProblems(AsyncOpener):
    """Stores, checks and removes one tenant's problems, for async code.

    Calling this class opens the problems in this process, with no server. A client's `problems` has
    the same methods for a server's.

    Args:
        data_dir: The folder that holds the problems. Several processes may share it.
        tenant: The tenant to act as. Defaults to the operator.
        config: A TOML file of settings. Defaults to SANDBIN_CONFIG.
        **settings: The keys of `WorkspacesKeywords`. They override SANDBIN_* variables and the
            file.

    Raises:
        SettingError: A setting is unknown or invalid.
    """

    async def add(
        self,
        name: str,
        path: PathLike,
        *,
        time_limit_ms: int | str | None = None,
        memory_bytes: int | str | None = None,
        compare: Comparison | None = None,
        tolerance: float | None = None,
        binary: bool = False,
        public: bool | None = None,
    ) -> ProblemInfo:
        """Store a package as a problem's latest version.

        Args:
            name: The name by which runs will ask for it.
            path: A folder or a zip: an ICPC or Polygon package, or NAME.in and NAME.out files.
            time_limit_ms: The CPU time for each test, such as 2000 or "2s", in place of the
                package's. If neither has one, the accepted solutions are run to find it.
            memory_bytes: The memory for each test, such as "256M", in place of the package's.
            compare: For a plain folder, how an output is compared with its answer.
            tolerance: For a plain folder, how far a number may be off.
            binary: Keep the tests byte for byte. By default, text gets LF line ends and no BOM.
            public: Whether anyone may submit to it. By default it stays as it was, or private.

        Raises:
            BadRequest: The package is damaged or too large, or has something that is not supported.
            Conflict: The tenant's problems have no room.
        """
        read_name(name)
        with (
            transfer.local_errors("read", place := os.fspath(path)),
            contextlib.ExitStack() as stack,
        ):
            if os.path.isdir(place):
                file: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                await asyncio.to_thread(_pack, place, file)
            else:
                file = stack.enter_context(open(place, "rb"))
            received = await self._channel.ask(api.UploadForProblem(), file)
        asked = api.AddProblem(
            name=name,
            upload=received.upload,
            time_limit_ms=time_limit_ms,
            memory_bytes=memory_bytes,
            compare=compare,
            tolerance=tolerance,
            binary=binary,
            public=public,
        )
        return await self._channel.ask(asked)

    async def list(self) -> builtins.list[ProblemInfo]:
        """List the latest version of each of the tenant's problems."""
        return await self._channel.ask(api.ListProblems())

    async def get(self, name: str) -> ProblemInfo:
        """Describe the problem called `name`, which may end with `@VERSION`.

        Raises:
            NotFound: There is no such problem.
        """
        name, _, version = name.partition("@")
        return await self._channel.ask(api.GetProblem(name=name, version=version or None))

    async def update(self, name: str, *, public: bool) -> ProblemInfo:
        """Open a problem to anyone's submissions, or close it.

        Args:
            name: The problem.
            public: Whether anyone may submit to it, as `TENANT/NAME`.

        Raises:
            NotFound: There is no such problem.
        """
        return await self._channel.ask(api.UpdateProblem(name=name, public=public))

    async def remove(self, name: str) -> None:
        """Erase the problem called `name`, with all its versions.

        Raises:
            NotFound: There is no such problem.
        """
        await self._channel.ask(api.RemoveProblem(name=name))

    async def verify(
        self, name: str, *, on_check: Callable[[SolutionCheck], object] | None = None
    ) -> builtins.list[SolutionCheck]:
        """Run the solutions that came in a problem's package, and say what each one got.

        Args:
            name: The problem, which may end with `@VERSION`.
            on_check: Called with each `SolutionCheck` as soon as it is known.

        Raises:
            NotFound: There is no such problem.
        """
        problem, checks = await self.get(name), []
        for solution in problem.solutions:
            asked = api.VerifySolution(
                name=problem.name, solution=solution, version=problem.version
            )
            checks.append(await self._channel.ask(asked))
            if on_check:
                await call_back(on_check, checks[-1])
        return checks
