"""Handles the messages that a client sends to a run or a command: stdin and cancellation."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin.model.values import ENCODINGS, check_choice, read_bytes
from sandbin.model.wire import Json


class StdinWriter(Protocol):
    @property
    def full(self) -> bool: ...
    def offer(self, data: bytes, input_id: str | None = None) -> None: ...
    def close(self) -> None: ...
    def when_room(self, callback: Callable[[], None]) -> None: ...
    def stop_waiting(self, callback: Callable[[], None]) -> None: ...


class Controls(Protocol):
    @property
    def stdin(self) -> StdinWriter: ...
    def cancel(self) -> None: ...


@runtime_checkable
class CommandControls(Protocol):
    def handle_message(self, message: Json) -> None: ...


def handle_message(
    message: Json, run: Controls, write: Callable[[bytes, str | None], None]
) -> None:
    match message.get("type"):
        case "stdin":
            encoding = check_choice("encoding", message.get("encoding"), ENCODINGS)
            data, input_id = read_bytes("text", message.get("text"), encoding), message.get("id")
            if input_id is not None and (not isinstance(input_id, str) or len(input_id) > 64):
                wanted = "it must be a string of up to 64 characters"
                raise BadRequest(f"id is {quote(input_id)}; {wanted}")
            write(data, input_id)
        case "stdin_close":
            run.stdin.close()
        case "cancel":
            run.cancel()
        case _ if isinstance(run, CommandControls):
            run.handle_message(message)
        case other:
            raise BadRequest(f"type is {quote(other)}; use stdin, stdin_close or cancel")
