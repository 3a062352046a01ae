"""Code shared by `serve` and `worker`: the data folder, logging and graceful shutdown."""

import argparse
import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from sandbin._errors import SettingError
from sandbin._settings import Settings
from sandbin.cli.support.options import read_settings
from sandbin.service.log import ServerLog
from sandbin.store.backends import is_on_postgres
from sandbin.workspace.service import private_folders

# A daemon's main function. It takes the settings, the paths that no guest may see, and the log.
Work = Callable[[Settings, list[Path], ServerLog], Coroutine[None, None, None]]


def open_log(settings: Settings) -> contextlib.closing[ServerLog]:
    log = ServerLog(as_json=settings.log_format == "json", with_runs=settings.log_runs)
    logging.basicConfig(format="%(message)s", handlers=[log], force=True)
    return contextlib.closing(log)


def run_daemon(arguments: argparse.Namespace, work: Work) -> int:
    import resource

    settings = read_settings(arguments, serving=True)
    if settings.redis and not is_on_postgres(settings):
        raise SettingError("a cluster needs PostgreSQL too: --database postgresql://…")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a sandbox takes about a dozen
    try:
        settings.data_dir.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        problem = f"which cannot be made a folder: {error.strerror}"
        raise SettingError(f"data_dir is {settings.data_dir}, {problem}") from None
    config = arguments.config or os.environ.get("SANDBIN_CONFIG")
    private = [*private_folders(settings), config, settings.tls_cert, settings.tls_key]
    with open_log(settings) as log, asyncio.Runner() as runner:
        try:
            runner.run(work(settings, [Path(path) for path in private if path], log))
        finally:
            # The loop closes this descriptor first, and a late signal would print a traceback.
            signal.set_wakeup_fd(-1)
    return 0


class Shutdown:
    def __init__(self, *, at_hang_up: bool) -> None:
        self._signalled = asyncio.Event()
        at_hang_up = at_hang_up and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
        for number in (signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if at_hang_up else [])):
            asyncio.get_running_loop().add_signal_handler(number, self._signalled.set)

    async def asked(self) -> None:
        await self._signalled.wait()
        self._signalled.clear()

    async def grace(self, grace_s: float, is_busy: bool, *drains: Awaitable[None]) -> None:
        """Waits until the drains finish, or a second signal arrives."""
        if is_busy:
            logging.getLogger("sandbin").info("stopping; runs get %g s to finish", grace_s)
        waits: list[asyncio.Future[Any]] = [
            asyncio.gather(*drains),
            asyncio.create_task(self.asked()),
        ]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
