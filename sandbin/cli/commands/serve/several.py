"""A server of several processes: what its coordinator does, and what each engine process does."""

import asyncio
import contextlib
import functools
import gc
import signal
import time
from pathlib import Path

from sandbin._settings import Settings
from sandbin.api.middleware.callers import account_of_peer
from sandbin.cli.commands.serve import port
from sandbin.cli.support.daemon import Shutdown, open_log
from sandbin.engine.host.host import Host
from sandbin.http.counts import ConnectionCounts
from sandbin.processes.coordinator import Coordinator
from sandbin.processes.member import Member

_IDLE_CHECK_S = 1


async def coordinate(settings: Settings, private: list[Path]) -> None:
    has_certificate = bool(port.load_certificate(settings))
    stop = Shutdown(at_hang_up=not has_certificate)
    bounds = port.server_limits(settings)
    counts = ConnectionCounts(bounds.connections, bounds.connections_per_address)
    account_of = functools.partial(account_of_peer, trusted_proxies=settings.trusted_proxies)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback((host := Host(settings, owns_process=True)).close)
        coordinator = Coordinator(settings, private, host, _serve_as_member, counts, account_of)
        stack.push_async_callback(coordinator.close)
        if has_certificate:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGHUP, coordinator.tell_all, "reload certificate")
        languages = await coordinator.group.open()
        with port.explaining_port(settings):
            number = coordinator.listener.listen(settings.host, settings.port)
        gc.freeze()
        port.announce(settings, number, languages)
        await stop.asked()
        grace_s = settings.grace_ms / 1000
        await stop.grace(grace_s, coordinator.is_busy, coordinator.drain(grace_s))


async def _serve_as_member(member: Member) -> None:
    # Imported here, so that the coordinator does not load the routes and the engine.
    from sandbin.cli.commands.serve.parts import over_engine
    from sandbin.processes.connections import Connections
    from sandbin.processes.runs import MemberRuns

    settings, handlers = member.settings, member.channel.handlers
    async with contextlib.AsyncExitStack() as stack:
        log = stack.enter_context(open_log(settings))
        if certificate := port.load_certificate(settings):
            handlers["reload certificate"] = functools.partial(
                port.reload_certificate, settings, certificate, logs=not member.index
            )
        make_runs = functools.partial(MemberRuns, member, log=log)
        private = member.details.private
        runs, drain, api = await over_engine(
            stack, settings, private, certificate, make_runs, member.share
        )
        assert isinstance(runs, MemberRuns)

        async def drain_all(grace_s: float) -> None:
            await asyncio.gather(runs.drain(grace_s), drain(grace_s))

        handlers["drain"] = drain_all
        connections = Connections(member, api, port.server_limits(settings), certificate)
        stack.push_async_callback(connections.server.close)
        stack.push_async_callback(runs.close)
        stack.push_async_callback(drain, 0)
        gc.freeze()
        member.ready(list(runs.catalog.available))
        while not member.stopped.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_IDLE_CHECK_S if member.index else None):
                    await member.stopped.wait()
            holds_runs = runs.is_busy or time.monotonic() < runs.stays_until
            if not member.is_needed and not holds_runs and connections.is_idle:
                connections.stop_receiving()
                return
