"""A server that is one process: on a small host, or as a cluster's front end."""

import asyncio
import contextlib
import gc
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from sandbin._settings import Settings
from sandbin.cli.commands.serve import parts, port
from sandbin.cli.support.daemon import Shutdown
from sandbin.http.server import Server
from sandbin.service.backend import RunBackend
from sandbin.service.log import ServerLog

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine


async def serve(settings: Settings, private: list[Path], log: ServerLog) -> None:
    def make_runs(engine: "Engine") -> RunBackend:
        from sandbin.service.local import LocalRuns  # which needs the native helper

        return LocalRuns(settings, engine, log)

    if certificate := port.load_certificate(settings):
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, port.reload_certificate, settings, certificate)
    stop = Shutdown(at_hang_up=not certificate)
    async with contextlib.AsyncExitStack() as stack:
        runs, drain, api = await (
            parts.over_cluster(stack, settings)
            if settings.redis
            else parts.over_engine(stack, settings, private, certificate, make_runs)
        )
        server = Server(api, port.server_limits(settings), certificate)
        stack.push_async_callback(server.close)
        stack.push_async_callback(runs.close)
        stack.push_async_callback(drain, 0)
        with port.explaining_port(settings):
            number = await server.listen(settings.host, settings.port)
        gc.freeze()  # startup objects are never freed, so collections can skip them
        port.announce(settings, number, runs.catalog.available)
        await stop.asked()
        grace_s = settings.grace_ms / 1000
        await stop.grace(grace_s, runs.is_busy, runs.drain(grace_s), drain(grace_s))
