"""A running command, durable or in a session: its event stream, its input and its result."""

import asyncio
import contextlib
import signal
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from sandbin._errors import BadRequest
from sandbin._native import CommandLine
from sandbin._units import format_bytes, quote
from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.process import LiveProcess
from sandbin.engine.languages.sanitizers import unchecked_leaks, with_sanitizer_options
from sandbin.engine.overlay import OverlaySandbox
from sandbin.engine.sandbox.sandbox import Sandbox
from sandbin.engine.sandbox.session_process import SessionProcess
from sandbin.model.events import Chunk, CommandResult, Denial, Event, Started, Stats
from sandbin.model.lazy_json import encode_lazily
from sandbin.model.limits import Limits
from sandbin.model.wire import Json, result_to_json
from sandbin.model.workspaces import CommandRecord
from sandbin.service.transcript import Transcript
from sandbin.workspace.egress.policy import Written
from sandbin.workspace.requests import CommandRequest, read_size
from sandbin.workspace.versions.holders import now_ms
from sandbin.workspace.versions.workspace_row import WorkspaceRow

_EVERY_SAMPLE_MS = 60_000  # after this long, keep only one stats sample a second


class Interrupted(Exception):
    """The command was interrupted before it started."""


class RunningCommand(LiveProcess):
    def __init__(
        self,
        workspace: WorkspaceRow,
        request: CommandRequest,
        limits: Limits,
        policy: Written,
        session: str | None,
        command_id: str | None,
        on_output: Callable[[str], object] | None = None,
    ) -> None:
        """With a session or `on_output`, old output is dropped instead of ending the command."""
        super().__init__(request.stdin, close_stdin=request.close_stdin)
        self.id = command_id or str(uuid.uuid4())
        self.workspace = workspace
        self.request = request
        self.default_env: Mapping[str, str] = workspace.settings.get("env", {})
        self.limits = limits
        self.record = CommandRecord(
            id=self.id,
            command=request.argv[0],
            args=[*request.argv[1:]],
            cwd=request.cwd,
            env_names=sorted(request.env),  # values may be secrets
            output_encoding=request.encoding,
            policy=policy,
            session=session,
            created_at=now_ms(),
            result=None,
        )
        self.fingerprint: str | None = None  # hash of the request, if it had an idempotency key
        self._on_output = on_output
        self._is_rolling = bool(session or on_output)
        self.transcript = Transcript(limits.output_bytes if self._is_rolling else None)
        self.lost_its_workspace = False  # set if the workspace was deleted while it was queued
        self.denied: list[Denial] = []
        self._size = request.terminal
        self._waiting: asyncio.Task[object] | None = None
        self._sandbox: Sandbox | None = None

    @property
    def result(self) -> CommandResult | None:
        return self.record.result

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Allow `cancel` to interrupt the enclosed wait, which then raises Interrupted.

        Use it only while the command is queued. Cancelling elsewhere would abandon work that is
        still running on a thread.
        """
        if self._interruption:
            raise Interrupted
        self._waiting = asyncio.current_task()
        try:
            yield
        except asyncio.CancelledError:
            if not self._interruption or not self._waiting or self._waiting.uncancel():
                raise
            raise Interrupted from None
        finally:
            self._waiting = None

    def _stop_waiting(self) -> None:
        if self._waiting:
            self._waiting.cancel()

    def handle_message(self, message: Json) -> None:
        kind, name = message.get("type"), str(message.get("signal")).upper()
        if kind == "resize" and self._size:
            self._size = read_size(message)
            self._resize()
        elif kind == "resize":
            raise BadRequest("this command has no terminal to resize")
        elif kind != "signal":
            kinds = "stdin, stdin_close, cancel, signal or resize"
            raise BadRequest(f"type is {quote(kind)}; use {kinds}")
        elif not (number := signal.Signals.__members__.get("SIG" + name.removeprefix("SIG"))):
            raise BadRequest(f"signal is {quote(message.get('signal'))}; name one, such as SIGINT")
        elif not self.signal(number):
            self.cancel()  # there is no process yet that could have handled it

    def hold_output(self, is_held: bool) -> None:
        """Makes the command wait for a reader that has fallen behind, or lets it go on."""
        if self._execution:
            self._execution.hold_output(is_held)

    def _resize(self) -> None:
        if isinstance(self._sandbox, SessionProcess) and self._size:
            self._sandbox.resize(*self._size)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Stats) and event.t_ms > _EVERY_SAMPLE_MS and event.t_ms % 1000 >= 50:
            return
        if isinstance(event, Started | Stats | Chunk):
            self.transcript.add(event)
        if self._on_output and isinstance(event, Chunk):
            self._on_output(event.text)

    async def execute(
        self, sandbox: Sandbox, variables: Mapping[str, str], user: str, *, tracing: bool
    ) -> Outcome:
        """Runs it. `user` is the image's own, or empty if there is no image."""
        if self._interruption:
            raise Interrupted
        request = self.request
        terminal = {"TERM": "xterm-256color"} if request.terminal else {}
        environment = with_sanitizer_options(
            {**terminal, **variables, **self.default_env, **request.env}, tracing=tracing
        )
        self._queued_s = self.queued_s
        self._sandbox = sandbox
        self._resize()
        self._execution = Execution(
            sandbox,
            self.limits,
            self.stdin,
            self._on_event,
            merge_chunks=True,
            encoding=request.encoding,
            rolling=self._is_rolling,
        )
        words = request.cwd, request.user or user, *request.argv
        line = CommandLine(words, environment, self.limits.stack_bytes)
        outcome = await self._execution.run((), line)
        texts = () if tracing else (word.encode(errors="replace") for word in request.argv)
        return outcome.with_warnings(unchecked_leaks(texts, "workspace_tracing"))

    def result_of(
        self, outcome: Outcome, limited_by: str, overlay: OverlaySandbox | None = None
    ) -> CommandResult:
        fields = outcome.result_fields(self.queued_s, limited_by)
        if self.denied and outcome.judgement.verdict != "ok":
            hosts = ", ".join(dict.fromkeys(denial.host for denial in self.denied[:3]))
            fields["message"] += f" The proxy had denied it {hosts}."
        if overlay and outcome.judgement.verdict == "error" and overlay.is_full:
            size = format_bytes(overlay.disk_bytes or self.limits.tmpfs_bytes)
            bound = "the disk that quotaBytes gives" if overlay.disk_bytes else "limits.tmpfsBytes"
            fields["message"] += f" What was written had filled {bound}, {size}."
        lost_a_child = self.record.session and fields["exit_code"] == 128 + signal.SIGKILL
        if overlay and lost_a_child and overlay.sandbox.usage().oom_kills:
            size = format_bytes(self.limits.memory_bytes)
            fields["message"] += f" A process was killed for passing limits.memoryBytes, {size}."
        fields |= {"output_encoding": self.request.encoding, "denied": tuple(self.denied)}
        return CommandResult(id=self.id, **fields)

    def finish(self, result: CommandResult) -> None:
        self.record = replace(self.record, status="finished", result=result)
        self._sandbox = None
        self.request = self.request._replace(env={}, stdin=b"", policy=None)
        self.transcript.result_json = encode_lazily(result_to_json(result))
        self.transcript.notify()
        self._end()
