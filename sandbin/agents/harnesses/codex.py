"""OpenAI's Codex, as `codex exec --json`."""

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

_OPTIONS = (
    "--json",
    "--skip-git-repo-check",
    "--dangerously-bypass-approvals-and-sandbox",
    # Its built-in provider first tries hosts that the proxy denies, and waits seconds on each.
    '--config=model_providers.api={name="OpenAI", base_url="https://api.openai.com/v1", '
    'env_key="CODEX_API_KEY"}',
    "--config=model_provider=api",
    "--config=features.plugins=false",
    "--config=analytics.enabled=false",
)
# For each kind of tool, the names of the fields that hold its input and its output.
_TOOLS = {
    "command_execution": ("command", "aggregated_output"),
    "file_change": ("changes", "status"),
    "mcp_tool_call": ("arguments", "result"),
    "web_search": ("query", "action"),
}


class Codex(Harness):
    program, package, service = "codex", "@openai/codex", "codex"

    def __init__(self) -> None:
        super().__init__()
        self._running: set[str] = set()
        self._plan = ""

    def launch(self, session: Json, conversation: str | None) -> HarnessLaunch:
        model = [f"--model={session['model']}"] if session["model"] else []
        resume = ["resume", conversation] if conversation else []
        return HarnessLaunch(
            ["codex", "exec", *_OPTIONS, *model, *resume, "-"], {"CODEX_HOME": STATE}
        )

    def _item(self, item: Json, *, completed: bool) -> Iterator[Json]:
        if (kind := item["type"]) == "agent_message" and completed:
            self.answer = as_text(item["text"])
            yield text("message", self.answer)
        elif kind == "reasoning" and completed:
            yield text("thought", item["text"])
        elif kind == "error" and completed:
            yield text("error", item["message"])
        elif kind == "todo_list":
            steps = (f"[{'x' if it['completed'] else ' '}] {it['text']}" for it in item["items"])
            if (plan := "\n".join(steps)) != self._plan:
                yield text("plan", plan)
            self._plan = plan
        elif kind not in ("agent_message", "reasoning", "error"):  # those come whole at their end
            given, gotten = _TOOLS[kind]
            if item["id"] not in self._running:
                yield tool_call(item["id"], item.get("tool", kind), item.get(given))
            (self._running.discard if completed else self._running.add)(item["id"])
            if completed:
                result = item.get(gotten) or item.get("error")
                yield tool_result(item["id"], result, item.get("status") == "failed")

    def _translate(self, line: Json) -> Iterator[Json]:
        match line["type"]:
            case "thread.started":
                self._began(line["thread_id"])
            case "turn.started":
                pass
            case "item.started" | "item.updated" | "item.completed" as step:
                yield from self._item(line["item"], completed=step == "item.completed")
            case "turn.completed":
                yield usage(line["usage"])
            case "turn.failed":
                self.failure = as_text(line["error"]["message"])
                yield text("error", self.failure)
            case "error":
                yield text("error", line["message"])
            case _:
                raise LookupError
