"""The supervisor's handle on one sandbox, from the request for it until it is destroyed."""

import asyncio
import contextlib
import fcntl
import os
import struct
import termios
from collections.abc import Callable, Sequence

from sandbin._native import (
    NO_ATTACHMENTS,
    Attachments,
    CommandLine,
    Report,
    ReportKind,
    ReportReader,
    Rlimits,
    resize_scratch,
    send_deadline,
    send_signal,
    send_start,
    send_stop,
)
from sandbin.engine.sandbox.cgroup import Cgroup
from sandbin.engine.sandbox.pidfd import failure_of, kill_and_watch, make_channel
from sandbin.engine.sandbox.states import KILLABLE, OVER, Event, State, next_state
from sandbin.model.events import Start, StreamName
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Exit, Failure, Usage

_PAGE_BYTES = os.sysconf("SC_PAGESIZE")
_OWN_INODES = 8  # the writable folders


def scratch_size(limits: Limits, files: Sequence[GuestFile] = ()) -> tuple[int, int]:
    """Returns the scratch's bytes and inodes: what the guest may write, plus its own files."""
    pages = -(-limits.tmpfs_bytes // _PAGE_BYTES)
    file_pages = max(1, sum(-(-len(file.content) // _PAGE_BYTES) for file in files))
    inodes = max(1, sum(1 + file.name.count("/") for file in files))
    return (pages + file_pages) * _PAGE_BYTES, max(256, pages) + _OWN_INODES + inodes


def rlimits_of(limits: Limits, *, has_cgroup: bool) -> Rlimits:
    files = limits.file_size_bytes, limits.open_files
    if has_cgroup:
        return Rlimits(*files)
    return Rlimits(*files, limits.memory_bytes, limits.pids + 1, -(-(limits.cpu_ms or 0) // 1000))


def _close(fd: int) -> int:
    """Closes `fd` unless it is -1, and returns -1 to store in its place."""
    if fd >= 0:
        os.close(fd)
    return -1


def _ignore(*_: object) -> None:
    pass


class Sandbox:
    def __init__(
        self,
        control: int,
        reader: ReportReader,
        limits: Limits,
        adopt_cgroup: Callable[[Sequence[int]], Cgroup | None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._control = control
        self._reader = reader
        self._scratch_size = scratch_size(limits)
        self._adopt_cgroup = adopt_cgroup
        self._pidfd: int | None = None
        self._state = State.REQUESTED
        self._disposed = False  # its owner can let go of it in any state
        self._scratch = self.work_folder = self.stdin = self._stdin_file = -1
        self._report: Report | None = None

        self.cgroup: Cgroup | None = None
        self.outputs: dict[StreamName, int] = {}
        self.start_kind: Start = "cold"
        self.takes_stdin_file = True
        self.has_terminal = False  # for a run; a session makes one for each command
        self.hit_no_limit = False  # as seen in its final counters
        self.failure: Failure | None = None
        # Done once the sandbox can be started, or never will be.
        self.settled: asyncio.Future[None] = self._loop.create_future()
        self._on_output: Callable[[StreamName], None] = self.unwatch_output
        self._watched: set[StreamName] = set()
        self.on_end: Callable[[], None] = _ignore
        self.on_answered: Callable[[], None] = _ignore  # by the spawner, or by its absence
        self.on_unused_network: Callable[[int], None] = os.close
        self.on_gone: list[Callable[[], None]] = []
        self._loop.add_reader(control, self._on_control)

    @property
    def ended(self) -> bool:
        """Whether it will run nothing more."""
        return self._state in OVER

    @property
    def exit(self) -> Exit | None:
        if report := self._report:
            return Exit(report.wait_status, report.was_stopped, report.duration_ns / 1e6)
        return None

    def usage(self) -> Usage:
        if self.cgroup:
            usage = self.cgroup.usage()
            self.hit_no_limit = bool(self._report) and not (usage.pids_max_hits or usage.oom_kills)
            return usage
        if self._report:
            return Usage(self._report.cpu_us / 1000, self._report.peak_bytes)
        return Usage()

    def start(
        self,
        limits: Limits,
        files: Sequence[GuestFile],
        line: CommandLine | None,
        *,
        keep_work: bool,
        stdin_is_file: bool,
        attachments: Attachments = NO_ATTACHMENTS,
    ) -> None:
        try:
            rlimits = self._apply(limits, files, attachments)
        except OSError as error:
            raise Failure("setup_failed", f"set the run's limits: {error.strerror}") from None
        try:
            send_start(
                self._control,
                rlimits,
                files,
                line,
                wall_clock_ms=limits.wall_clock_ms,
                stdin_is_file=stdin_is_file,
                attachments=attachments,
            )
        except ConnectionError:
            pass  # init has just died, which `_on_control` will notice
        except OSError as error:
            raise Failure("spawn_failed", f"send the program: {error.strerror}") from None
        # Close it while init still holds the scratch, since the last close is slow: it frees it.
        self._scratch = _close(self._scratch)
        if not keep_work:
            self.work_folder = _close(self.work_folder)

    def _apply(
        self, limits: Limits, files: Sequence[GuestFile], attachments: Attachments
    ) -> Rlimits:
        """Applies the cgroup and scratch limits, and returns the rlimits for init to set."""
        if self.cgroup:
            self.cgroup.begin(limits)
        size = scratch_size(limits, files)
        for file in attachments.files:
            size = size[0] + -(-file.size // _PAGE_BYTES) * _PAGE_BYTES, size[1] + 1
        if size != self._scratch_size:
            resize_scratch(self._scratch, *size)
        return rlimits_of(limits, has_cgroup=self.cgroup is not None)

    async def ask(self, send: Callable[[int, int], None]) -> int:
        """Sends init a request with a channel of its own, and returns our end of that."""
        ours, theirs = make_channel()
        try:
            while self._control >= 0:
                try:
                    send(self._control, theirs)
                    return ours
                except BlockingIOError:
                    await asyncio.sleep(0.01)  # it is frozen, or far behind
                except ConnectionError:
                    break
            raise Failure("spawn_failed", "the sandbox has ended")
        except BaseException:
            os.close(ours)
            raise
        finally:
            os.close(theirs)

    def stop(self) -> None:
        """Asks init to end the guest and report."""
        if self._control >= 0:
            with contextlib.suppress(OSError):
                send_stop(self._control)
        if self.cgroup:
            self.cgroup.unthrottle()

    def signal(self, number: int) -> None:
        """Signals all the guest's processes or, in a session, this guest's process group."""
        if self._control >= 0:
            with contextlib.suppress(OSError):
                send_signal(self._control, number)

    def resize(self, columns: int, rows: int) -> None:
        """Sets the size of the guest's terminal."""
        if "stdout" in self.outputs:
            size = struct.pack("4H", rows, columns, 0, 0)
            fcntl.ioctl(self.outputs["stdout"], termios.TIOCSWINSZ, size)

    def set_deadline(self, after_ms: int) -> None:
        """Tells a session's init when to kill its processes, should the supervisor fail to."""
        if self._control >= 0:
            with contextlib.suppress(OSError):
                send_deadline(self._control, after_ms)

    def start_reading(self, on_output: Callable[[StreamName], None]) -> None:
        """Starts calling `on_output`. Until then, what the guest writes stays in its pipes."""
        self._on_output = on_output
        for name in self.outputs:
            self.watch_output(name)

    def stop_reading(self) -> None:
        self._on_output, self.on_end = self.unwatch_output, _ignore

    def watch_output(self, name: StreamName) -> None:
        if name not in self._watched:
            self._watched.add(name)
            self._loop.add_reader(self.outputs[name], lambda: self._on_output(name))

    def unwatch_output(self, name: StreamName) -> None:
        if name in self._watched:
            self._watched.remove(name)
            self._loop.remove_reader(self.outputs[name])

    def close_stdin(self) -> None:
        self.stdin = _close(self.stdin)

    def type_eof(self) -> None:
        """Types Ctrl+D at the guest's terminal, which ends one read."""
        with contextlib.suppress(OSError):  # its input may be full
            os.write(self.outputs["stdout"], b"\x04")

    def take_stdin_file(self) -> int:
        """Returns an empty in-memory file for the guest's stdin, or -1. The caller closes it."""
        if not self.takes_stdin_file:
            self._stdin_file = _close(self._stdin_file)
        fd, self._stdin_file = self._stdin_file, -1
        return fd

    def take_work_folder(self) -> int:
        fd, self.work_folder = self.work_folder, -1
        return fd

    def dispose(self) -> None:
        """Ends the sandbox, whatever its state. `on_gone` follows once no process is left."""
        if self._disposed:
            return
        self._disposed = True
        self._on_output = self.on_end = _ignore
        for name, fd in self.outputs.items():
            self.unwatch_output(name)
            os.close(fd)
        self.outputs = {}
        for fd in (self.stdin, self._stdin_file, self._scratch, self.work_folder):
            _close(fd)
        self.stdin = self._stdin_file = self._scratch = self.work_folder = -1
        if self.cgroup:
            self.cgroup.close()
            self.cgroup = None
        if self._state is State.GONE:
            self._announce_gone()
        elif self._state in KILLABLE:  # otherwise wait for the spawner to send the pidfd
            self._end_processes()

    def _on_control(self) -> bool:
        """Handles one report, and returns whether there was one."""
        try:
            report = self._reader.read(self._control)
        except BlockingIOError:
            return False
        except OSError as error:
            self.failure = Failure("spawn_failed", f"receive descriptors: {error.strerror}")
            report = None
        if report is None:
            self._end_processes()
        elif report.kind is ReportKind.EXITED:
            self._report = report
            for network in report.fds:
                self.on_unused_network(network)
            self._advance(Event.EXITED)
        elif report.kind is ReportKind.SPAWNED:
            self._on_spawned(report.fds)
        elif report.fds:
            self._on_handover(report)
        else:
            self.failure = failure_of(report)
        return True

    def _on_spawned(self, fds: Sequence[int]) -> None:
        self._pidfd, *counters = fds
        self._note_answer()
        if self._disposed:
            for fd in counters:
                os.close(fd)
            self._end_processes()
        else:
            self.cgroup = self._adopt_cgroup(counters)
        self._advance(Event.SPAWNED)

    def _on_handover(self, report: Report) -> None:
        if self._disposed:
            for fd in report.fds:
                os.close(fd)
            return
        self._take_descriptors(report.fds)
        for name in self.outputs:
            self.watch_output(name)  # done now, so that it adds no latency to the run
        if report.kind is ReportKind.READY:
            self._advance(Event.READY)

    def _take_descriptors(self, fds: Sequence[int]) -> None:
        self.stdin, stdout, stderr, self._stdin_file, self._scratch, self.work_folder = fds
        self.outputs = {"stdout": stdout, "stderr": stderr}
        if self.has_terminal:  # it has one stream for both outputs
            os.close(self.outputs.pop("stderr"))

    def _note_answer(self) -> None:
        on_answered, self.on_answered = self.on_answered, _ignore
        on_answered()

    def lose_spawner(self) -> None:
        """Ends a sandbox whose spawner has gone without reporting it. Its init exits by itself."""
        while self._pidfd is None and self._control >= 0:
            if not self._on_control():
                self._end_processes()

    def give_up(self, why: Failure) -> None:
        """Stops the wait for it to be ready."""
        self.failure = why
        self._advance(Event.GAVE_UP)

    def _advance(self, event: Event) -> None:
        """Moves to the next state, and tells whoever waits for it to be ready or to end."""
        had_ended, self._state = self.ended, next_state(self._state, event)
        if (self._state is State.READY or self.ended) and not self.settled.done():
            self.settled.set_result(None)
        if self.ended and not had_ended:
            self.on_end()

    def _end_processes(self) -> None:
        if self._control < 0:
            return
        self._loop.remove_reader(self._control)
        self._control = _close(self._control)
        if self._pidfd is None:
            self._note_answer()
            self._on_processes_gone()
        else:
            kill_and_watch(self._pidfd, self._on_processes_gone)

    def _on_processes_gone(self) -> None:
        was_disposed = self._disposed  # `on_end` may dispose of it, and then that announces it
        self._advance(Event.PROCESSES_GONE)
        if was_disposed:
            self._announce_gone()

    def _announce_gone(self) -> None:
        callbacks, self.on_gone = self.on_gone, []
        for callback in callbacks:
            callback()
