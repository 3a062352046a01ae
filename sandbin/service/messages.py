"""What a watcher may say to a run or a command."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from sandbin._errors import BadRequest
from sandbin._units import quote
from sandbin._wire import Json
from sandbin.engine.stdin import Stdin
from sandbin.service.transcript import Transcript
from sandbin.submission.reader import ENCODINGS
from sandbin.submission.values import check_choice, read_bytes


class Controls(Protocol):
    stdin: Stdin

    def cancel(self) -> None: ...


@runtime_checkable
class MoreControls(Protocol):
    def obey(self, message: Json) -> None: ...


def obey(message: Json, said: Transcript, run: Controls, write: Callable[[bytes], None]) -> None:
    match message.get("type"):
        case "stdin":
            encoding = check_choice("encoding", message.get("encoding"), ENCODINGS)
            data, input_id = read_bytes("text", message.get("text"), encoding), message.get("id")
            if input_id is not None and (not isinstance(input_id, str) or len(input_id) > 64):
                wanted = "it must be a string of up to 64 characters"
                raise BadRequest(f"id is {quote(input_id)}; {wanted}")
            if input_id not in said.recent_inputs:
                write(data)
                if input_id is not None:
                    said.recent_inputs.append(input_id)
        case "stdin_close":
            run.stdin.close()
        case "cancel":
            run.cancel()
        case _ if isinstance(run, MoreControls):
            run.obey(message)
        case other:
            raise BadRequest(f"type is {quote(other)}; use stdin, stdin_close or cancel")
