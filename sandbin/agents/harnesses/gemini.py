"""Google's Gemini CLI, as `gemini --output-format stream-json`."""

from collections.abc import Iterator

from sandbin.agents.harnesses.base import (
    STATE,
    Harness,
    HarnessLaunch,
    as_text,
    text,
    tool_call,
    tool_result,
    usage,
)
from sandbin.model.wire import Json

_OPTIONS = ("--output-format=stream-json", "--approval-mode=yolo", "--skip-trust")
_ENVIRONMENT = {"GEMINI_CLI_HOME": STATE, "GEMINI_SANDBOX": "false"}


class Gemini(Harness):
    program, package, service = "gemini", "@google/gemini-cli", "gemini"

    def __init__(self) -> None:
        super().__init__()
        self._pieces: list[str] = []  # a message comes a few words at a time
        self._named: str | None = None

    def launch(self, session: Json, conversation: str | None) -> HarnessLaunch:
        model = [f"--model={session['model']}"] if session["model"] else []
        resume = ["--resume", conversation] if conversation else []
        return HarnessLaunch(["gemini", *_OPTIONS, *model, *resume], _ENVIRONMENT)

    def holds(self, path: bytes, conversation: str) -> bool:
        return super().holds(path, conversation[:8])

    def _held_back(self) -> list[Json]:
        if not self._pieces:
            return []
        self.answer, self._pieces = "".join(self._pieces), []
        return [text("message", self.answer)]

    def _step(self, line: Json) -> Iterator[Json]:
        error = (line.get("error") or {}).get("message")
        match line["type"]:
            case "init":
                self._named = line["session_id"]
            case "message" if line["role"] == "user":
                pass  # the turn's own text
            case "tool_use":
                yield tool_call(line["tool_id"], line["tool_name"], line["parameters"])
            case "tool_result":
                failed = line["status"] != "success"
                yield tool_result(line["tool_id"], line.get("output") or error, failed)
            case "error":
                yield text("error", line["message"])
            case "result":
                if line["status"] != "success":
                    self.failure = as_text(error or line["status"])
                    yield text("error", self.failure)
                yield usage(line.get("stats") or {})
            case _:
                raise LookupError

    def _translate(self, line: Json) -> Iterator[Json]:
        is_piece = (line["type"], line.get("role")) == ("message", "assistant")
        if self._named and (is_piece or line["type"] == "tool_use"):
            named, self._named = self._named, None
            # Record the ID only now: the CLI cannot resume a conversation that the model never
            # answered.
            self._began(named)
        if is_piece:
            self._pieces.append(as_text(line["content"]))
        else:
            events = [*self._step(line)]  # done first because it may raise
            yield from (*self._held_back(), *events)
