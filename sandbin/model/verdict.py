"""Decides how a run ended, using only what the supervisor did and the kernel's counters."""

import os
import signal
from typing import Literal, NamedTuple

from sandbin._units import format_bytes
from sandbin.model.events import Reason, Verdict
from sandbin.model.limits import Limits

Interruption = Literal["cancelled", "shutdown"]
StopReason = (
    Interruption | Literal["wall_clock", "cpu_time", "memory", "sockets", "output", "backstop"]
)


class Usage(NamedTuple):
    cpu_ms: float = 0
    peak_bytes: int = 0
    oom_kills: int = 0
    pids_max_hits: int = 0
    reached_memory_limit: bool = False


class Exit(NamedTuple):
    """How the guest's main process ended, as its init saw it."""

    wait_status: int
    was_stopped: bool
    duration_ms: float

    @property
    def code(self) -> int | None:
        return os.WEXITSTATUS(self.wait_status) if os.WIFEXITED(self.wait_status) else None

    @property
    def signal(self) -> str | None:
        if not os.WIFSIGNALED(self.wait_status):
            return None
        number = os.WTERMSIG(self.wait_status)
        try:
            return signal.Signals(number).name
        except ValueError:
            return f"SIG{number}"


def signal_number(name: str) -> int:
    """Convert a name from `Exit.signal` back to the signal's number."""
    return signal.Signals.__members__.get(name) or int(name.removeprefix("SIG"))


class Judgement(NamedTuple):
    verdict: Verdict
    reason: Reason | None
    message: str


class Failure(Exception):
    """The sandbox itself failed. This is never the program's fault."""

    def __init__(self, verdict: Literal["setup_failed", "spawn_failed"], cause: str) -> None:
        super().__init__(cause)
        what = "set up" if verdict == "setup_failed" else "launched"
        message = f"The sandbox could not be {what} ({cause}); run `sandbin doctor` on its host."
        self.judgement = Judgement(verdict, None, message)


INTERRUPTED: dict[Interruption, Judgement] = {
    "cancelled": Judgement("killed", "cancelled", "The run was cancelled."),
    "shutdown": Judgement("killed", "shutdown", "The run was ended because sandbin is stopping."),
}
SKIPPED = Judgement("skipped", None, "This case was left out, or stopped with the rest.")
ENDED_BY_INTERACTOR = Judgement("ok", None, "The interactor ended the dialogue.")
_OK = Judgement("ok", None, "The program exited with code 0.")


def judge(
    stop: StopReason | None,
    exceeded: Literal["output_limit", "chunk_limit"] | None,
    usage: Usage,
    ended: Exit | None,
    limits: Limits,
    *,
    awaited_input: bool = False,
) -> Judgement:
    """Choose a run's verdict.

    `stop` is why the supervisor stopped the run, if it did. `ended` is None if the sandbox's init
    never reported an exit.
    """
    if ended and not ended.was_stopped:
        stop = None  # the program had already ended when it was told to stop
    if stop == "backstop":
        return Judgement(
            "killed", "backstop", "The sandbox did not stop when told, and was killed."
        )
    if stop == "sockets" or (usage.oom_kills and usage.reached_memory_limit):
        limit = format_bytes(limits.memory_bytes)
        return Judgement("memory_limit", None, f"The program needed more than {limit} of memory.")
    if usage.oom_kills:
        message = "The host ran out of memory and killed the program, which was within its limit."
        return Judgement("killed", "host_memory", message)
    if stop == "cancelled" or stop == "shutdown":
        return INTERRUPTED[stop]
    if exceeded == "output_limit":
        limit = format_bytes(limits.output_bytes)
        return Judgement(exceeded, None, f"The program wrote more than {limit} of output.")
    if exceeded == "chunk_limit":
        message = f"The program's output came in more than {limits.max_chunks} chunks."
        return Judgement(exceeded, None, message)
    if limits.cpu_ms is not None and (stop == "cpu_time" or usage.cpu_ms > limits.cpu_ms):
        message = f"The program used more than {limits.cpu_ms} ms of CPU time."
        return Judgement("timeout", "cpu_time", message)
    if stop == "wall_clock" or (ended and ended.duration_ms > limits.wall_clock_ms):
        hint = ", idle with stdin still open: it may have been waiting for input"
        message = f"The program timed out after {limits.wall_clock_ms} ms{hint * awaited_input}."
        return Judgement("timeout", "wall_clock", message)
    if ended is None:
        return Judgement("killed", "worker_lost", "The sandbox was killed from outside sandbin.")
    return _judge_exit(ended, usage, limits)


def full_heap(limits: Limits) -> Judgement:
    """For a failed program whose runtime said that its heap was full. The verdict stays `error`."""
    limit = format_bytes(limits.memory_bytes)
    message = f"The program reported that it ran out of memory, under a limit of {limit}."
    return Judgement("error", "heap", message)


def _judge_exit(ended: Exit, usage: Usage, limits: Limits) -> Judgement:
    if ended.code == 0:
        return _OK
    if ended.signal == "SIGXFSZ":
        limit = format_bytes(limits.file_size_bytes)
        return Judgement("error", "file_size", f"The program wrote a file past {limit}.")
    how = f"was ended by {ended.signal}" if ended.signal else f"exited with code {ended.code}"
    if usage.pids_max_hits:
        how += f", after reaching its limit of {limits.pids} processes and threads"
    return Judgement("error", None, f"The program {how}.")
