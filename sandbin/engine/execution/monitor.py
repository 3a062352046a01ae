"""Watches one guest from its start to its end: output, samples, deadlines."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sandbin._native import NO_ATTACHMENTS, Attachments, CommandLine
from sandbin.engine.execution.output import Output
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.sandbox.sandbox import Sandbox
from sandbin.model.events import Event, File, OutputEncoding, Start, Started, Stats, StreamName
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import INTERRUPTED, Exit, Failure, Judgement, StopReason, Usage, judge

_SAMPLE_MS = 50
_BACKSTOP_MS = 2000
_IDLE_CPU_MS = 1  # between two samples; the timers of a waiting runtime use less
_PIPE_BYTES = 65536  # the kernel's default
_BUFFERED_PIPE_BYTES = 512 << 10
_RLIMIT_NOTICE = " This host has no cgroup, so only rlimits applied."
_MOST_UNREAD_BYTES = 1 << 20  # the largest that a guest can make a pipe


class Outcome(NamedTuple):
    """What one execution produced, before it is turned into a `Result`."""

    judgement: Judgement
    exit: Exit | None = None
    usage: Usage = Usage()
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    duration_ms: float = 0
    start: Start = "cold"
    waited_s: float = 0  # for memory
    files: tuple[File, ...] | None = None
    files_truncated: bool = False
    warnings: tuple[str, ...] = ()

    def with_warnings(self, warnings: tuple[str, ...]) -> "Outcome":
        """Adds warnings about the run. The message has them too, for the peers' protocols."""
        if not warnings:
            return self
        message = " ".join((self.judgement.message, *warnings))
        return self._replace(judgement=self.judgement._replace(message=message), warnings=warnings)

    def result_fields(self, queued_s: float, limited_by: str) -> dict[str, Any]:
        judgement, ended, usage = self.judgement, self.exit, self.usage
        lost_signal = "SIGKILL" if self.duration_ms and judgement.reason != "total_time" else None
        return {
            "verdict": judgement.verdict,
            "reason": judgement.reason,
            "message": judgement.message + (_RLIMIT_NOTICE if limited_by == "rlimit" else ""),
            "exit_code": ended.code if ended else None,
            "signal": ended.signal if ended else lost_signal,
            "stdout": self.stdout,
            "stderr": self.stderr,
            "truncated": self.truncated,
            "duration_ms": self.duration_ms,
            "queued_ms": round((queued_s + self.waited_s) * 1000, 3),
            "cpu_ms": usage.cpu_ms,
            "peak_bytes": usage.peak_bytes,
            "oom_kills": usage.oom_kills,
            "pids_max_hits": usage.pids_max_hits,
            "start": self.start,
            "limited_by": limited_by,
            "warnings": self.warnings,
        }


class Execution:
    """Starts one guest in a sandbox, streams its output, and stops it at a limit."""

    def __init__(
        self,
        sandbox: Sandbox,
        limits: Limits,
        stdin: Stdin,
        emit: Callable[[Event], None],
        *,
        merge_chunks: bool,
        buffered: bool = False,
        encoding: OutputEncoding = "utf8",
        rolling: bool = False,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._sandbox = sandbox
        self._limits = limits
        self._stdin = stdin
        self._emit = emit
        self._output = Output(
            limits.output_bytes,
            limits.max_chunks,
            merge_excess=merge_chunks or sandbox.has_terminal,
            encoding=encoding,
            rolling=rolling,
        )
        self._read_bytes = _BUFFERED_PIPE_BYTES if buffered else _PIPE_BYTES
        self._stop: StopReason | None = None
        self._awaited_input = self._is_output_held = self._reads_terminal = False
        self._began = self._sampled_cpu_ms = self._busy_at_ms = self._timed_out_at_ms = 0.0
        self._next_sample_ms = _SAMPLE_MS
        self._timer: asyncio.TimerHandle | None = None
        self._paced: dict[StreamName, asyncio.TimerHandle] = {}
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def run(
        self,
        files: Sequence[GuestFile],
        line: CommandLine | None = None,
        *,
        keep_work: bool = False,
        attachments: Attachments = NO_ATTACHMENTS,
    ) -> Outcome:
        sandbox = self._sandbox
        self._began = self._loop.time()
        try:
            stdin_is_file = not sandbox.ended and await self._fill_stdin_file()
            if (
                self._stop == "cancelled" or self._stop == "shutdown"
            ):  # while a large input was written
                return Outcome(INTERRUPTED[self._stop])
            if not sandbox.ended:
                self._reads_terminal = sandbox.has_terminal and not stdin_is_file
                self._stdin.attach(sandbox.stdin, sandbox.close_stdin)
                if self._read_bytes > _PIPE_BYTES:
                    with contextlib.suppress(OSError):  # a host that allows less is only slower
                        fcntl.fcntl(sandbox.outputs["stdout"], fcntl.F_SETPIPE_SZ, self._read_bytes)
                sandbox.start(
                    self._limits,
                    files,
                    line,
                    keep_work=keep_work,
                    stdin_is_file=stdin_is_file,
                    attachments=attachments,
                )
                self._began = self._loop.time()
                sandbox.on_end = self._end
                sandbox.start_reading(self._on_output)
                self._schedule(0)
            self._emit(Started())
            if not sandbox.ended:
                await self._ended
            return self._conclude()
        finally:
            sandbox.stop_reading()  # otherwise late output could add a chunk or set a timer
            self._end()
            self._stdin.detach()

    async def _fill_stdin_file(self) -> bool:
        file = self._sandbox.take_stdin_file()
        try:
            return file >= 0 and await self._stdin.fill(file)
        except OSError as error:
            raise Failure("spawn_failed", f"write stdin: {error.strerror}") from None

    def stop(self, why: StopReason) -> None:
        if self._stop or self._ended.done():
            return
        self._stop = why
        if why == "wall_clock":
            self._timed_out_at_ms = self._now_ms()
        self._awaited_input = self._seems_to_await_input()
        self._sandbox.stop()
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(_BACKSTOP_MS / 1000, self._backstop)

    def signal(self, number: int) -> None:
        if not self._ended.done():
            self._sandbox.signal(number)

    def hold_output(self, is_held: bool) -> None:
        """While output is held, it stays in the pipes, and the guest blocks once they are full."""
        was_held, self._is_output_held = self._is_output_held, is_held
        if was_held and not is_held and not self._ended.done():
            for name in self._sandbox.outputs.keys() - self._paced.keys():
                self._sandbox.watch_output(name)

    def _now_ms(self) -> float:
        return (self._loop.time() - self._began) * 1000

    def _schedule(self, cpu_used_ms: float) -> None:
        due_ms: float = min(self._next_sample_ms, self._limits.wall_clock_ms)
        if self._limits.cpu_ms is not None and self._sandbox.cgroup:
            due_ms = min(due_ms, self._now_ms() + max(1, self._limits.cpu_ms - cpu_used_ms))
        self._timer = self._loop.call_at(self._began + due_ms / 1000, self._tick)

    def _tick(self) -> None:
        now_ms = self._now_ms()
        cgroup = self._sandbox.cgroup
        cpu_ms = cgroup.cpu_ms() if cgroup else 0
        if now_ms >= self._next_sample_ms:
            self._next_sample_ms = (int(now_ms) // _SAMPLE_MS + 1) * _SAMPLE_MS
            if cpu_ms - self._sampled_cpu_ms >= _IDLE_CPU_MS:
                self._busy_at_ms = now_ms
            self._sampled_cpu_ms = cpu_ms
            if self._sandbox.has_terminal:
                self._tend_terminal(now_ms)
            if cgroup:
                self._emit(Stats(int(now_ms), cgroup.memory_bytes(), cpu_ms))
                if cgroup.oom_kills():
                    self.stop("memory")  # the kernel killed one process; end the whole run
                elif cgroup.sockets_pass_limit():
                    self.stop("sockets")
        if self._limits.cpu_ms is not None and cpu_ms >= self._limits.cpu_ms:
            self.stop("cpu_time")
        if now_ms >= self._limits.wall_clock_ms:
            self.stop("wall_clock")
        if not self._stop:
            self._schedule(cpu_ms)

    def _tend_terminal(self, now_ms: float) -> None:
        """Keeps output live past `max_chunks`, and repeats EOF, since each ends only one read."""
        if chunk := self._output.take_merged("stdout", now_ms):
            self._emit(chunk)
        if self._reads_terminal and self._stdin.ended:
            self._sandbox.type_eof()

    def _seems_to_await_input(self) -> bool:
        """Whether stdin is open, and the guest did nothing in the last quarter of its time."""
        if not self._sandbox.cgroup:  # its CPU time is then unknown until it ends
            return False
        idle_ms = self._now_ms() - max(self._busy_at_ms, self._output.latest_ms)
        return self._stdin.open and idle_ms >= self._limits.wall_clock_ms / 4

    def _backstop(self) -> None:
        self._stop = "backstop"
        self._end()

    def _read(self, name: StreamName) -> int:
        """Reads once from a stream. Returns the byte count, or -1 at EOF or past the limit."""
        try:
            data = os.read(self._sandbox.outputs[name], self._read_bytes)
        except BlockingIOError:
            return 0
        except OSError:  # a terminal reports EOF as an error
            return -1
        self._output.feed(name, data)
        return len(data) if data and not self._output.exceeded else -1

    def _on_output(self, name: StreamName) -> None:
        size = self._read(name)
        now_ms = self._now_ms()
        if wait_ms := self._output.wait_ms(name, now_ms):
            if name not in self._paced:
                self._paced[name] = self._loop.call_later(wait_ms / 1000, self._on_chunk_due, name)
        elif chunk := self._output.take(name, now_ms):
            self._emit(chunk)
        # Leave small writes in the pipe until the next chunk is due; a full pipe blocks the guest.
        # Do the same for rolling output, which has no limit to stop it.
        is_early = wait_ms and (size < self._read_bytes // 16 or self._output.rolling)
        if size < 0 or is_early or self._is_output_held:
            self._sandbox.unwatch_output(name)
        if self._output.exceeded:
            self.stop("output")

    def _on_chunk_due(self, name: StreamName) -> None:
        del self._paced[name]
        self._sandbox.watch_output(name)
        self._on_output(name)

    def _end(self) -> None:
        for timer in (self._timer, *self._paced.values()):
            if timer:
                timer.cancel()
        if not self._ended.done():
            self._ended.set_result(None)

    def _conclude(self) -> Outcome:
        sandbox, output = self._sandbox, self._output
        usage, ended = sandbox.usage(), sandbox.exit
        if sandbox.failure and not usage.oom_kills:
            raise sandbox.failure
        for name in sandbox.outputs:
            left = _MOST_UNREAD_BYTES  # in a session, background processes may still be writing
            while left > 0 and (size := self._read(name)) > 0:
                left -= size if output.rolling else 0
        for chunk in output.finish(self._now_ms()):
            self._emit(chunk)
        awaited = self._awaited_input if self._stop else self._seems_to_await_input()
        judgement = judge(
            self._stop, output.exceeded, usage, ended, self._limits, awaited_input=awaited
        )
        duration_ms = ended.duration_ms if ended else self._now_ms()
        if judgement.reason == "wall_clock":
            # Report the clock that enforced the limit. On a busy host, init's starts later.
            duration_ms = max(duration_ms, self._timed_out_at_ms)
        return Outcome(
            judgement,
            ended,
            usage,
            output.text("stdout"),
            output.text("stderr"),
            output.exceeded is not None or output.rolled,
            round(duration_ms, 3),
            sandbox.start_kind,
        )
