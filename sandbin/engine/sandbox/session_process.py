"""One guest among others in a live session. To an Execution it looks like a whole sandbox."""

import os
import signal
import stat
from collections.abc import Sequence

from sandbin._native import Attachments, ReportReader, Rlimits
from sandbin.engine.sandbox.duplex import Duplex
from sandbin.engine.sandbox.sandbox import Sandbox, rlimits_of
from sandbin.engine.sandbox.states import Event
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Usage


class SessionProcess(Sandbox):
    def __init__(self, channel: int, reader: ReportReader, limits: Limits, around: Sandbox) -> None:
        super().__init__(channel, reader, limits, lambda _: None)
        self.duplex: Duplex | None = None  # its caller closes this
        self._around = around
        # The session's init makes it, and also ends it when the channel closes.
        self._advance(Event.SPAWNED)
        self._oom_kills_before = around.usage().oom_kills

    def usage(self) -> Usage:
        """Returns this process's usage.

        The cgroup is shared, so its OOM kills are attributed to processes that died of SIGKILL.
        """
        own, shared, ended = super().usage(), self._around.usage(), self.exit
        if ended and (ended.was_stopped or ended.wait_status != signal.SIGKILL):
            return own
        oom_kills = max(0, shared.oom_kills - self._oom_kills_before)
        return own._replace(oom_kills=oom_kills, reached_memory_limit=shared.reached_memory_limit)

    def _apply(
        self, limits: Limits, files: Sequence[GuestFile], attachments: Attachments
    ) -> Rlimits:
        return rlimits_of(limits, has_cgroup=self._around.cgroup is not None)

    def _take_descriptors(self, fds: Sequence[int]) -> None:
        if stat.S_ISSOCK(os.fstat(fds[0]).st_mode):
            self.duplex = Duplex(fds)
            return
        self.stdin, self.outputs["stdout"], *others = fds
        if others:  # a terminal has one stream for both outputs, and takes no file
            self.outputs["stderr"], self._stdin_file = others
