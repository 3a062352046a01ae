"""A scripted model behind OpenAI's Responses API, Anthropic's Messages API and Google's Gemini API.

It runs the line of a message that starts with `$ `, and then tells every such line that its
conversation holds, which shows whether the CLI resumed. Asked for a review, it approves.
"""

import json
import os
import re


def _texts(value):
    if isinstance(value, dict):
        value = [*value.values()]
    return (
        [t for v in value for t in _texts(v)]
        if isinstance(value, list)
        else [value] * isinstance(value, str)
    )


def _decide(history, calls):
    """Returns a command or else a text. `calls` is how many the conversation has had."""
    said = "\n".join(_texts(history))
    commands = [*dict.fromkeys(re.findall(r"^\$ (.+)", said, re.MULTILINE))]
    if len(commands) > calls:
        return commands[-1], None
    if commit := re.search(r"The change is commit (\w+)", said):
        result = {"commit": commit[1], "verdict": "approve", "summary": "Sound.", "findings": []}
        return None, f"```json\n{json.dumps(result, indent=2)}\n```"
    return None, f"I have run: {' and then '.join(commands)}"


def _new_id(prefix):
    return f"{prefix}_{os.urandom(8).hex()}"


def _events(events, *, named=True):
    frames = (
        f"event: {e['type']}\n" * named + f"data: {json.dumps(e)}\n\n"
        if named
        else f"data: {json.dumps(e)}\n\n"
        for e in events
    )
    return 200, "".join(frames).encode(), {"Content-Type": "text/event-stream"}


def _responses(request):
    history = request["input"]
    calls = sum(item.get("type") == "function_call_output" for item in history)
    command, text = _decide([i for i in history if i.get("role") == "user"], calls)
    item = {
        "type": "message",
        "id": _new_id("msg"),
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    if command:
        arguments = json.dumps({"cmd": command, "login": False})
        item = {
            "type": "function_call",
            "id": _new_id("fc"),
            "call_id": _new_id("call"),
            "name": "exec_command",
            "arguments": arguments,
        }
    response = {
        "id": _new_id("resp"),
        "usage": {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18},
    }
    return _events(
        [
            {"type": "response.created", "response": {"id": response["id"]}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response},
        ]
    )


def _messages(request):
    history = [m for m in request["messages"] if m["role"] == "user"]
    command, text = _decide(history, _texts(history).count("tool_result"))
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    if command and request.get("tools"):
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    usage = {"input_tokens": 11, "output_tokens": 7}
    message = {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "stop_reason": None,
        "usage": usage,
    }
    return _events(
        [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use" if command else "end_turn"},
                "usage": usage,
            },
            {"type": "message_stop"},
        ]
    )


def _generate(request):
    parts = [p for turn in request["contents"] if turn["role"] == "user" for p in turn["parts"]]
    calls = {part["functionResponse"].get("id") for part in parts if "functionResponse" in part}
    command, text = _decide(parts, len(calls))
    call = {
        "functionCall": {
            "id": _new_id("call"),
            "name": "run_shell_command",
            "args": {"command": command},
        }
    }
    pieces = [call] if command else [{"text": text[:5]}, {"text": text[5:]}]
    chunks = [
        {"candidates": [{"index": 0, "content": {"role": "model", "parts": [piece]}}]}
        for piece in pieces
    ]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    chunks[-1]["usageMetadata"] = {
        "promptTokenCount": 11,
        "candidatesTokenCount": 7,
        "totalTokenCount": 18,
    }
    return _events(chunks, named=False)


def answer(method, target, body):
    path = target.partition("?")[0]
    if method == "GET" and path.endswith("/models"):
        return 200, {"data": [], "models": []}, {}
    for ending, reply in (
        ("/v1/responses", _responses),
        ("/v1/messages", _messages),
        (":streamGenerateContent", _generate),
    ):
        if path.endswith(ending):
            return reply(json.loads(body)) if method == "POST" else (426, {}, {})
    return 404, {"error": {"type": "not_found_error", "message": f"no {path}"}}, {}
