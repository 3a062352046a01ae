"""sandbin worker"""

import argparse
import contextlib
import gc
import logging
import socket
from pathlib import Path

from sandbin._errors import SettingError
from sandbin._settings import FIELDS, Settings
from sandbin.cli.support.daemon import Shutdown, run_daemon
from sandbin.cli.support.options import add_settings
from sandbin.service.log import ServerLog
from sandbin.workspace.service import WorkspaceService

_log = logging.getLogger("sandbin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It takes a front end's settings too, so that one file serves both."
    add_settings(parser, FIELDS)


def execute(arguments: argparse.Namespace) -> int:
    return run_daemon(arguments, _work)


async def _work(settings: Settings, private: list[Path], log: ServerLog) -> None:
    if not settings.redis:
        raise SettingError("a worker needs its cluster: --redis URL --database URL")
    # Imported here, so that a missing native helper or optional dependency gives a clear error.
    from sandbin._native import return_large_blocks
    from sandbin.agents.jobs.runner import JobRunner
    from sandbin.agents.service import AgentService
    from sandbin.cluster.node import Node
    from sandbin.cluster.worker import Worker
    from sandbin.engine.engine import Engine
    from sandbin.images.operations import ImageOperations
    from sandbin.interpreter.operations import InterpreterOperations
    from sandbin.problems.operations import ProblemOperations
    from sandbin.workspace.execution.checkouts import forget_deleted
    from sandbin.workspace.operations import Operations
    from sandbin.workspace.operations.forwarding import ForwardedCallHandler

    return_large_blocks()
    stop = Shutdown(at_hang_up=True)
    async with contextlib.AsyncExitStack() as stack:
        engine = await Engine.open(settings, private=private, owns_process=True)
        stack.push_async_callback(engine.close)

        async def the_engine() -> Engine:
            return engine

        workspaces = WorkspaceService(settings, the_engine, settings.host)
        stack.push_async_callback(workspaces.close)
        engine.images, engine.problems = workspaces.run_images, workspaces.run_problems
        stores = await workspaces.stores()
        await workspaces.threads(forget_deleted, stores)
        node = Node(settings, stores.holder.id)  # so that a lease names its worker
        stack.push_async_callback(node.close)
        everywhere = settings.host in ("0.0.0.0", "::")
        answering = ForwardedCallHandler(
            Operations(
                workspaces,
                ImageOperations(workspaces).handlers
                | InterpreterOperations(workspaces).handlers
                | ProblemOperations(workspaces).handlers,
            ),
            socket.getfqdn() if everywhere else None,
        )
        node.answer_with(answering)
        node.spawn(answering.poll_revocations())
        worker = Worker(settings, node, engine, log)
        worker.count_commands = lambda: (
            ((it := workspaces.command_registry.made) and it.unfinished) or 0
        )
        stack.push_async_callback(worker.close)
        stack.push_async_callback(workspaces.drain, 0)
        await engine.warm()
        await worker.open()
        jobs = JobRunner(AgentService(settings, workspaces), among_workers=True)
        stack.push_async_callback(jobs.close)
        gc.freeze()  # startup objects are never freed, so collections can skip them
        if not engine.host.cgroups:
            _log.warning("this host has no cgroup, so only rlimits apply")
        _log.info("working on %s as %s", ", ".join(engine.catalog.available), node.id)
        await stop.asked()

        grace_s = settings.grace_ms / 1000
        await stop.grace(grace_s, worker.is_busy, worker.drain(grace_s), jobs.drain(grace_s))
