"""The base class for harnesses, and functions that build the events they emit."""

import abc
import json
import re
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

from sandbin._units import KIB, MIB
from sandbin.model.wire import Json

# The CLI's own state. It is checkpointed with the work tree, but is never part of a change set.
STATE = "/work/state"
_MAX_LINE = 4 * MIB
_PIECE = 64 * KIB
_CONVERSATION = re.compile(r"[0-9a-f]{8}[0-9a-f-]{0,56}")


class HarnessLaunch(NamedTuple):
    argv: list[str]
    env: Mapping[str, str]


def as_text(value: object) -> str:
    """Convert a value to a string, so that events never contain guest-controlled structure."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def text(kind: str, text: object) -> Json:
    return {"type": f"agent_{kind}", "text": as_text(text)}


def tool_call(call: object, name: object, arguments: object) -> Json:
    fields = {"call": call, "name": name, "input": arguments}
    return {"type": "tool_called", **{key: as_text(value) for key, value in fields.items()}}


def tool_result(call: object, output: object, failed: object) -> Json:
    fields = {"call": as_text(call), "output": as_text(output), "failed": bool(failed)}
    return {"type": "tool_finished", **fields}


def usage(totals: Json) -> Json:
    """Claude counts the input that met its cache apart. The others include it."""
    names = ("input", "output", "cache_creation_input", "cache_read_input")
    counts = (totals.get(f"{name}_tokens") for name in names)
    read, written, *cached = (n if type(n) is int and 0 <= n < 1 << 50 else None for n in counts)
    read = None if read is None else read + sum(filter(None, cached))
    return {"type": "agent_usage", "inputTokens": read, "outputTokens": written}


def output(stream: str, text: str) -> list[Json]:
    pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    return [{"type": "agent_output", "stream": stream, "text": piece} for piece in pieces]


class Harness(abc.ABC):
    """Builds a CLI's command line and translates its output into events. It does no I/O.

    Each turn gets a new instance. The turn's message is sent to the CLI's stdin.
    """

    program: ClassVar[str] = ""
    package: ClassVar[str] = ""
    service: ClassVar[str | None] = None

    def __init__(self) -> None:
        self.conversation: str | None = None  # the ID that the CLI needs to resume
        self.answer = ""
        self.failure: str | None = None  # if set, the turn failed whatever the exit code
        self._line = ""

    @abc.abstractmethod
    def launch(self, session: Json, conversation: str | None) -> HarnessLaunch: ...

    @abc.abstractmethod
    def _translate(self, line: Json) -> Iterator[Json]:
        """Yield the events for one line of output. Raises LookupError if it is not recognized."""

    def holds(self, path: bytes, conversation: str) -> bool:
        """Return whether the file at `path` in the CLI's state belongs to `conversation`."""
        return conversation.encode() in path and path.endswith((b".json", b".jsonl"))

    def _held_back(self) -> list[Json]:
        return []

    def _began(self, conversation: str) -> None:
        if not _CONVERSATION.fullmatch(conversation):  # it is later passed as a CLI argument
            raise LookupError
        self.conversation = self.conversation or conversation

    def _read(self, line: str) -> list[Json]:
        try:
            return [*self._translate(json.loads(line))]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return [*self._held_back(), *output("stdout", line)]

    def feed(self, text: str) -> list[Json]:
        """Translate the next chunk of stdout. Unrecognized lines become `agent_output` events."""
        *lines, self._line = (self._line + text).split("\n")
        events: list[Json] = []
        for event in (event for line in lines for event in self._read(line + "\n")):
            last = events[-1] if events else {}
            if event["type"] == last.get("type") == "agent_output" and len(last["text"]) < _PIECE:
                last["text"] += event["text"]
            else:
                events.append(event)
        if len(self._line) > _MAX_LINE:
            events += output("stdout", self._line)
            self._line = ""
        return events

    def finish(self) -> list[Json]:
        return [*(self._read(self._line) if self._line else []), *self._held_back()]
