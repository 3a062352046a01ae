"""A sandbox's live session, with E2B's ideas of its users, their folders and its processes."""

import contextlib
import posixpath
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from sandbin._errors import BadRequest, SandbinError
from sandbin._units import MIB, quote
from sandbin.http.messages import HttpError
from sandbin.model.operations.session_files import StatSessionPath
from sandbin.model.operations.workspaces import StartCommand
from sandbin.model.wire import Json
from sandbin.workspace.execution.session_files import SessionFiles, Watch
from sandbin.workspace.registry.tenants import Tenant
from sandbin.workspace.service import WorkspaceService
from sandbin.workspace.versions.workspace_row import WorkspaceRow

if TYPE_CHECKING:
    from sandbin.api.compat.e2b.processes import Process
    from sandbin.workspace.execution.command import RunningCommand
    from sandbin.workspace.execution.previews import Exposure
    from sandbin.workspace.execution.session import LiveSession

HOME = "/home/user"
_HOST_UID = 1000
_MAKE_FOR = """top=$1; while [ ! -e "${top%/*}/" ]; do top=${top%/*}; done
[ ! -e "$top" ] && mkdir -p "${1%/*}/" && "$2" "$1" && chown -R "$3" "$top"
"""


class User(NamedTuple):
    name: str | None  # None for the session's usual one
    home: str

    def path(self, given: object) -> str:
        """Returns an absolute path. `~` and relative paths count from the user's folder."""
        if isinstance(given, str):
            is_at_home = given == "~" or given.startswith("~/")
            given = posixpath.join(self.home, given[2:] if is_at_home else given)
        checked: str = StatSessionPath.read_known({"name": "", "path": given}).path
        return posixpath.normpath(checked)


class Guest:
    """All of this is lost when the session ends."""

    def __init__(
        self, service: WorkspaceService, tenant: Tenant, row: WorkspaceRow, session: "LiveSession"
    ) -> None:
        self.service = service
        self.tenant = tenant
        self.row = row
        self.session = session
        self.has_ended = False
        self.usual_user = User(None, HOME)
        self.processes: dict[int, Process] = {}
        self.watches: dict[str, tuple[Watch, Json]] = {}
        self.ports: dict[int, Exposure] = {}
        self.cell_counts: dict[str, int] = {}
        self._accounts: dict[str, list[list[str]]] = {"passwd": [], "group": []}
        session.on_end.append(self._on_end)

    def _on_end(self) -> None:
        self.has_ended = True
        for exposure in self.ports.values():
            exposure.drop_connections()

    @property
    def has_image(self) -> bool:
        return "image" in self.row.settings

    def files(self, user: User) -> SessionFiles:
        return SessionFiles(self.session, user.name)

    async def enter(self, working_dir: str | None) -> None:
        """On an image, picks the folder that the usual user starts in."""
        if self.has_image:
            self.usual_user = User(None, working_dir or HOME)
            files = self.files(self.usual_user)
            with contextlib.suppress(SandbinError):
                await files.change("mkdir", self.usual_user.home)
            try:
                await files.describe("stat", self.usual_user.home)
            except SandbinError:
                self.usual_user = User(None, "/work")

    async def _account(self, table: str, column: int, value: str) -> list[str] | None:
        """Finds a line of /etc/passwd or /etc/group, which is read again if it lacks that one."""
        for is_fresh in (False, True):
            if is_fresh:
                content = b""
                with contextlib.suppress(SandbinError):
                    reading = self.files(self.usual_user).run("read", f"/etc/{table}", 0, MIB // 16)
                    async with contextlib.aclosing(reading):
                        async for piece in reading:
                            if len(content := content + piece) > MIB // 16:
                                break
                lines = content.decode(errors="replace").splitlines()
                self._accounts[table] = [(line + ":" * 6).split(":") for line in lines]
            if found := [line for line in self._accounts[table] if line[column] == value]:
                return found[0]
        return None

    async def user(self, name: str) -> User:
        """Without an image there is one user, whatever name is asked for."""
        if not name or not self.has_image:
            return self.usual_user
        if account := await self._account("passwd", 0, name):
            return User(name, account[5] or "/")
        if name == "user":  # which older SDKs send by themselves
            return self.usual_user
        raise HttpError(401, f"invalid username: {quote(name)}")

    async def create(
        self,
        user: User,
        path: str,
        program: Literal["mkdir", "touch"],
        make: Callable[[], Awaitable[None]],
    ) -> None:
        """Calls `make`. As on E2B, root makes a path that the user may not, and hands it over."""
        try:
            await make()
        except BadRequest:
            if not self.has_image:
                raise
            if account := user.name and await self._account("passwd", 0, user.name):
                owner = f"{account[2]}:{account[3]}"
            else:
                [work] = await self.files(user).describe("stat", "/work")
                owner = f"{work.uid}:{work.gid}"
            arguments = ["-c", _MAKE_FOR, "sh", path, program, owner]
            command = await self.start({"command": "/bin/sh", "args": arguments, "user": "0"})
            await command.finished.wait()
            if not command.result or command.result.verdict != "ok":
                raise
            if program == "touch":
                await make()

    async def name_of(self, table: str, number: int) -> str:
        if not self.has_image:
            return "user" if number == _HOST_UID else "root"
        account = await self._account(table, 2, str(number))
        return account[0] if account else str(number)

    async def start(self, fields: Json) -> "RunningCommand":
        asked = StartCommand.from_fields({"name": "", "session": self.session.id, **fields})
        request = self.service.reader.command(self.tenant, asked)
        registry = await self.service.command_registry()
        return await registry.start(self.tenant, self.row, request, self.session)
