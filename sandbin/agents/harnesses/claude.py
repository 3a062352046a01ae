"""Anthropic's Claude Code, as `claude --print --output-format stream-json`."""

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
    "--print",
    "--verbose",
    "--output-format=stream-json",
    "--dangerously-skip-permissions",
    '--settings={"sandbox": {"enabled": false}}',
)
# A child session ignores the repository's hooks and settings. Otherwise the change under review
# could use them to answer in place of the child.
_OF_A_CHILD = ("--setting-sources=user", "--strict-mcp-config")
_ENVIRONMENT = {"CLAUDE_CONFIG_DIR": STATE, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}


def _block(role: str, block: Json) -> Json:
    match role, block["type"]:
        case "assistant", "text":
            return text("message", block["text"])
        case "assistant", "thinking":
            return text("thought", block["thinking"])
        case "assistant", "tool_use":
            return tool_call(block["id"], block["name"], block["input"])
        case "user", "tool_result":
            content = block.get("content")
            if isinstance(content, list) and all(part["type"] == "text" for part in content):
                content = "\n".join(part["text"] for part in content)
            return tool_result(block["tool_use_id"], content, block.get("is_error"))
    raise LookupError


class ClaudeCode(Harness):
    program, package, service = "claude", "@anthropic-ai/claude-code", "anthropic"

    def launch(self, session: Json, conversation: str | None) -> HarnessLaunch:
        model = [f"--model={session['model']}"] if session["model"] else []
        resume = ["--resume", conversation] if conversation else []
        wary = _OF_A_CHILD if session["parent"] else ()
        return HarnessLaunch(["claude", *_OPTIONS, *wary, *model, *resume], _ENVIRONMENT)

    def _translate(self, line: Json) -> Iterator[Json]:
        match line["type"]:
            case "system" if line["subtype"] == "init":
                self._began(line["session_id"])
            case "system" if line["subtype"] == "api_retry":
                why = as_text(line.get("error_status") or line.get("error"))
                yield text("error", f"the model's API failed ({why}), and is tried again")
            case "system":
                yield text("note", line)
            case "assistant" | "user" as role:
                yield from (_block(role, block) for block in line["message"]["content"])
            case "result":
                self.answer = as_text(line.get("result"))
                if line["is_error"]:
                    self.failure = self.answer or as_text(line.get("errors") or line["subtype"])
                    yield text("error", self.failure)
                yield usage(line.get("usage") or {})
            case _:
                raise LookupError
