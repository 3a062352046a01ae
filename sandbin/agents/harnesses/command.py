"""A harness that runs any command and takes its whole stdout as the answer."""

from collections.abc import Iterator

from sandbin.agents.harnesses.base import STATE, Harness, HarnessLaunch, output
from sandbin.agents.session.contracts import MAX_ANSWER_CHARACTERS
from sandbin.model.wire import Json


class AnyCommand(Harness):
    def launch(self, session: Json, conversation: str | None) -> HarnessLaunch:
        variables = {"AGENT_STATE": STATE, "AGENT_MODEL": session["model"] or ""}
        return HarnessLaunch(session["command"], variables)

    def _translate(self, line: Json) -> Iterator[Json]:
        raise LookupError

    def feed(self, text: str) -> list[Json]:
        self.answer = (self.answer + text)[: MAX_ANSWER_CHARACTERS + 1]
        return output("stdout", text)
