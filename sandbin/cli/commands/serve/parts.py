"""Puts a server's services and routes together, over an engine or over a cluster."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sandbin._errors import HostError, SettingError
from sandbin._settings import Settings
from sandbin.agents.jobs.runner import JobRunner
from sandbin.agents.operations import AgentOperations
from sandbin.agents.service import AgentService
from sandbin.api.app import Api
from sandbin.api.compat.e2b.routes import E2B
from sandbin.api.routes.run_body import read_ceilings
from sandbin.api.routes.workspaces import WorkspaceRoutes
from sandbin.http.tls import Certificate
from sandbin.images.operations import ImageOperations
from sandbin.interpreter.operations import InterpreterOperations
from sandbin.problems.operations import ProblemOperations
from sandbin.service.backend import RunBackend
from sandbin.shell.operations import ShellOperations
from sandbin.workspace.operations import Operations
from sandbin.workspace.service import WorkspaceService

if TYPE_CHECKING:
    from sandbin.engine.engine import Engine
    from sandbin.engine.host.host import HostShare

_log = logging.getLogger("sandbin")


class Parts(NamedTuple):
    runs: RunBackend
    drain: Callable[[float], Awaitable[None]]  # drains workspaces and agents
    api: Api


async def over_engine(
    stack: contextlib.AsyncExitStack,
    settings: Settings,
    private: list[Path],
    certificate: Certificate | None,
    make_runs: Callable[["Engine"], RunBackend],
    share: "HostShare | None" = None,
) -> Parts:
    # Imported here, so that a missing native helper gives a clear error and not a traceback.
    from sandbin._native import return_large_blocks
    from sandbin.engine.engine import Engine

    return_large_blocks()
    engine = await Engine.open(settings, private=private, owns_process=True, share=share)
    stack.push_async_callback(engine.close)
    ceilings = read_ceilings(settings, engine.catalog, engine.budget.total_bytes)
    try:
        runs = make_runs(engine)
    except OSError as error:
        raise SettingError(f"data_dir cannot be read: {error}") from None

    async def the_engine() -> Engine:
        return engine

    tls = (lambda: certificate.context) if certificate else None
    workspaces = WorkspaceService(settings, the_engine, settings.host, tls)
    stack.push_async_callback(workspaces.close)
    engine.images, engine.problems = workspaces.run_images, workspaces.run_problems
    is_first = not share or not share.process  # only the first process has workspaces and agents
    if is_first and (workspaces.has_stores or settings.blobs):
        await workspaces.stores()  # report a wrong setting now, and migrate the schemas
    shell = ShellOperations(workspaces)
    interpreters = InterpreterOperations(workspaces)
    higher = shell.handlers | ImageOperations(workspaces).handlers | interpreters.handlers
    higher |= ProblemOperations(workspaces).handlers
    operations, has_operator = Operations(workspaces, higher), bool(settings.token)
    agents = AgentService(settings, workspaces)
    routes = WorkspaceRoutes(
        operations,
        AgentOperations(agents, operations),
        shell,
        runs.access,
        has_operator=has_operator,
        is_here=is_first,
    )
    api = Api(settings, runs, routes, E2B(settings, operations, interpreters, routes), ceilings)
    await engine.warm()
    if not is_first:
        return Parts(runs, workspaces.drain, api)
    stack.push_async_callback((jobs := JobRunner(agents)).close)
    if not engine.host.cgroups:
        _log.warning("this host has no cgroup, so only rlimits apply")
    return Parts(runs, jobs.drain, api)


async def over_cluster(stack: contextlib.AsyncExitStack, settings: Settings) -> Parts:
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
    interpreters = InterpreterOperations(workspaces)
    higher = shell.handlers | ImageOperations(workspaces).handlers | interpreters.handlers
    higher |= ProblemOperations(workspaces).handlers
    operations, has_operator = Forwarding(workspaces, node, higher), bool(settings.token)
    agents = AgentOperations(AgentService(settings, workspaces), operations)
    routes = WorkspaceRoutes(operations, agents, shell, runs.access, has_operator=has_operator)

    def ceilings() -> dict[str, int]:
        return read_ceilings(settings, runs.catalog, runs.catalog.budget_bytes)

    api = Api(settings, runs, routes, E2B(settings, operations, interpreters, routes), ceilings())
    runs.on_new_catalog = lambda: api.build(ceilings())
    await runs.open()
    return Parts(runs, workspaces.drain, api)
