"""sandbin serve"""

import argparse
import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
from pathlib import Path
from typing import Any

from sandbin._errors import SettingError
from sandbin._settings import FIELDS, Settings
from sandbin.cli.options import add_settings, read_settings
from sandbin.http.tls import Certificate
from sandbin.service.log import ServerLog
from sandbin.workspace.service import Service, private_folders

_log = logging.getLogger("sandbin")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, FIELDS)


def execute(arguments: argparse.Namespace) -> int:
    settings = read_settings(arguments, serving=True)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a sandbox takes about a dozen
    try:
        settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        problem = f"which cannot be made a folder: {error.strerror}"
        raise SettingError(f"data_dir is {settings.data_dir}, {problem}") from None
    config = arguments.config or os.environ.get("SANDBIN_CONFIG")
    private = [*private_folders(settings), config, settings.tls_cert, settings.tls_key]
    log = ServerLog(as_json=settings.log_format == "json", with_runs=settings.log_runs)
    logging.basicConfig(format="%(message)s", handlers=[log], force=True)
    with contextlib.closing(log):
        asyncio.run(_serve(settings, [Path(path) for path in private if path], log))
    return 0


def _tls_problem(settings: Settings, error: OSError) -> str:
    for name, path in (("tls_cert", settings.tls_cert), ("tls_key", settings.tls_key)):
        if path and not (path.is_file() and os.access(path, os.R_OK)):
            return f"{name} is {path}, which is not a file that this user can read"
    return f"tls_cert and tls_key must be a certificate and its unencrypted key, in PEM: {error}"


def _load_certificate(settings: Settings) -> Certificate | None:
    """It is read again at each SIGHUP."""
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


async def _serve(settings: Settings, private: list[Path], log: ServerLog) -> None:
    # Here, so that a host without the native helper gets its error and not a traceback.
    from sandbin._native import return_large_blocks
    from sandbin.api.app import Api
    from sandbin.api.submission import read_ceilings
    from sandbin.engine.engine import Engine
    from sandbin.http.server import Bounds, Server
    from sandbin.service.runs import RunService

    return_large_blocks()
    certificate = _load_certificate(settings)
    stop = asyncio.Event()
    hangs_up = not certificate and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
    for number in (signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if hangs_up else [])):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async with contextlib.AsyncExitStack() as stack:
        engine = await Engine.open(settings, private=private, owns_process=True)
        stack.push_async_callback(engine.close)
        ceilings = read_ceilings(settings, engine.catalog, engine.budget.total_bytes)
        try:
            service = RunService(settings, engine, log)
        except OSError as error:
            raise SettingError(f"data_dir cannot be read: {error}") from None

        async def the_engine() -> Engine:
            return engine

        tls = (lambda: certificate.context) if certificate else None
        workspaces = Service(settings, the_engine, settings.host, tls)
        stack.push_async_callback(workspaces.close)
        if workspaces.has_stores or settings.blobs:
            await workspaces.stores()  # so that a wrong setting shows now, and schemas migrate
        api = Api(settings, service, workspaces, ceilings)
        bounds = Bounds(
            settings.max_body_bytes,
            settings.request_timeout_ms / 1000,
            # Connections must leave descriptors for sandboxes.
            min(settings.max_connections, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2),
            settings.max_connections_per_address,
            settings.max_buffered_bytes,
        )
        server = Server(api, bounds)
        stack.push_async_callback(server.close)
        stack.push_async_callback(service.close)
        stack.push_async_callback(workspaces.drain, 0)
        await engine.warm()
        try:
            port = await server.listen(settings.host, settings.port, certificate)
        except (OSError, UnicodeError) as error:
            place = f"host {settings.host}, port {settings.port}"
            raise SettingError(f"cannot listen on {place}: {error}") from None
        gc.freeze()  # what is loaded by now lasts, and need not lengthen every collection

        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        if not engine.host.cgroups:
            _log.warning("this host has no cgroup, so only rlimits apply")
        url = f"{'https' if certificate else 'http'}://{host}:{port}"
        _log.info("serving %s on %s", ", ".join(engine.catalog.available), url)
        await stop.wait()

        stop.clear()
        if service.live:
            _log.info("stopping; runs get %g s to finish", settings.grace_ms / 1000)
        grace_s = settings.grace_ms / 1000
        waits: list[asyncio.Future[Any]] = [
            asyncio.gather(service.drain(grace_s), workspaces.drain(grace_s)),
            asyncio.create_task(stop.wait()),  # a second signal ends the grace
        ]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
