"""Inspect's sandbox interface, on a live session."""

import asyncio
import contextlib
import errno
import os
import posixpath
from collections.abc import Iterator
from typing import ClassVar, Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from sandbin import (
    AsyncCommand,
    AsyncSession,
    BadRequest,
    CommandResult,
    Conflict,
    SandbinError,
)
from sandbin._units import KIB, format_bytes
from sandbin.client.workspaces.command import undone_if_cancelled
from sandbin.integrations.inspect_ai.config import Service, read_services
from sandbin.integrations.inspect_ai.resources import Resources, cancel_once
from sandbin.model.verdict import signal_number

_INLINE_STDIN_BYTES = 256 * KIB  # more is streamed, since a server limits a request's size
_LEAST_OUTPUT_BYTES = 512 * KIB  # even the smallest session has room for this much
_MAX_OPERATIONS = 60  # a session has 64 processes
_CANNOT_BECOME = "cannot become "
_ERRNOS = {os.strerror(number): number for number in errno.errorcode}
_ERRNOS["it is no regular file"] = errno.EINVAL


@sandboxenv(name="sandbin")
class SandbinEnvironment(SandboxEnvironment):
    """One sandbox of one sample: a workspace with a live session."""

    # Inspect calls `task_init` and `task_cleanup` once for each configuration. All of them share
    # one engine, and so one memory budget, until the last is cleaned up.
    _resources: ClassVar[Resources | None] = None
    _users: ClassVar[int] = 0
    _services: ClassVar[dict[SandboxEnvironmentConfigType | None, dict[str, Service]]] = {}

    def __init__(self, workspace: str, session: AsyncSession, service: Service) -> None:
        super().__init__()
        self.workspace = workspace
        """The name of the sandbox's workspace."""
        self.session = session
        """The live session, for what Inspect has no method for, such as `fork`."""
        self._service = service
        self._slots = asyncio.Semaphore(_MAX_OPERATIONS)

    @classmethod
    def config_files(cls) -> list[str]:
        """Return the files that Inspect looks for beside a task, in order."""
        stems = "compose", "docker-compose"
        return [f"{stem}.{suffix}" for stem in stems for suffix in ("yaml", "yml")] + ["Dockerfile"]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Check the configuration, and build or pull its images.

        Raises:
            BadRequest: The configuration asks for something that sandbin cannot do.
            Conflict: A build or a pull failed.
        """
        services = read_services(config)
        resources = SandbinEnvironment._resources = SandbinEnvironment._resources or Resources()
        SandbinEnvironment._users += 1
        try:
            cls._services[config] = {
                name: await cancel_once(resources.prepare(service))
                for name, service in services.items()
            }
        except BaseException:
            await cls.task_cleanup(task_name, config, True)  # which Inspect will not call now
            raise

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """Start a new sandbox for each service, and return them with the default one first."""
        if not (resources := cls._resources) or config not in cls._services:
            raise SandboxUnavailableError("call task_init with this config before sample_init")
        environments: dict[str, SandboxEnvironment] = {}

        async def open_all() -> None:
            # Each is recorded here, since a result that comes with a cancellation is dropped.
            for name, service in cls._services[config].items():
                environments[name] = cls(*await resources.open(service, task_name), service)

        try:
            await cancel_once(open_all())
        except BaseException:
            await cls.sample_cleanup(task_name, config, environments, True)
            raise
        return environments

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        """End the sample's sandboxes and delete their files, even if it was interrupted."""
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                if cls._resources:
                    await cls._resources.remove(environment.as_type(cls).workspace)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        """Remove all that the eval made. Without `cleanup`, keep and list its workspaces."""
        if not (resources := SandbinEnvironment._resources):
            return
        SandbinEnvironment._users -= 1
        if SandbinEnvironment._users:
            return
        SandbinEnvironment._resources = None
        cls._services.clear()
        with anyio.CancelScope(shield=True):
            async with contextlib.aclosing(resources):
                for name in [] if cleanup else await resources.keep_workspaces():
                    print(f"Kept {name}. To remove it: inspect sandbox cleanup sandbin {name}")

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Delete the workspace called `id`, or all that earlier evals left."""
        async with contextlib.aclosing(Resources()) as resources:
            await resources.remove_leftovers(id)

    def default_polling_interval(self) -> float:
        """Return the seconds between Inspect's polls of a service. A command is cheap here."""
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Run a command, as `SandboxEnvironment.exec` describes.

        A stream that passes Inspect's limit loses its beginning. A command that timed out is never
        run again, and `concurrency` has no effect.
        """
        env = {**self._service.env, **(env or {})}
        if any("\0" in word for word in (*cmd, *env.values())):
            raise ValueError("embedded null byte")  # Inspect passes these words on to the model
        stdin = input.encode() if isinstance(input, str) else input or b""
        folder, user = self._path(cwd or ""), self._user(user or None)
        try:
            async with self._slots:
                result, kept_bytes = await cancel_once(
                    self._run(cmd, stdin, folder, env, user, timeout or None)
                )
        except BadRequest:
            raise
        except SandbinError as error:
            raise SandboxUnavailableError(str(error)) from error
        return _exec_result(result, kept_bytes)

    async def _run(
        self,
        cmd: list[str],
        stdin: bytes,
        cwd: str,
        env: dict[str, str],
        user: str | None,
        timeout: int | None,
    ) -> tuple[CommandResult, int]:
        """Returns the result, and how much of each stream there was room to keep."""
        is_inline = len(stdin) <= _INLINE_STDIN_BYTES
        kept_bytes = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        while True:
            starting = self.session.start_process(
                cmd[0] if cmd else "",
                cmd[1:],
                cwd,
                env,
                timeout,
                user=user,
                stdin=stdin if is_inline else b"",
                close_stdin=is_inline,
                limits={"output_bytes": kept_bytes},
            )
            try:
                async with undone_if_cancelled(starting, AsyncCommand.cancel) as command:
                    if not is_inline:
                        await command.send(stdin)
                        await command.close_stdin()
                    return await command.wait(), kept_bytes
            except (BadRequest, Conflict) as error:
                # A session's commands share its room for output. This one has not started, so
                # ask for less, and then wait for another to end.
                if "limits.outputBytes" not in str(error):
                    raise
                if kept_bytes > _LEAST_OUTPUT_BYTES:
                    kept_bytes = max(kept_bytes // 2, _LEAST_OUTPUT_BYTES)
                elif isinstance(error, Conflict):
                    await asyncio.sleep(0.05)
                else:
                    raise

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        """Write a file and make its folders, as `SandboxEnvironment.write_file` describes."""
        with _file_errors(file):
            async with self._slots:
                path, user = self._path(file), self._user(user)
                await cancel_once(self.session.write(path, contents, user=user))

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...
    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...
    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        """Read a file, as `SandboxEnvironment.read_file` describes."""
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _file_errors(file):
            async with self._slots:
                path, user = self._path(file), self._user(user)
                content = await cancel_once(self.session.read(path, user=user, length=most + 1))
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    def _path(self, path: str) -> str:
        if "\0" in path:
            raise ValueError("embedded null byte")
        return posixpath.join(self._service.working_dir or "/", path)

    def _user(self, user: str | None) -> str | None:
        if user == "":
            raise SandboxUserUnsupportedError("user is empty; name one, or pass None")
        if user and not self._service.image:
            raise SandboxUserUnsupportedError(
                f"user is {user!r}, but only a sandbox on an image has users; give the task one"
            )
        return user or self._service.user


def _last_bytes(text: str, most: int) -> str:
    # A cut may split a character, and that piece is dropped.
    return text.encode()[-most:].decode(errors="ignore")


def _exec_result(result: CommandResult, kept_bytes: int) -> ExecResult[str]:
    """Convert a command's result, or raise the error that Inspect expects for it."""
    most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
    stdout, stderr = (_last_bytes(text, most) for text in (result.stdout, result.stderr))
    if result.verdict == "timeout":
        raise SandboxTimeoutError(result.message, stdout + stderr or None, reason="command")
    if result.reason in ("cancelled", "shutdown"):  # its session was ended
        raise SandboxUnavailableError(result.message)
    code = 128 + signal_number(result.signal) if result.signal else result.exit_code
    if code is None:
        raise SandboxUnavailableError(result.message)
    if code == 126 and result.stderr.startswith("sandbin: cannot "):  # it never started
        problem = result.stderr.removeprefix("sandbin: ").strip()
        if problem.startswith(_CANNOT_BECOME):
            raise SandboxUserUnsupportedError(problem)
        if problem.endswith(os.strerror(errno.EACCES)):
            raise PermissionError(errno.EACCES, problem)
    if result.truncated and kept_bytes < most:
        # The caller had reason to expect all of it, so do not drop any in silence.
        raise OutputLimitExceededError(format_bytes(kept_bytes), stdout + stderr)
    return ExecResult(success=code == 0, returncode=code, stdout=stdout, stderr=stderr)


@contextlib.contextmanager
def _file_errors(file: str) -> Iterator[None]:
    """Raise what `open` would. The message of a failed file operation ends with its cause."""
    try:
        yield
    except SandbinError as error:
        before, _, cause = str(error).rpartition(": ")
        if before.rpartition(": ")[2].startswith(_CANNOT_BECOME):
            raise SandboxUserUnsupportedError(str(error)) from error
        if cause in _ERRNOS:
            raise OSError(_ERRNOS[cause], cause, file) from error  # which picks the subclass
        if isinstance(error, BadRequest):
            raise
        raise SandboxUnavailableError(str(error)) from error
