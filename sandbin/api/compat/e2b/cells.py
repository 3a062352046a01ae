"""E2B's code interpreter: `run_code` and its contexts."""

import asyncio
import contextlib
import json
import re
import shlex
import time
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from sandbin._errors import BadRequest, SandbinError
from sandbin.api.compat.e2b import wire
from sandbin.api.compat.e2b.guest import Guest, User
from sandbin.api.replies import reply
from sandbin.http.messages import Request, Response
from sandbin.interpreter.operations import InterpreterOperations
from sandbin.model.cells import CellResult, Display
from sandbin.model.operations.cells import CreateContext, RunCell
from sandbin.model.values import check_text, read_object, read_variables
from sandbin.model.wire import Json, encode

if TYPE_CHECKING:
    from sandbin.interpreter.cell import Cell
    from sandbin.interpreter.context import Context
    from sandbin.interpreter.contexts import Contexts

_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/x.chart+json": "chart",
    "application/x.data+json": "data",
}
_ENV = {"SANDBIN_PLAIN_DATA": "1"}  # which asks the interpreter for the last two
_ALWAYS_LISTED = ("python", "javascript")
_NOT_A_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*+"?)|-?Infinity|NaN', re.DOTALL)
_LINE_S = 0.1  # how long part of a line waits for its end, since callers take events for lines
# For each language: code that sets variables for one cell, and code that puts the old ones back.
_FOR_ONE_CELL = {
    "python": (
        "(lambda os, new: (setattr(os, '_before', {{k: os.getenv(k) for k in new}}),"
        " os.environ.update(new)))(__import__('os'), __import__('json').loads({text!r}));",
        "(lambda os: [os.environ.pop(k, 0) if v is None else os.environ.update({{k: v}})"
        " for k, v in os._before.items()])(__import__('os'));",
    ),
    "javascript": (
        "void (env => {{ process._before = Object.keys(env).map(k => [k, process.env[k]]);"
        " Object.assign(process.env, env); }})({text})",
        "void process._before.map(([k, v]) =>"
        " v === undefined ? delete process.env[k] : process.env[k] = v)",
    ),
    "bash": (
        "_sandbin_before=$(declare -p {names} 2> /dev/null); export {pairs}",
        'unset {names}; eval "$_sandbin_before"',
    ),
}
_FOR_ONE_CELL["typescript"] = _FOR_ONE_CELL["javascript"]


def _as_null(found: re.Match[str]) -> str:
    return found[1] or "null"


def _result(shown: Display) -> Json:
    known: Json = {_FORMATS[kind]: it for kind, it in shown.formats.items() if kind in _FORMATS}
    if (text := known.get("text", ""))[:1] in ("'", '"') and text[1:].endswith(text[0]):
        known["text"] = text[1:-1]  # as E2B shows a string
    for key in known.keys() & {"json", "chart", "data"}:
        # A guest wrote it, so it gets a request's checks.
        as_object = b'{"it":%b}' % _NOT_A_NUMBER.sub(_as_null, known.pop(key)).encode()
        with contextlib.suppress(BadRequest):
            known[key] = read_object(as_object, key)["it"]
    extra = {kind: it for kind, it in shown.formats.items() if kind not in _FORMATS}
    return known | {"type": "result", "is_main_result": shown.is_value, "extra": extra}


def _endings(result: CellResult) -> list[Json]:
    events: list[Json] = []
    if result.truncated:
        events.append(
            _output("stderr", "[the cell gave too much output, and its end was dropped]\n")
        )
    if result.verdict != "ok":
        error, is_raised = result.error, result.verdict == "error"
        name = {"memory_limit": "MemoryError", "timeout": "TimeoutError"}.get(result.verdict)
        events.append(
            {
                "type": "error",
                "name": name or (error.name if error else "InterpreterError"),
                "value": error.message if error and is_raised else result.message,
                "traceback": error.traceback if error else "",
            }
        )
    return events


def _output(stream: str, text: str) -> Json:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


async def _follow(cell: "Cell") -> AsyncGenerator[list[Json], None]:
    """Yields batches of events until the cell ends. An empty one only shows that it goes on."""
    place, unfinished = 0, {"stdout": "", "stderr": ""}
    while True:
        is_due = False
        try:
            wait_s = _LINE_S if any(unfinished.values()) else wire.QUIET_S
            await asyncio.wait_for(cell.wait_for_news(place), wait_s)
        except TimeoutError:
            is_due = True
        page, events = cell.page(place), []
        for event in page.events:
            if event.result:
                events.append(_result(event.result))
                continue
            lines, end, rest = (unfinished[event.type] + event.text).rpartition("\n")
            if "\r" in rest or len(rest) > 8192:  # a progress bar, or no line at all
                lines, end, rest = lines + end, rest, ""
            events += [_output(event.type, lines + end)] * bool(end)
            unfinished[event.type] = rest
        if is_due or page.result:
            events += [_output(stream, text) for stream, text in unfinished.items() if text]
            unfinished = dict.fromkeys(unfinished, "")
        yield events + (_endings(page.result) if page.result else [])
        if page.result:
            return
        place = page.next


class Cells:
    def __init__(self, interpreters: InterpreterOperations) -> None:
        self._interpreters = interpreters

    def _contexts(self, guest: Guest) -> "Contexts":
        contexts = self._interpreters.of_session(guest.session)
        contexts.default_spec = contexts.default_spec._replace(cwd=guest.usual_user.home, env=_ENV)
        return contexts

    async def _events(
        self, guest: Guest, context: "Context", code: str, env: dict[str, str]
    ) -> AsyncGenerator[bytes, None]:
        contexts = self._contexts(guest)
        timeout_ms = guest.service.reader.longest_timeout_ms(guest.tenant)
        words = {
            "text": json.dumps(env),
            "names": shlex.join(env),
            "pairs": shlex.join(f"{name}={value}" for name, value in env.items()),
        }
        before, after = (it.format(**words) for it in _FOR_ONE_CELL[context.spec.language])
        # All three take their turns now, so that no other cell comes between them.
        if env:
            contexts.run(context, before, None)
        try:
            cell = contexts.run(context, code, timeout_ms)
        finally:
            if env:
                contexts.run(context, after, None)
        count = guest.cell_counts[context.id] = guest.cell_counts.get(context.id, 0) + 1
        try:
            yield encode({"type": "number_of_executions", "execution_count": count}) + b"\n"
            async with contextlib.aclosing(_follow(cell)) as batches:
                async for events in batches:
                    if guest.has_ended:
                        raise wire.gone()
                    yield b"".join(encode(event) + b"\n" for event in events)
        finally:
            cell.stop("interrupted")  # if its caller has given up

    async def execute(self, request: Request, guest: Guest, _: User) -> Response:
        body = wire.read_body(request)
        if not body.get("context_id"):
            body["context_id"] = self._asked(body).language
        fields = {"name": "", "context": body["context_id"], "code": body.get("code")}
        asked, env = RunCell.from_fields(fields), read_variables(body.get("env_vars") or {})
        events = self._events(guest, self._contexts(guest).find(asked.context), asked.code, env)
        first, kind = await anext(events), "application/x-ndjson"
        return Response(200, first, content_type=kind, rest=events, ends_on_hang_up=True)

    def _asked(self, body: Json) -> CreateContext:
        return CreateContext.from_fields({"name": "", "language": body.get("language")})

    def _describe(self, context: "Context") -> Json:
        return {"id": context.id, "language": context.spec.language, "cwd": context.spec.cwd}

    async def create(self, request: Request, guest: Guest, user: User) -> Response:
        body, contexts = wire.read_body(request), self._with_usual(guest)
        cwd = user.path(check_text("cwd", body.get("cwd") or ""))
        with contextlib.suppress(SandbinError):
            await guest.files(user).change("mkdir", cwd)
        spec = contexts.default_spec._replace(language=self._asked(body).language, cwd=cwd)
        return reply(200, self._describe(await contexts.create(spec)))

    def _with_usual(self, guest: Guest) -> "Contexts":
        contexts = self._contexts(guest)
        for language in _ALWAYS_LISTED:
            contexts.find(language)  # its process starts only with its first cell
        return contexts

    async def list_all(self, _: Request, guest: Guest, __: User) -> Response:
        return reply(200, [*map(self._describe, self._with_usual(guest).all.values())])

    async def restart(self, _: Request, guest: Guest, __: User, context_id: str) -> Response:
        self._contexts(guest).find(context_id).restart()
        guest.cell_counts.pop(context_id, None)
        return wire.NO_CONTENT

    async def remove(self, _: Request, guest: Guest, __: User, context_id: str) -> Response:
        (contexts := self._contexts(guest)).close(contexts.find(context_id))
        guest.cell_counts.pop(context_id, None)
        return wire.NO_CONTENT
