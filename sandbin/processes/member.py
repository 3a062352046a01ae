"""The start and end of an engine process."""

import asyncio
import os
import pickle
import signal
import socket
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from sandbin._errors import SandbinError
from sandbin._settings import Settings
from sandbin.engine.host.host import HostShare
from sandbin.processes.channel import Channel


class Orders(NamedTuple):
    """All that a new engine process is told, on its stdin."""

    work: Callable[["Member"], Awaitable[None]]
    settings: Settings
    share: HostShare
    channel_fd: int
    inherited_fds: list[int]
    variables: dict[str, str | None]  # their usual values, where they were changed for its start
    details: Any  # for `work`


class Member:
    """This engine process, as its work sees it."""

    def __init__(self, orders: Orders) -> None:
        self.settings = orders.settings
        self.share = orders.share
        self.details = orders.details
        self.index = orders.share.process
        self.is_needed = True
        self.stopped = asyncio.Event()
        # Without its coordinator it ends at once, and so its sandboxes do too.
        self.channel = Channel(socket.socket(fileno=orders.channel_fd), lambda: os._exit(1))
        self.channel.handlers |= {"stop": self.stopped.set, "set needed": self._set_needed}

    def _set_needed(self, is_needed: bool) -> None:
        self.is_needed = is_needed

    def ready(self, greeting: object = None) -> None:
        """Starts handling the coordinator's messages, which have waited until now."""
        self.channel.send("ready", greeting)
        self.channel.start_reading()


async def _work(orders: Orders) -> int:
    # A service manager may signal every process. The coordinator decides how they stop.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, lambda: None)
    member = Member(orders)
    try:
        await orders.work(member)
    except SandbinError as error:
        member.channel.send("failed", error)
        return 1
    else:
        member.channel.send("leaving")
        return 0
    finally:
        member.channel.close()
        signal.set_wakeup_fd(-1)  # or a signal prints a traceback while the loop closes


def main() -> int:
    with open(0, "rb", closefd=False) as stdin, open(os.devnull, "rb") as nothing:
        orders: Orders = pickle.load(stdin)
        os.dup2(nothing.fileno(), 0)  # the settings hold secrets
    for name, value in orders.variables.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    for fd in orders.inherited_fds:
        os.set_inheritable(fd, False)
    return asyncio.run(_work(orders))
