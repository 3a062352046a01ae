"""Holds a process by its pidfd, which cannot come to mean another process."""

import asyncio
import contextlib
import errno
import os
import signal
import socket
from collections.abc import Callable

from sandbin._native import Report, ReportKind
from sandbin.engine.verdict import Failure

_EXHAUSTION = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)


def make_channel() -> tuple[int, int]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    return ours.detach(), theirs.detach()


def failure_of(report: Report) -> Failure:
    protection = report.kind is ReportKind.SETUP_FAILED and report.error not in _EXHAUSTION
    cause = f"{report.step}: {os.strerror(report.error)}"
    return Failure("setup_failed" if protection else "spawn_failed", cause)


def kill_and_watch(pidfd: int, on_gone: Callable[[], None]) -> None:
    """Takes the pidfd over. For a PID namespace's first process, gone means all of it."""
    loop = asyncio.get_running_loop()

    def gone() -> None:
        loop.remove_reader(pidfd)
        with contextlib.suppress(ChildProcessError):  # only spawners are our own children
            os.waitid(os.P_PIDFD, pidfd, os.WEXITED | os.WNOHANG)
        os.close(pidfd)
        on_gone()

    with contextlib.suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    loop.add_reader(pidfd, gone)
