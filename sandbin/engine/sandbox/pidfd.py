"""Kills and watches processes by pidfd, which unlike a PID is never reused for another."""

import asyncio
import errno
import os
import socket
from collections.abc import Callable

from sandbin._forks import close_on_fork, no_fork
from sandbin._native import Report, ReportKind, kill_process, reap_process
from sandbin.model.verdict import Failure

_EXHAUSTION = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)


def make_channel() -> tuple[int, int]:
    with no_fork:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return close_on_fork(ours.detach()), close_on_fork(theirs.detach())


def failure_of(report: Report) -> Failure:
    protection = report.kind is ReportKind.SETUP_FAILED and report.error not in _EXHAUSTION
    cause = f"{report.step}: {os.strerror(report.error)}"
    return Failure("setup_failed" if protection else "spawn_failed", cause)


def kill_and_watch(pidfd: int, on_gone: Callable[[], None]) -> None:
    """Kills a process, and calls `on_gone` once it has exited. Takes ownership of `pidfd`.

    If it is a PID namespace's init, every process in the namespace has exited by then.
    """
    loop = asyncio.get_running_loop()

    def gone() -> None:
        loop.remove_reader(pidfd)
        reap_process(pidfd)  # only spawners are our own children
        os.close(pidfd)
        on_gone()

    kill_process(pidfd)
    loop.add_reader(pidfd, gone)
