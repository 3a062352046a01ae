"""Workspaces without a server: the stores and the engine run in a thread of this process."""

import asyncio
import atexit
import contextlib
import json
import os
from pathlib import Path
from typing import IO, TYPE_CHECKING, Unpack

from sandbin._errors import SettingError
from sandbin._loop_thread import LoopThread
from sandbin._settings import WORKSPACE_NAMES, Settings, load_settings, suggest
from sandbin.client.calls import encode_body
from sandbin.client.transport import Sink
from sandbin.client.workspaces.arguments import plain
from sandbin.images.operations import ImageOperations
from sandbin.interpreter.operations import InterpreterOperations
from sandbin.model.events import Result
from sandbin.model.lazy_json import Encoded
from sandbin.model.operations import A, Operation
from sandbin.model.wire import Json
from sandbin.problems.operations import ProblemOperations
from sandbin.shell.operations import ShellOperations
from sandbin.submission.options import RunOptions, to_fields
from sandbin.submission.programs import RequestLimits
from sandbin.submission.reader import read_request
from sandbin.workspace.operations import Operations
from sandbin.workspace.registry.tenants import OPERATOR, Tenant
from sandbin.workspace.requests import read_tenant
from sandbin.workspace.service import OperationCall, WorkspaceService, private_folders
from sandbin.workspace.threads import Once

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine


class EmbeddedChannel:
    def __init__(
        self, settings: Settings, config: str | None, tenant: str | None, *, owns_process: bool
    ) -> None:
        config = config or os.environ.get("SANDBIN_CONFIG")
        self._private = private_folders(settings) + ([Path(config)] if config else [])
        self._owns_process = owns_process
        self._tenant = None if tenant in (None, OPERATOR.name) else read_tenant(tenant)
        self._engine: Once[Engine] = Once(lambda: asyncio.create_task(self._open_engine()))
        self._changes: set[asyncio.Task[object]] = set()
        service = WorkspaceService(settings, self._engine)
        higher = ShellOperations(service).handlers | ImageOperations(service).handlers
        higher |= InterpreterOperations(service).handlers | ProblemOperations(service).handlers
        self._operations = Operations(service, higher)
        self.loop_thread = LoopThread("Workspaces", self._wind_up)
        atexit.register(self.stop)

    @classmethod
    def open(
        cls, given: Json, config: str | os.PathLike[str] | None, tenant: str | None
    ) -> "EmbeddedChannel":
        for name in given.keys() - WORKSPACE_NAMES:
            hint = suggest(name, WORKSPACE_NAMES)
            raise SettingError(f"{name} is not a setting of Workspaces{hint}")
        file = os.fspath(config) if config else None
        settings = load_settings({"pool_size": 0} | given, config=file)
        return cls(settings, file, tenant, owns_process=False)

    async def _open_engine(self) -> "Engine":
        from sandbin.engine.engine import Engine  # imported late: it needs the native helper

        engine = await Engine.open(
            self._operations.service.settings,
            private=self._private,
            owns_process=self._owns_process,
            lazy=True,
        )
        engine.images = self._operations.service.run_images
        engine.problems = self._operations.service.run_problems
        return engine

    async def run(self, language: str, code: str, **options: Unpack[RunOptions]) -> Result:
        """Run a one-off program, on the same engine and memory budget as workspace commands."""

        async def run() -> Result:
            engine, fields = await self._engine(), to_fields(language, code, options)
            return await engine.run(
                read_request(
                    fields,
                    engine.catalog,
                    RequestLimits(tenant=self._tenant or OPERATOR.name),
                    wait=True,
                )
            )

        return await asyncio.wrap_future(self.loop_thread.submit(run))

    async def ask(
        self, operation: Operation[A], content: IO[bytes] | None = None, sink: Sink | None = None
    ) -> A:
        if asyncio.get_running_loop() is not self.loop_thread.loop:
            asked = self.loop_thread.submit(lambda: self.ask(operation, content, sink))
            return await asyncio.wrap_future(asked)
        # Pass both request and reply through JSON, so that this behaves exactly like a server.
        fields = json.loads(encode_body(plain(operation.to_fields())))
        performing = self._perform(operation.from_fields(fields), content, sink)
        if operation.endpoint.method == "GET":
            return await performing
        # A change runs as its own task, so that cancelling the caller cannot leave it half done.
        self._changes.add(change := asyncio.create_task(performing))
        change.add_done_callback(self._changes.discard)
        change.add_done_callback(lambda _: change.cancelled() or change.exception())
        return await asyncio.shield(change)

    async def _identify(self) -> Tenant:
        if not self._tenant:
            return OPERATOR
        service = self._operations.service
        return await service.threads((await service.stores()).tenants.named, self._tenant)

    async def _perform(
        self, operation: Operation[A], content: IO[bytes] | None, sink: Sink | None
    ) -> A:
        call = OperationCall(await self._identify(), operation, content or b"")
        if isinstance(reply := await self._operations.perform(call), Encoded):
            return operation.parse_answer(json.loads(bytes(reply)))
        async with contextlib.aclosing(reply):
            async for piece in reply:
                if sink:
                    sink(piece)
        return operation.parse_answer({})

    async def _wind_up(self) -> None:
        await self._operations.service.drain(0)
        if self._changes:
            await asyncio.wait(self._changes)
        await self._operations.service.close()
        if engine := await self._engine.settled():
            await engine.close()

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self.loop_thread.stop()

    async def close(self) -> None:
        await asyncio.to_thread(self.stop)
