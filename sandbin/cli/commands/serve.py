"""sandbin serve"""

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sandbin._errors import HostError, SettingError
from sandbin._settings import FIELDS, Settings
from sandbin.agents.jobs.runner import JobRunner
from sandbin.agents.operations import AgentOperations
from sandbin.agents.service import AgentService
from sandbin.api.app import Api
from sandbin.api.middleware.browsers import binds_loopback
from sandbin.api.routes.run_body import read_ceilings
from sandbin.api.routes.workspaces import WorkspaceRoutes
from sandbin.cli.support.daemon import Shutdown, run_daemon
from sandbin.cli.support.options import add_settings
from sandbin.http.server import Server, ServerLimits
from sandbin.http.tls import Certificate
from sandbin.service.backend import RunBackend
from sandbin.service.log import ServerLog
from sandbin.shell.operations import ShellOperations
from sandbin.workspace.operations import Operations
from sandbin.workspace.service import WorkspaceService

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine

_log = logging.getLogger("sandbin")


class _Parts(NamedTuple):
    runs: RunBackend
    drain: Callable[[float], Awaitable[None]]  # drains workspaces and agents
    api: Api


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, FIELDS)


def execute(arguments: argparse.Namespace) -> int:
    return run_daemon(arguments, _serve)


def _tls_problem(settings: Settings, error: OSError) -> str:
    for name, path in (("tls_cert", settings.tls_cert), ("tls_key", settings.tls_key)):
        if path and not (path.is_file() and os.access(path, os.R_OK)):
            return f"{name} is {path}, which is not a file that this user can read"
    return f"tls_cert and tls_key must be a certificate and its unencrypted key, in PEM: {error}"


def _load_certificate(settings: Settings) -> Certificate | None:
    """Loads the TLS certificate, if there is one, and reloads it on each SIGHUP."""
    if not settings.tls_cert:
        return None
    try:
        certificate = Certificate(settings.tls_cert, settings.tls_key or settings.tls_cert)
    except OSError as error:
        raise SettingError(_tls_problem(settings, error)) from None

    def reload() -> None:
        try:
            certificate.reload()
            _log.info("the certificate was read again")
        except OSError as error:
            _log.warning("the old certificate stays: %s", _tls_problem(settings, error))

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, loop.run_in_executor, None, reload)
    return certificate


async def _as_single_node(
    stack: contextlib.AsyncExitStack,
    settings: Settings,
    private: list[Path],
    log: ServerLog,
    certificate: Certificate | None,
) -> _Parts:
    # Imported here, so that a missing native helper gives a clear error and not a traceback.
    from sandbin._native import return_large_blocks
    from sandbin.engine.engine import Engine
    from sandbin.service.local import LocalRuns

    return_large_blocks()
    engine = await Engine.open(settings, private=private, owns_process=True)
    stack.push_async_callback(engine.close)
    ceilings = read_ceilings(settings, engine.catalog, engine.budget.total_bytes)
    try:
        runs = LocalRuns(settings, engine, log)
    except OSError as error:
        raise SettingError(f"data_dir cannot be read: {error}") from None

    async def the_engine() -> Engine:
        return engine

    tls = (lambda: certificate.context) if certificate else None
    workspaces = WorkspaceService(settings, the_engine, settings.host, tls)
    stack.push_async_callback(workspaces.close)
    if workspaces.has_stores or settings.blobs:
        await workspaces.stores()  # report a wrong setting now, and migrate the schemas
    shell = ShellOperations(workspaces)
    operations, has_operator = Operations(workspaces, shell.handlers), bool(settings.token)
    agents = AgentService(settings, workspaces)
    routes = WorkspaceRoutes(
        operations,
        AgentOperations(agents, operations),
        shell,
        runs.access,
        has_operator=has_operator,
    )
    await engine.warm()
    stack.push_async_callback((jobs := JobRunner(agents)).close)
    if not engine.host.cgroups:
        _log.warning("this host has no cgroup, so only rlimits apply")
    return _Parts(runs, jobs.drain, Api(settings, runs, routes, ceilings))


async def _as_front_end(stack: contextlib.AsyncExitStack, settings: Settings) -> _Parts:
    from sandbin.cluster.front import FrontEnd
    from sandbin.cluster.node import Node
    from sandbin.workspace.operations.forwarding import Forwarding

    async def no_engine() -> "Engine":
        raise HostError("a front end runs nothing itself", "sandbin worker")

    workspaces = WorkspaceService(settings, no_engine)
    stack.push_async_callback(workspaces.close)
    stores = await workspaces.stores()
    node = Node(settings, stores.holder.id)
    stack.push_async_callback(node.close)
    runs = FrontEnd(settings, node, stores.database)
    shell = ShellOperations(workspaces, lambda: node.survey.secret)
    operations, has_operator = Forwarding(workspaces, node, shell.handlers), bool(settings.token)
    agents = AgentOperations(AgentService(settings, workspaces), operations)
    routes = WorkspaceRoutes(operations, agents, shell, runs.access, has_operator=has_operator)

    def ceilings() -> dict[str, int]:
        return read_ceilings(settings, runs.catalog, runs.catalog.budget_bytes)

    api = Api(settings, runs, routes, ceilings())
    runs.on_new_catalog = lambda: api.build(ceilings())
    await runs.open()
    return _Parts(runs, workspaces.drain, api)


async def _serve(settings: Settings, private: list[Path], log: ServerLog) -> None:
    certificate = _load_certificate(settings)
    stop = Shutdown(at_hang_up=not certificate)
    async with contextlib.AsyncExitStack() as stack:
        runs, drain, api = await (
            _as_front_end(stack, settings)
            if settings.redis
            else _as_single_node(stack, settings, private, log, certificate)
        )
        bounds = ServerLimits(
            settings.max_body_bytes,
            settings.request_timeout_ms / 1000,
            # Connections must leave descriptors for sandboxes.
            min(settings.max_connections, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2),
            settings.max_connections_per_address,
            settings.max_buffered_bytes,
        )
        server = Server(api, bounds)
        stack.push_async_callback(server.close)
        stack.push_async_callback(runs.close)
        stack.push_async_callback(drain, 0)
        try:
            port = await server.listen(settings.host, settings.port, certificate)
        except (OSError, UnicodeError) as error:
            place = f"host {settings.host}, port {settings.port}"
            raise SettingError(f"cannot listen on {place}: {error}") from None
        gc.freeze()  # startup objects are never freed, so collections can skip them

        is_open = not (settings.token or (settings.require_key and not settings.issue_keys))
        if settings.private and is_open and not binds_loopback(settings.host):
            _log.warning(
                "this private server listens beyond loopback with no token, so anyone who can "
                "reach %s can use all of this host; set SANDBIN_TOKEN",
                settings.host,
            )
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"{'https' if certificate else 'http'}://{host}:{port}"
        _log.info(
            "serving %s on %s", ", ".join(runs.catalog.available) or "what workers bring", url
        )
        await stop.asked()

        grace_s = settings.grace_ms / 1000
        if runs.is_busy:
            _log.info("stopping; runs get %g s to finish", grace_s)
        await stop.grace(runs.drain(grace_s), drain(grace_s))
