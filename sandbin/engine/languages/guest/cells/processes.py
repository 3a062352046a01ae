"""Copies the interpreter's process: before each cell as a safety copy, and for a new context.

The copy waits while the cell runs, in a process group with the cell and all that the cell starts.
If the cell dies or has to be stopped, the copy kills that group and becomes the interpreter.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import warnings

from . import channel

_ENDING_MS = 1000
_unreaped: list[int] = []
_own_fds = [channel.FD, channel.ANSWERS_FD]  # which a cell's own fork must not keep open
_is_own_fork = False


def _after_fork() -> None:
    channel.reset_after_fork()
    if not _is_own_fork:
        nothing = os.open(os.devnull, os.O_RDWR)
        for fd in _own_fds:
            os.dup2(nothing, fd, inheritable=False)
        os.close(nothing)


os.register_at_fork(after_in_child=_after_fork)


def _reap() -> None:
    for pid in _unreaped[:]:
        try:
            if not os.waitpid(pid, os.WNOHANG)[0]:
                continue
        except ChildProcessError:  # the cell has waited for it
            pass
        _unreaped.remove(pid)


def fork() -> int:
    """Forks, and keeps the state of `random`, which Python would otherwise reseed."""
    global _is_own_fork
    _reap()
    get_state = getattr(sys.modules.get("random"), "getstate", None)
    state, _is_own_fork = get_state and get_state(), True
    filters = warnings.filters
    try:
        # Python warns about forks with threads. catch_warnings would make others show again.
        warnings.filters = [("ignore", None, DeprecationWarning, None, 0)]
        pid = os.fork()
    finally:
        warnings.filters, _is_own_fork = filters, False
    if pid:
        _unreaped.append(pid)
    else:
        _unreaped.clear()
        if state:
            sys.modules["random"].setstate(state)
    return pid


def _kill_the_rest_of_the_group() -> None:
    own = os.getpid()
    killed, more = {own}, True
    while more:  # since any of them may fork meanwhile
        more = False
        for pid in {int(name) for name in os.listdir("/proc") if name.isdigit()} - killed:
            try:
                if os.getpgid(pid) == own:
                    killed.add(pid)
                    more = True
                    os.kill(pid, signal.SIGKILL)
            except OSError:
                pass


class SafetyCopy:
    """Making one returns twice if the cell fails: then, in the copy, `has_taken_over` is true."""

    def __init__(self) -> None:
        self.has_taken_over = False
        # Whichever process reads the one byte in this pipe goes on, so that they never both end.
        self._token, token_in = os.pipe()
        os.write(token_in, b".")
        os.close(token_in)
        watched, self._alive = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL_SIGNALS)
        try:
            self._pid = fork()
            if self._pid:
                os.setpgid(self._pid, self._pid)
                os.setpgid(0, self._pid)
                _own_fds.append(self._alive)
            else:
                os.close(self._alive)
                self._wait(watched)
                os.close(self._token)
        except OSError:
            os.close(self._token)
            os.close(self._alive)
            raise
        finally:
            os.close(watched)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _wait(self, watched: int) -> None:
        original, events = os.getppid(), select.poll()
        for fd in (watched, channel.FD):
            events.register(fd, select.POLLIN)
        while events.poll()[0][0] == channel.FD and os.read(channel.FD, 1) == channel.INTERRUPT:
            os.killpg(os.getpid(), signal.SIGINT)
        if not os.read(self._token, 1):
            os._exit(0)
        if os.getppid() == original != 1:
            os.kill(original, signal.SIGKILL)
        _kill_the_rest_of_the_group()
        events.unregister(channel.FD)
        events.poll(_ENDING_MS)  # so that its memory is free for the next cell
        while signal.sigtimedwait(_ALL_SIGNALS, 0):  # which were meant for the cell
            pass
        self.has_taken_over = True

    def discard(self) -> None:
        if not os.read(self._token, 1):
            os._exit(0)  # too late: the copy is taking over
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)
        _own_fds.remove(self._alive)
        os.close(self._token)
        os.close(self._alive)


_ALL_SIGNALS = signal.valid_signals()
