"""E2B's process service: commands and terminals, which are a session's commands."""

import asyncio
import base64
import binascii
import contextlib
import signal
from collections import deque
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from sandbin._errors import BadRequest, NotFound
from sandbin._units import KIB, quote
from sandbin.api.compat.e2b import wire
from sandbin.api.compat.e2b.guest import Guest, User
from sandbin.http.messages import HttpError, Request, Response
from sandbin.model.events import Chunk, CommandResult, to_bytes
from sandbin.model.values import check_list, check_object, check_switch, check_text
from sandbin.model.wire import Json

if TYPE_CHECKING:
    from sandbin.workspace.execution.command import RunningCommand

# Callers signal a process by its id from inside, so it says that first.
_SAY_PID, _PID_BYTES = 'printf %010d $$; exec "$@"', 10
_MAX_LAG_BYTES = 256 * KIB
_INPUT_BYTES = 64 * KIB
_SIGNALS = {"SIGNAL_SIGTERM": signal.SIGTERM, "SIGNAL_SIGKILL": signal.SIGKILL}


class _Reader:
    def __init__(self) -> None:
        self.pieces: deque[tuple[str, bytes]] = deque()
        self.lag_bytes = 0
        self.changed = asyncio.Event()


class Process:
    """Gives each of its readers all the output, and makes the command wait for the slowest."""

    def __init__(self, command: "RunningCommand", info: Json, *, has_terminal: bool) -> None:
        self.command = command
        self.info = info
        self.has_terminal = has_terminal
        self.readers: set[_Reader] = set()
        self.started = asyncio.Event()  # or failed to
        self.pid_text = b""
        self._place = 0
        command.transcript.watchers.add(self.on_change)

    def on_change(self) -> None:
        transcript = self.command.transcript
        frames = transcript.frames[max(0, self._place - transcript.dropped) :]
        self._place = transcript.dropped + len(transcript.frames)
        for chunk in (frame for frame in frames if isinstance(frame, Chunk)):
            data = to_bytes(chunk.text, "escaped")
            if chunk.stream == "stdout" and (missing := _PID_BYTES - len(self.pid_text)):
                self.pid_text, data = self.pid_text + data[:missing], data[missing:]
            for reader in self.readers if data else ():
                reader.pieces.append(("pty" if self.has_terminal else chunk.stream, data))
                reader.lag_bytes += len(data)
        if len(self.pid_text) == _PID_BYTES or self.command.result:
            self.started.set()
        for reader in self.readers:
            reader.changed.set()
        self.pace()

    def pace(self) -> None:
        self.command.hold_output(any(it.lag_bytes > _MAX_LAG_BYTES for it in self.readers))


def _ending(result: CommandResult) -> Json:
    if result.exit_code is None:
        status = f"signal: {result.signal or result.verdict}"
        return {"exitCode": -1, "exited": False, "status": status, "error": result.message}
    status = f"exit status {result.exit_code}"
    error = {"error": f"{status}. {result.message}"} if result.exit_code else {}
    return {"exitCode": result.exit_code, "exited": True, "status": status, **error}


async def _events(guest: Guest, process: Process, reader: _Reader) -> AsyncGenerator[Json, None]:
    try:
        yield {"event": {"start": {"pid": process.info["pid"]}}}
        while reader.pieces or not process.command.result:
            if reader.pieces:
                stream, data = reader.pieces.popleft()
                reader.lag_bytes -= len(data)
                process.pace()
                yield {"event": {"data": {stream: base64.b64encode(data).decode()}}}
                continue
            reader.changed.clear()
            try:
                await asyncio.wait_for(reader.changed.wait(), wire.QUIET_S)
            except TimeoutError:
                yield {"event": {"keepalive": {}}}
    finally:
        process.readers.discard(reader)
        process.pace()
    if guest.has_ended:
        raise wire.gone()
    if (result := process.command.result).verdict == "timeout":
        raise HttpError(504, "the command ran past its timeout")
    yield {"event": {"end": _ending(result)}}


def _terminal(message: Json) -> Json:
    size = check_object("pty.size", check_object("pty", message.get("pty")).get("size") or {})
    return {"columns": size.get("cols") or 80, "rows": size.get("rows") or 24}


async def start(request: Request, guest: Guest, user: User) -> Response:
    message = wire.read_message(request)
    config = check_object("process", message.get("process"))
    words = [config.get("cmd"), *check_list("args", config.get("args") or [], None)]
    has_terminal = message.get("pty") is not None
    fields = {
        "command": "/bin/sh",
        "args": ["-c", _SAY_PID, "sh", *words],
        "env": config.get("envs"),
        "cwd": user.path(config.get("cwd") or ""),
        "user": user.name,
        "closeStdin": not (has_terminal or check_switch("stdin", message.get("stdin"), True)),
        "terminal": _terminal(message) if has_terminal else None,
        "outputEncoding": "escaped",
    }
    if timeout_ms := wire.read_whole("the timeout", request.headers.get("connect-timeout-ms", "0")):
        limit_ms = guest.service.reader.longest_timeout_ms(guest.tenant)
        fields["timeoutMs"] = timeout_ms if timeout_ms <= limit_ms else None  # the sandbox's holds
    info = {"config": config} | ({"tag": message["tag"]} if message.get("tag") else {})
    process = Process(await guest.start(fields), info, has_terminal=has_terminal)
    process.readers.add(reader := _Reader())
    process.on_change()
    await process.started.wait()
    if not process.pid_text.isdigit():
        await process.command.finished.wait()
        result = process.command.result
        assert result
        said = process.pid_text + b"".join(data for _, data in reader.pieces)
        raise BadRequest(said.decode(errors="replace").strip()[:300] or result.message)
    process.info["pid"] = int(process.pid_text) & 0x7FFFFFFF
    guest.processes = {pid: it for pid, it in guest.processes.items() if not it.command.result}
    guest.processes[process.info["pid"]] = process
    return await wire.rpc_stream(_events(guest, process, reader))


def _running(guest: Guest) -> list[Process]:
    return [process for process in guest.processes.values() if not process.command.result]


def _find(guest: Guest, message: Json) -> Process:
    wanted = check_object("process", message.get("process"))
    for process in _running(guest):
        if wanted and wanted.items() <= process.info.items():
            return process
    raise NotFound(f"the process {quote(wanted.get('pid') or wanted.get('tag'))} was not found")


async def connect(request: Request, guest: Guest, _: User) -> Response:
    process = _find(guest, wire.read_message(request))
    process.readers.add(reader := _Reader())
    return await wire.rpc_stream(_events(guest, process, reader))


async def list_all(request: Request, guest: Guest, _: User) -> Response:
    return wire.rpc_reply(request, {"processes": [process.info for process in _running(guest)]})


async def resize(request: Request, guest: Guest, _: User) -> Response:
    message = wire.read_message(request)
    _find(guest, message).command.handle_message({"type": "resize", **_terminal(message)})
    return wire.rpc_reply(request, {})


async def _type_into(process: Process, message: Json) -> None:
    given, stdin = check_object("input", message.get("input") or {}), process.command.stdin
    try:
        data = base64.b64decode(check_text("input", given.get("stdin") or given.get("pty") or ""))
    except (binascii.Error, ValueError):
        raise BadRequest("input is not base64") from None
    if not stdin.open:
        raise BadRequest("the process's stdin is closed; start it with stdin on")
    for start_at in range(0, len(data), _INPUT_BYTES):
        stdin.offer(data[start_at : start_at + _INPUT_BYTES])
        stdin.when_room((room := asyncio.Event()).set)
        try:
            await room.wait()
        finally:
            stdin.stop_waiting(room.set)


async def send_input(request: Request, guest: Guest, _: User) -> Response:
    message = wire.read_message(request)
    await _type_into(_find(guest, message), message)
    return wire.rpc_reply(request, {})


async def stream_input(request: Request, guest: Guest, _: User) -> Response:
    assert request.pieces
    selection: Json = {}
    async for message in wire.read_messages(request.pieces):
        if "start" in message:
            _find(guest, selection := check_object("start", message["start"]))
        elif "data" in message:
            await _type_into(_find(guest, selection), check_object("data", message["data"]))
    return wire.rpc_reply(request, {})


async def close_stdin(request: Request, guest: Guest, _: User) -> Response:
    if (process := _find(guest, wire.read_message(request))).has_terminal:
        raise BadRequest("a terminal cannot be closed; send it Ctrl+D")
    process.command.stdin.close()
    return wire.rpc_reply(request, {})


async def send_signal(request: Request, guest: Guest, _: User) -> Response:
    message = wire.read_message(request)
    if not (number := _SIGNALS.get(str(message.get("signal")))):
        raise BadRequest(f"signal is {quote(message.get('signal'))}; use SIGTERM or SIGKILL")
    (command := _find(guest, message).command).signal(number)
    if number == signal.SIGKILL:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(command.finished.wait(), 1)
    return wire.rpc_reply(request, {})
