"""Piston's interactive /api/v2/connect."""

import asyncio
import signal
from collections import deque

from sandbin._errors import BadRequest
from sandbin.api.compat.piston.execute import (
    KEY_HEADER,
    Piston,
    compile_stage,
    run_stage,
    runtime_of,
)
from sandbin.api.streams.frames import split_text
from sandbin.api.streams.stdin_forwarder import StdinForwarder
from sandbin.http.messages import Request
from sandbin.http.websocket import Upgrade, WebSocket
from sandbin.model import values
from sandbin.model.events import Chunk, Compilation, Event, Result, Started
from sandbin.model.wire import Json, encode
from sandbin.service.backend import RunControls
from sandbin.service.refusal import Refusal

_INIT_TIMEOUT_S = 1


def connect(piston: Piston, request: Request) -> Upgrade:
    return Upgrade(lambda socket: _Session(piston, request, socket))


class _Session:
    def __init__(self, piston: Piston, request: Request, socket: WebSocket) -> None:
        self._piston = piston
        self._request = request
        self._socket = socket
        self._run: RunControls | None = None
        self._stdin_forwarder: StdinForwarder | None = None
        self._early_signal: int | None = None
        self._unsent: deque[bytes] = deque()  # bounded by the run's own limits
        self._ending: tuple[int, str] | None = None
        self._started = False
        self._timer = asyncio.get_running_loop().call_later(
            _INIT_TIMEOUT_S, self._end, 4001, "Initialization Timeout"
        )
        self._running: asyncio.Task[None] | None = None
        self._early: list[bytes] | None = None  # messages received while the run is being submitted

    def on_message(self, data: bytes) -> None:
        if self._ending:
            return
        if self._early is not None:
            self._early.append(data)
            return
        try:
            self._take(values.read_object(data, "the message"))
        except BadRequest as error:
            self._refuse(error)

    def _refuse(self, error: BadRequest | Refusal) -> None:
        if not self._run:
            verdict = error.verdict if isinstance(error, Refusal) else "bad_request"
            self._piston.context.service.metrics.count_refusal(verdict)
        self._send("error", message=str(error))
        self._end(4002, "Notified Error")

    def _take(self, message: Json) -> None:
        if (kind := str(message.get("type")).lower()) not in ("init", "data", "signal"):
            return  # as Piston does; pages send their own pings
        if kind == "init" and self._run:
            self._end(4000, "Already Initialized")
        elif kind == "init":
            self._timer.cancel()
            self._socket.hold_input(True)
            self._early, self._running = [], asyncio.create_task(self._run_job(message))
        elif not self._run or not self._stdin_forwarder:
            self._end(4003, "Not yet initialized")
        elif kind == "data" and message.get("stream") != "stdin":
            self._end(4004, "Can only write to stdin")
        elif kind == "data":
            self._stdin_forwarder.write(values.read_bytes("data", message.get("data"), "utf8"))
        elif not (number := signal.Signals.__members__.get(str(message.get("signal")))):
            self._end(4005, "Invalid signal")
        elif not self._run.signal(number):
            self._early_signal = number

    async def _run_job(self, message: Json) -> None:
        context, events = self._piston.context, list[Event]()

        def listen(event: Event) -> None:  # events can arrive before `start` returns
            (self._on_event if self._run else events.append)(event)

        live = None
        try:
            caller = await context.identify(self._request, KEY_HEADER)
            request = await self._piston.translate(message)
            request = request._replace(close_stdin=False, buffered=False)
            self._run = (live := await context.start(request, caller, listen)).run
        except (BadRequest, Refusal) as error:
            self._refuse(error)
        else:
            self._stdin_forwarder = StdinForwarder(self._socket, self._run.stdin)
            self._send("runtime", **runtime_of(request.language))
            if request.language.entry.compile:
                self._send("stage", stage="compile")
            if self._ending:
                self._run.cancel()
        early, self._early = self._early or [], None
        self._socket.hold_input(False)
        for event in events:
            self._on_event(event)
        for data in early:
            self.on_message(data)
        if live:
            self._finish(await live.result())

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self._started = True
            self._report_compile(self._run.compilation if self._run else None, None)
            self._send("stage", stage="run")
            if self._run and self._early_signal:
                self._run.signal(self._early_signal)
        elif isinstance(event, Chunk):
            for piece in split_text(event.text):
                self._send("data", stream=event.stream, data=piece)

    def _report_compile(self, compilation: Compilation | None, rejected: Result | None) -> None:
        if compilation:
            stage = compile_stage(compilation, rejected)
            for stream in ("stdout", "stderr"):
                if stage[stream]:
                    self._send("data", stream=stream, data=stage[stream])
            self._send("exit", stage="compile", code=stage["code"], signal=stage["signal"])

    def _finish(self, result: Result) -> None:
        if self._started:
            stage = run_stage(result, "")
            self._send("exit", stage="run", code=stage["code"], signal=stage["signal"])
        elif result.verdict == "compile_error":
            self._report_compile(result.compile, result)
        else:
            self._send("error", message=result.message)
            self._end(4002, "Notified Error")
        self._end(4999, "Job Completed")

    def _send(self, kind: str, **fields: object) -> None:
        if not self._ending:
            self._unsent.append(encode({"type": kind, **fields}))
            self.on_writable()

    def _end(self, code: int, reason: str) -> None:
        self._ending = self._ending or (code, reason)
        self.on_writable()

    def on_writable(self) -> None:
        while self._unsent and self._socket.writable:
            self._socket.send(self._unsent.popleft())
        if self._ending and not self._unsent:
            self._socket.close(*self._ending)

    def on_close(self) -> None:
        """Cancels the run, since only this socket can reach it."""
        self._timer.cancel()
        self._ending = 1006, ""
        self._unsent.clear()
        if self._run and self._stdin_forwarder:
            self._stdin_forwarder.close()
            self._run.cancel()
