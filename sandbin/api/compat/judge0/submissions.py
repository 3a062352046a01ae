"""The routes under /submissions."""

import asyncio
import time
import uuid
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl

from sandbin._errors import BadRequest
from sandbin._units import MIB
from sandbin.api.compat.context import CompatContext
from sandbin.api.compat.judge0.archive import MAX_EXTRACTED_BYTES
from sandbin.api.compat.judge0.callbacks import Callbacks
from sandbin.api.compat.judge0.entries import (
    ALL_FIELDS,
    DEFAULT_FIELDS,
    Judge0Record,
    Judge0Records,
    SharedJudge0Records,
    outcome_of,
)
from sandbin.api.compat.judge0.reader import InvalidField, Judge0Submission, read_submission
from sandbin.api.replies import output_reply, reply
from sandbin.engine.languages.catalog import Language
from sandbin.http.messages import Request, Response
from sandbin.model.events import Event, Finished, Result, Started
from sandbin.model.wire import Json, encode
from sandbin.service.access import Caller
from sandbin.service.backend import Submission
from sandbin.service.refusal import Refusal
from sandbin.submission import values

KEY_HEADER = "x-auth-token"
MAX_BATCH = 20
_JUDGED_INLINE_CHARACTERS = 4096
_NOT_TEXT = (
    "some attributes for this submission cannot be converted to UTF-8, "
    "use base64_encoded=true query parameter"
)
_NOT_FOUND = {"error": "Not Found"}


class _Options(NamedTuple):
    wait: bool
    base64: bool
    fields: Sequence[str]
    tokens: str


def _options(request: Request, body: Json | None = None) -> _Options:
    given = (body or {}) | dict(parse_qsl(request.query))  # Judge0 reads both
    wait, base64 = (str(given.get(name)).lower() == "true" for name in ("wait", "base64_encoded"))
    names = [name for name in str(given.get("fields") or "").replace(" ", "").split(",") if name]
    if unknown := [name for name in names if name not in (*ALL_FIELDS, "*")]:
        raise BadRequest(f"invalid fields: [{', '.join(unknown)[:200]}]")
    fields = ALL_FIELDS if "*" in names else names or DEFAULT_FIELDS
    return _Options(wait, base64, fields, str(given.get("tokens", "")))


def _body(request: Request) -> Json:
    is_form = "form-urlencoded" in request.headers.get("content-type", "")
    if is_form and not request.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        try:
            return dict(parse_qsl(request.body.decode(), errors="strict", max_num_fields=64))
        except ValueError:
            raise BadRequest("the body is neither JSON nor a form in UTF-8") from None
    return values.read_object(request.body, "the body")


def _check_batch(count: int) -> None:
    if not count:
        raise BadRequest("there should be at least one submission in a batch")
    if count > MAX_BATCH:
        raise BadRequest(
            f"number of submissions in a batch should be less than or equal to {MAX_BATCH}"
        )


class Submissions:
    def __init__(self, context: CompatContext, languages: dict[int, Language]) -> None:
        self._context = context
        self._languages = languages
        kept_bytes = (1024 if context.settings.private else 128) * MIB
        shared = context.service.is_shared
        self._entries = (
            SharedJudge0Records(context.service) if shared else Judge0Records(kept_bytes)
        )
        self._callbacks = Callbacks()

    async def create(self, request: Request) -> Response:
        try:
            caller = await self._identify(request)
            options = _options(request, body := _body(request))
            submission = self._read(body, options, MAX_EXTRACTED_BYTES)
            [(entry, finished)] = await self._admit([submission], caller, follow=options.wait)
        except (BadRequest, Refusal) as error:
            return self._refuse(error)
        if not options.wait:
            return reply(201, {"token": entry.token})
        await finished.wait()
        try:
            return output_reply(201, entry.to_json(options.fields, base64=options.base64))
        except UnicodeDecodeError:
            return reply(201, {"error": _NOT_TEXT, "token": entry.token})

    async def create_batch(self, request: Request) -> Response:
        read: list[Judge0Submission | InvalidField] = []
        try:
            caller = await self._identify(request)
            options = _options(request, body := _body(request))
            _check_batch(
                len(listed := values.check_list("submissions", body.get("submissions"), None))
            )
            room_bytes = MAX_EXTRACTED_BYTES
            for fields in listed:
                try:
                    read.append(submission := self._read(fields, options, room_bytes))
                    room_bytes -= sum(len(file.content) for file in submission.request.files)
                except InvalidField as error:
                    self._context.service.metrics.count_refusal("bad_request")
                    read.append(error)
            valid = [item for item in read if isinstance(item, Judge0Submission)]
            admitted = iter(await self._admit(valid, caller, follow=False) if valid else ())
        except (BadRequest, Refusal) as error:
            return self._refuse(error)
        answers = [
            item.body if isinstance(item, InvalidField) else {"token": next(admitted)[0].token}
            for item in read
        ]
        return reply(201 if valid else 422, answers)

    async def show(self, request: Request, token: str) -> Response:
        try:
            options, entry = _options(request), await self._entries.find(token.lower())
            return (
                output_reply(200, entry.to_json(options.fields, base64=options.base64))
                if entry
                else reply(404, _NOT_FOUND)
            )
        except (BadRequest, UnicodeDecodeError) as error:
            return reply(400, {"error": str(error) if isinstance(error, BadRequest) else _NOT_TEXT})

    async def show_batch(self, request: Request) -> Response:
        try:
            options = _options(request)
            tokens = (
                (request.headers.get("tokens") or options.tokens).replace(",", " ").lower().split()
            )
            _check_batch(len(tokens))
            by_token = {token: await self._entries.find(token) for token in set(tokens)}
            for token, entry in by_token.items():
                # Otherwise a short request could ask for a huge response.
                if entry and entry.size() * (tokens.count(token) - 1) > MIB:
                    raise BadRequest("tokens names a large submission twice")
            found = [by_token[token] for token in tokens]
            shown = [
                entry and entry.to_json(options.fields, base64=options.base64) for entry in found
            ]
        except (BadRequest, UnicodeDecodeError) as error:
            return reply(400, {"error": str(error) if isinstance(error, BadRequest) else _NOT_TEXT})
        return output_reply(200, {"submissions": shown})

    async def delete(self, request: Request, token: str) -> Response:
        if not (entry := await self._entries.find(token.lower())):
            return reply(404, _NOT_FOUND)
        try:
            if entry.status_id <= 2:
                raise BadRequest(
                    f"submission cannot be deleted because its status is {entry.status_id}"
                )
            shown = entry.to_json(_options(request).fields, base64=True)
        except BadRequest as error:
            return reply(400, {"error": str(error)})
        await self._entries.delete(entry.token)
        return output_reply(200, shown)

    async def _identify(self, request: Request) -> Caller:
        caller = await self._context.identify(request, KEY_HEADER)
        await self._context.service.learn_versions()
        return caller

    def _read(self, fields: object, options: _Options, room_bytes: int) -> Judge0Submission:
        encoding = "base64" if options.base64 else "utf8"
        return read_submission(self._context, self._languages, fields, encoding, room_bytes)

    def _refuse(self, error: BadRequest | Refusal) -> Response:
        if isinstance(error, InvalidField):
            return self._context.refuse(error, 422, encode(error.body))
        if isinstance(error, Refusal) and error.verdict == "queue_full":
            return self._context.refuse(error, 0, encode({"error": "queue is full"}))._replace(
                status=503
            )
        return self._context.refuse(error, 400, encode({"error": str(error)}))

    async def _admit(
        self, submissions: Sequence[Judge0Submission], caller: Caller, *, follow: bool
    ) -> list[tuple[Judge0Record, asyncio.Event]]:
        orders, entries, endings = zip(*map(self._order, submissions), strict=True)
        follow = follow or any(submission.callback for submission in submissions)
        await self._context.service.submit(orders, caller, follow=follow)
        for entry in entries:
            self._entries.add(entry)
        return list(zip(entries, endings, strict=True))

    def _order(
        self, submission: Judge0Submission
    ) -> tuple[Submission, Judge0Record, asyncio.Event]:
        entry, finished = Judge0Record(str(uuid.uuid4()), submission), asyncio.Event()
        expected, callback = submission.expected, submission.callback
        file_bytes = submission.request.limits.file_size_bytes

        def finish(outcome: Json) -> None:
            entry.finish(outcome, time.time())
            self._entries.retire(entry)
            finished.set()
            if callback:
                self._callbacks.send(callback, encode(entry.to_json(DEFAULT_FIELDS, base64=True)))

        def judge(result: Result) -> None:
            if len(result.stdout) + len(expected or b"") <= _JUDGED_INLINE_CHARACTERS:
                finish(outcome_of(result, expected, file_bytes))
                return
            judging = asyncio.get_running_loop().run_in_executor(
                None, outcome_of, result, expected, file_bytes
            )
            judging.add_done_callback(lambda _: finish(judging.result()))

        def listen(event: Event) -> None:
            if isinstance(event, Started):
                entry.start()
            elif isinstance(event, Finished):
                judge(event.result)

        note = entry.as_note() if self._context.service.is_shared else b""
        return (
            Submission(submission.request, listener=listen, note=note, id=entry.token),
            entry,
            finished,
        )
